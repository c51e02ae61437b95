//! The `churn` step: creates and deletes topics beside the load, through whatever faults there are.

use std::cell::Cell;
use std::time::Duration;

use chronik_client::Connection;
use futures_util::future::try_join_all;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest, TopicName};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::cluster_view::{ClusterView, PERIOD};
use super::step::Churn;

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// For one operation, with its retries.
const TIMEOUT: Duration = Duration::from_secs(30);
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
            None => self.view.connector.connect(&fastrand::choice(self.view.brokers())?).await.ok()?,
        };
        let code = if is_delete {
            let request = DeleteTopicsRequest::default().with_topic_names(vec![name]).with_timeout_ms(0);
            connection.call_among(&request, 1..=DELETE_VERSION).await.ok()?.responses.first()?.error_code
        } else {
            let topic = CreatableTopic::default().with_name(name).with_num_partitions(self.partitions);
            let request = CreateTopicsRequest::default().with_topics(vec![topic.with_replication_factor(1)]);
            connection.call(&request.with_timeout_ms(0)).await.ok()?.topics.first()?.error_code
        };
        self.connection = (code == 0).then_some(connection);
        Some(code)
    }

    async fn perform(&mut self, name: &str, is_delete: bool) -> Result<(), String> {
        let began = Instant::now();
        while began.elapsed() < TIMEOUT {
            let attempt = timeout(CALL_TIMEOUT, self.attempt(TopicName(name.to_owned().into()), is_delete));
            match attempt.await.ok().flatten().map(Code::try_from_code) {
                // An attempt whose answer was lost has done it.
                Some(None | Some(Code::TopicAlreadyExists | Code::UnknownTopicOrPartition)) => return Ok(()),
                None | Some(Some(Code::RequestTimedOut | Code::NotController | Code::InvalidReplicationFactor)) => {}
                Some(Some(refusal)) => return Err(format!("the cluster refused with {refusal}")),
            }
            sleep(PERIOD).await;
        }
        Err("an operation did not succeed in 30 s".to_owned())
    }
}

/// `done` counts the operations. Topics are named for the step's `line`.
pub(super) async fn run(view: ClusterView<'_>, churn: Churn, line: usize, done: &Cell<u64>) -> Result<(), String> {
    let (began, begun) = (Instant::now(), Cell::new(0));
    let work = async |_| {
        let (mut client, mut standing) = (Client { view, partitions: churn.partitions as i32, connection: None }, None);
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
            let name = standing.take().unwrap_or_else(|| format!("churn-{line}-{number}"));
            client.perform(&name, is_delete).await?;
            standing = Some(name).filter(|_| !is_delete && !churn.keeps);
            done.set(done.get() + 1);
        }
    };
    try_join_all((0..churn.concurrency).map(work)).await.map(drop)
}
