//! The `churn` step: creates and deletes topics beside the load, through whatever faults there are.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use chronik_client::{Connection, within};
use futures_util::future::try_join_all;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, TopicName};
use tokio::time::{Instant, sleep_until, timeout};

use super::cluster_view::ClusterView;
use super::step::Churn;
use crate::cluster::Kind;
use crate::load::RunId;

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const DELETES_AT_ONCE: usize = 100;
/// The last version of DeleteTopics that takes plain names.
const DELETE_VERSION: i16 = 5;

struct Client<'a> {
    view: ClusterView<'a>,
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
        let code = if is_delete {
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
    /// Of each topic's name.
    prefix: String,
    /// On a user's cluster: the topics that may exist.
    standing: RefCell<BTreeSet<String>>,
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
            self.standing.borrow_mut().insert(name.to_owned());
        }
        client.perform(name, is_delete).await?;
        if is_delete {
            self.standing.borrow_mut().remove(name);
        }
        Ok(())
    }

    /// Deletes what churn has left on a user's cluster.
    pub(super) async fn clean_up(&self) -> Result<(), String> {
        let standing = Vec::from_iter(self.standing.take());
        for names in standing.chunks(DELETES_AT_ONCE) {
            let delete = async || {
                let answers = match within(2 * CALL_TIMEOUT, self.view.client.delete_topics(names, CALL_TIMEOUT)).await
                {
                    Ok(answers) => answers.into_values().filter_map(Result::err).collect(),
                    Err(error) => vec![error],
                };
                match answers.into_iter().find(|error| error.code() != Some(Code::UnknownTopicOrPartition)) {
                    Some(error) if error.is_retriable() => Err(error.to_string()),
                    refusal => Ok(refusal.map_or(Ok(()), |error| Err(error.to_string()))),
                }
            };
            let deleted = self.view.insist(delete).await.flatten();
            deleted.map_err(|why| format!("could not delete the topics `{}-…`: {why}", self.prefix))?;
        }
        Ok(())
    }

    /// `done` counts the operations. Topics are named for the step's `line`.
    pub(super) async fn run(&self, churn: Churn, line: usize, done: &Cell<u64>) -> Result<(), String> {
        let (began, begun) = (Instant::now(), Cell::new(0));
        let work = async |_| {
            let (mut client, mut standing) =
                (Client { view: self.view, partitions: churn.partitions as i32, connection: None }, None);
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
