//! Sees and changes a cluster's controller quorum, over the Kafka protocol.

use std::time::Duration;

use chronik_broker::metrics::LEADER_SETTING;
use chronik_client::{Client, Error, within};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    AddRaftVoterRequest, DescribeQuorumRequest, DescribeQuorumResponse, IncrementalAlterConfigsRequest,
    RemoveRaftVoterRequest, TopicName, add_raft_voter_request,
};
use kafka_protocol::protocol::{Request, StrBytes};
use serde::Serialize;
use uuid::Uuid;

use crate::failure::{Failure, Outcome};

const TIMEOUT: Duration = Duration::from_secs(10);
const BROKER_RESOURCE: i8 = 4;
const DESCRIBE: &str = "describe the quorum";
const UNCHANGED: &str = "Nothing was changed. `quorum describe` shows the voters.";
const STATIC: (&str, &str) =
    ("the quorum is static", "Upgrade the feature `kraft.version` to 1 with `kafka-features`.");

/// A controller's listener: its name, host and port.
pub(crate) type Listener = (String, String, u16);

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Description {
    pub(crate) leader: i32,
    pub(crate) term: i32,
    /// How many entries are committed.
    pub(crate) committed: i64,
    pub(crate) voters: Vec<Member>,
    pub(crate) learners: Vec<Member>,
}

impl Description {
    pub(crate) fn of(response: &DescribeQuorumResponse) -> Outcome<Self> {
        check(DESCRIBE, response.error_code, response.error_message.as_ref())?;
        let state = response.topics.first().and_then(|topic| topic.partitions.first());
        let state =
            state.ok_or_else(|| Failure::could_not_run("the broker described no quorum", "Use its own tools."))?;
        check(DESCRIBE, state.error_code, state.error_message.as_ref())?;
        // The leader's own time is its clock's present, which this machine's may differ from.
        let now_ms = state.current_voters.iter().map(|voter| voter.last_fetch_timestamp).max().unwrap_or(-1);
        let members = |states: &[ReplicaState]| {
            let member = |replica: &ReplicaState| {
                let listener = response.nodes.iter().find(|node| node.node_id == replica.replica_id);
                Member {
                    id: replica.replica_id.0,
                    lag: (replica.log_end_offset >= 0).then(|| (state.high_watermark - replica.log_end_offset).max(0)),
                    silent_ms: (replica.last_fetch_timestamp >= 0)
                        .then(|| (now_ms - replica.last_fetch_timestamp).max(0)),
                    address: listener
                        .and_then(|node| node.listeners.first())
                        .map(|at| format!("{}:{}", at.host, at.port)),
                    directory: replica.replica_directory_id,
                }
            };
            let mut members: Vec<_> = states.iter().map(member).collect();
            members.sort_by_key(|member| member.id);
            members
        };
        Ok(Self {
            leader: state.leader_id.0,
            term: state.leader_epoch,
            committed: state.high_watermark,
            voters: members(&state.current_voters),
            learners: members(&state.observers),
        })
    }

    pub(crate) fn voter(&self, id: i32) -> Option<&Member> {
        self.voters.iter().find(|voter| voter.id == id)
    }

    fn is_built_in_broker(&self) -> bool {
        self.voters.iter().all(|voter| voter.directory.as_bytes().starts_with(b"chronik"))
    }

    /// Voters that Kafka knows only from its settings have no directory id.
    pub(crate) fn is_static(&self) -> bool {
        self.voters.iter().all(|voter| voter.directory.is_nil())
    }
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Member {
    pub(crate) id: i32,
    /// Committed entries that it lacks.
    pub(crate) lag: Option<i64>,
    /// Since the leader last heard from it.
    pub(crate) silent_ms: Option<i64>,
    pub(crate) address: Option<String>,
    #[serde(skip)]
    directory: Uuid,
}

pub(crate) fn describe_request() -> DescribeQuorumRequest {
    let topic = TopicData::default().with_topic_name(TopicName("__cluster_metadata".into()));
    DescribeQuorumRequest::default().with_topics(vec![topic.with_partitions(vec![PartitionData::default()])])
}

/// `operation` is such as "add node 4".
fn check(operation: &str, code: i16, message: Option<&StrBytes>) -> Outcome {
    let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
    let remedy = match error {
        ResponseError::RequestTimedOut | ResponseError::NotController => {
            "The quorum has no leader until a majority of its voters runs. Start them, then see `quorum describe`."
        }
        ResponseError::ReplicaNotAvailable => {
            "Start the node with the cluster's `controller.quorum.voters`, and try again once `quorum describe` shows it."
        }
        ResponseError::ClusterAuthorizationFailed => "Ask for the permission to describe and alter the cluster.",
        _ => UNCHANGED,
    };
    let why = message.filter(|message| !message.is_empty()).map_or_else(|| error.to_string(), StrBytes::to_string);
    Err(Failure::could_not_run(format!("could not {operation}: {why}"), remedy))
}

/// Apache Kafka calls several kinds of change just invalid. `obstacle` is the cause and the remedy
/// that the quorum showed beforehand.
fn check_change(operation: &str, code: i16, message: Option<&StrBytes>, obstacle: Option<(&str, &str)>) -> Outcome {
    match obstacle.filter(|_| code == ResponseError::InvalidRequest.code()) {
        Some((why, remedy)) => Err(Failure::could_not_run(format!("could not {operation}: {why}"), remedy)),
        None => check(operation, code, message),
    }
}

pub(crate) struct Quorum(pub(crate) Client);

fn unanswered(operation: &str, error: &Error) -> Failure {
    let remedy = match error {
        Error::Unsupported(_) => "Use that cluster's own tools.",
        _ => "Check that the broker is up; `quorum describe` shows whether anything changed.",
    };
    Failure::could_not_run(format!("could not {operation}: {error}"), remedy)
}

impl Quorum {
    /// To the first broker that takes a connection. A change is sent at most once.
    async fn call<R: Request>(&self, operation: &str, request: &R, timeout: Duration) -> Outcome<R::Response> {
        let connect = |address: String| async move { self.0.connector().connect(&address).await };
        let answer = within(timeout, async { self.0.on_any_broker(connect).await?.call(request).await });
        answer.await.map_err(|error| unanswered(operation, &error))
    }

    pub(crate) async fn describe(&self) -> Outcome<Description> {
        Description::of(&self.call(DESCRIBE, &describe_request(), TIMEOUT).await?)
    }

    async fn cluster_id(&self, operation: &str) -> Outcome<Option<StrBytes>> {
        let metadata = within(TIMEOUT, self.0.metadata(Some(&[]))).await;
        Ok(metadata.map_err(|error| unanswered(operation, &error))?.cluster_id.map(Into::into))
    }

    /// Waits up to `timeout` for the node to catch up. Apache Kafka needs its `listener`, as `NAME://host:port`.
    pub(crate) async fn add(&self, id: i32, listener: Option<&Listener>, timeout: Duration) -> Outcome {
        let operation = &format!("add node {id}");
        let before = self.describe().await?;
        let learner = before.learners.iter().filter(|learner| learner.id == id).min_by_key(|learner| learner.silent_ms);
        let listeners = listener.into_iter().map(|(name, host, port)| {
            let listener = add_raft_voter_request::Listener::default().with_name(name.clone().into());
            listener.with_host(host.clone().into()).with_port(*port)
        });
        let request = AddRaftVoterRequest::default()
            .with_cluster_id(self.cluster_id(operation).await?)
            .with_timeout_ms(timeout.as_millis().try_into().unwrap_or(i32::MAX))
            .with_voter_id(id)
            .with_voter_directory_id(learner.map_or(Uuid::nil(), |learner| learner.directory))
            .with_listeners(listeners.collect());
        let response = self.call(operation, &request, timeout + TIMEOUT).await?;
        let obstacle = match learner {
            // It names the cause itself, and needs no listener.
            _ if before.is_built_in_broker() => None,
            _ if before.is_static() => Some(STATIC),
            _ if before.voter(id).is_some() => Some(("it is a voter already", UNCHANGED)),
            None => Some(("it has not joined", "Start the node, and try again once `quorum describe` shows it.")),
            Some(_) if listener.is_none() => {
                Some(("its address is needed", "Add `--listener CONTROLLER://host:port`."))
            }
            Some(_) => None,
        };
        check_change(operation, response.error_code, response.error_message.as_ref(), obstacle)
    }

    pub(crate) async fn remove(&self, id: i32) -> Outcome {
        let operation = &format!("remove node {id}");
        let before = self.describe().await?;
        let voter = before.voter(id);
        let request = RemoveRaftVoterRequest::default()
            .with_cluster_id(self.cluster_id(operation).await?)
            .with_voter_id(id)
            .with_voter_directory_id(voter.map_or(Uuid::nil(), |voter| voter.directory));
        let response = self.call(operation, &request, TIMEOUT).await?;
        let obstacle = match voter {
            _ if before.is_static() => Some(STATIC),
            None => Some(("it is no voter", UNCHANGED)),
            Some(_) => None,
        };
        check_change(operation, response.error_code, response.error_message.as_ref(), obstacle)
    }

    pub(crate) async fn move_leader(&self, id: i32) -> Outcome {
        let operation = &format!("make node {id} the leader");
        let config =
            AlterableConfig::default().with_name(LEADER_SETTING.into()).with_value(Some(id.to_string().into()));
        let resource = AlterConfigsResource::default().with_resource_type(BROKER_RESOURCE).with_configs(vec![config]);
        // Apache Kafka would store the setting, and do nothing.
        if !self.describe().await?.is_built_in_broker() {
            let cause = format!("could not {operation}: only chronik-bench's own broker offers that");
            return Err(Failure::could_not_run(cause, "Restart the leader, and another voter takes over."));
        }
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let responses = self.call(operation, &request, TIMEOUT).await?.responses;
        responses.iter().try_for_each(|response| check(operation, response.error_code, response.error_message.as_ref()))
    }
}
