//! The `churn` step: creates and deletes topics or other metadata beside the load, through whatever faults there are.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use chronik_client::{Connection, Error, within};
use chronik_results::MetadataKind;
use futures_util::future::try_join_all;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, TopicName};
use tokio::time::{Instant, sleep_until, timeout};

use super::cluster_view::ClusterView;
use super::step::Churn;
use crate::cluster::Kind;
use crate::load::RunId;
use crate::plan::{METADATA_KINDS, entry_kind};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const DELETES_AT_ONCE: usize = 100;
/// The last version of DeleteTopics that takes plain names.
const DELETE_VERSION: i16 = 5;

struct Client<'a> {
    view: ClusterView<'a>,
    kind: MetadataKind,
    partitions: i32,
    connection: Option<Connection>,
}

impl Client<'_> {
    /// The answer's error code. A connection is put back only after a whole exchange.
    async fn attempt(&mut self, name: TopicName, is_delete: bool) -> Option<i16> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.view.client.connector().connect(&self.view.any_broker().ok()?).await.ok()?,
        };
        // Kafka drops a request whose time is over, where our broker only does not wait for it.
        let timeout_ms = if self.view.cluster.kind() == Kind::Builtin { 0 } else { CALL_TIMEOUT.as_millis() as i32 };
        let code = if let Some(kind) = entry_kind(self.kind) {
            let outcome = match is_delete {
                true => connection.delete_entries(kind, &[name.to_string()]).await,
                false => connection.create_entry(kind, &name).await,
            };
            match outcome {
                Ok(()) => 0,
                Err(Error::Unsupported(_)) => Code::UnsupportedVersion.code(),
                Err(error) => error.code()?.code(),
            }
        } else if is_delete {
            let request = DeleteTopicsRequest::default().with_topic_names(vec![name]).with_timeout_ms(timeout_ms);
            connection.call_among(&request, 1..=DELETE_VERSION).await.ok()?.responses.first()?.error_code
        } else {
            let topic = CreatableTopic::default().with_name(name).with_num_partitions(self.partitions);
            let request = CreateTopicsRequest::default().with_topics(vec![topic.with_replication_factor(1)]);
            connection.call(&request.with_timeout_ms(timeout_ms)).await.ok()?.topics.first()?.error_code
        };
        self.connection = (code == 0).then_some(connection);
        Some(code)
    }

    async fn perform(&mut self, name: &str, is_delete: bool) -> Result<(), String> {
        let (began, limit) = (Instant::now(), self.view.timing().step_timeout);
        while began.elapsed() < limit {
            let attempt = timeout(CALL_TIMEOUT, self.attempt(TopicName(name.to_owned().into()), is_delete));
            match attempt.await.ok().flatten().map(Code::try_from_code) {
                // An attempt whose answer was lost has done it.
                Some(None | Some(Code::TopicAlreadyExists | Code::UnknownTopicOrPartition)) => return Ok(()),
                None | Some(Some(Code::RequestTimedOut | Code::NotController | Code::InvalidReplicationFactor)) => {}
                Some(Some(refusal)) => return Err(format!("the cluster refused with {refusal}")),
            }
            self.view.pause().await;
        }
        Err(format!("an operation did not succeed in {} s", limit.as_secs()))
    }
}

pub(super) struct Churner<'a> {
    view: ClusterView<'a>,
    /// Of each name.
    prefix: String,
    /// On a user's cluster: what may exist.
    standing: RefCell<BTreeMap<String, MetadataKind>>,
}

impl<'a> Churner<'a> {
    pub(super) fn new(view: ClusterView<'a>, run: RunId) -> Self {
        let prefix = if view.cluster.kind() == Kind::External {
            format!("chronik-bench-{run}-churn")
        } else {
            "churn".to_owned()
        };
        Self { view, prefix, standing: RefCell::default() }
    }

    async fn perform(&self, client: &mut Client<'_>, name: &str, is_delete: bool) -> Result<(), String> {
        if self.view.cluster.kind() == Kind::External {
            self.standing.borrow_mut().insert(name.to_owned(), client.kind);
        }
        client.perform(name, is_delete).await?;
        if is_delete {
            self.standing.borrow_mut().remove(name);
        }
        Ok(())
    }

    /// One attempt. Gives each error but that a topic is gone already.
    async fn delete_all(&self, kind: MetadataKind, names: &[String]) -> Result<Vec<Error>, Error> {
        let client = self.view.client;
        let Some(kind) = entry_kind(kind) else {
            let errors = client.delete_topics(names, CALL_TIMEOUT).await?.into_values().filter_map(Result::err);
            return Ok(errors.filter(|error| error.code() != Some(Code::UnknownTopicOrPartition)).collect());
        };
        let mut connection =
            client.on_any_broker(|address| async move { client.connector().connect(&address).await }).await?;
        connection.delete_entries(kind, names).await.map(|()| Vec::new())
    }

    /// Deletes what churn has left on a user's cluster.
    pub(super) async fn clean_up(&self) -> Result<(), String> {
        let (standing, mut problems) = (self.standing.take(), Vec::new());
        for (_, kind) in METADATA_KINDS {
            let all = Vec::from_iter(standing.iter().filter(|(_, of)| **of == kind).map(|(name, _)| name.clone()));
            for names in all.chunks(DELETES_AT_ONCE) {
                let delete = async || {
                    let errors = within(2 * CALL_TIMEOUT, self.delete_all(kind, names))
                        .await
                        .unwrap_or_else(|error| vec![error]);
                    match errors.into_iter().next() {
                        Some(error) if error.is_retriable() => Err(error.to_string()),
                        refusal => Ok(refusal.map_or(Ok(()), |error| Err(error.to_string()))),
                    }
                };
                if let Err(why) = self.view.insist(delete).await.flatten() {
                    problems.push(format!("could not delete the {} `{}-…`: {why}", kind.things(), self.prefix));
                    break;
                }
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(problems.join("; ")) }
    }

    /// `done` counts the operations. What is created is named for the step's `line`.
    pub(super) async fn run(&self, churn: Churn, line: usize, done: &Cell<u64>) -> Result<(), String> {
        let (began, begun) = (Instant::now(), Cell::new(0));
        let work = async |_| {
            let (mut client, mut standing) = (
                Client { view: self.view, kind: churn.kind, partitions: churn.partitions as i32, connection: None },
                None,
            );
            loop {
                let number = begun.replace(begun.get() + 1);
                let due = if churn.rate == 0 {
                    began.elapsed()
                } else {
                    Duration::from_secs_f64(number as f64 / churn.rate as f64)
                };
                let is_late = churn.duration.is_some_and(|duration| due.max(began.elapsed()) >= duration);
                if is_late || churn.operations.is_some_and(|operations| number >= operations) {
                    return Ok::<_, String>(());
                }
                if churn.rate > 0 {
                    sleep_until(began + due).await;
                }
                let is_delete = standing.is_some();
                let name = standing.take().unwrap_or_else(|| format!("{}-{line}-{number}", self.prefix));
                self.perform(&mut client, &name, is_delete).await?;
                standing = Some(name).filter(|_| !is_delete && !churn.keeps);
                done.set(done.get() + 1);
            }
        };
        try_join_all((0..churn.concurrency).map(work)).await.map(drop)
    }
}
