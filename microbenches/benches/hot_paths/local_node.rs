//! A whole node in this process, with one topic, and a client's connection to it over loopback.

use std::net::TcpListener;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use chronik_broker::config::Config;
use chronik_client::{Connection, Connector, Security};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{CreateTopicsRequest, ProduceRequest, TopicName};
use kafka_protocol::protocol::Request;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::time::timeout;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn topic() -> TopicName {
    TopicName("t".into())
}

pub(crate) fn produce_request(batch: Vec<u8>, acks: i16) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(batch.into()));
    let data = TopicProduceData::default().with_name(topic()).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(acks).with_timeout_ms(30_000).with_topic_data(vec![data])
}

pub(crate) struct LocalNode {
    runtime: Runtime,
    connection: Connection,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
    _folder: TempDir,
}

impl LocalNode {
    /// The node listens at once, and answers when it has founded its cluster.
    pub(crate) fn start(more_settings: &[(&str, &str)], security: &Security) -> Self {
        let (folder, address) =
            (crate::storage::folder(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string());
        let listener = format!("{}://{address}", if security.tls.is_some() { "SSL" } else { "PLAINTEXT" });
        let settings = [
            ("listeners", listener.as_str()),
            ("log.dirs", folder.path().to_str().unwrap()),
            ("log.dir.max.bytes", "268435456"),
            // The batches' timestamps are fixed, and would expire during the fetches.
            ("log.retention.ms", "-1"),
        ];
        let settings = settings.iter().chain(more_settings).map(|(name, value)| (name.to_string(), value.to_string()));
        let (config, (stop, stopping)) = (Config::new(&Vec::from_iter(settings)).unwrap(), oneshot::channel());
        let thread = thread::spawn(|| chronik_broker::run(config, stopping).unwrap());

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let connect = async {
            let connector = Connector::start(security).await.unwrap();
            loop {
                match connector.connect(&address).await {
                    Ok(connection) => break connection,
                    Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            }
        };
        let connection = runtime.block_on(async { timeout(REQUEST_TIMEOUT, connect).await }).unwrap();
        let mut node = Self { runtime, connection, stop, thread, _folder: folder };
        let new = CreatableTopic::default().with_name(topic()).with_num_partitions(1).with_replication_factor(1);
        let request = CreateTopicsRequest::default().with_topics(vec![new]).with_timeout_ms(30_000);
        assert_eq!(node.call(&request).topics[0].error_code, 0);
        node
    }

    pub(crate) fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.runtime.block_on(async { timeout(REQUEST_TIMEOUT, self.connection.call(request)).await }).unwrap().unwrap()
    }

    /// For an API whose later versions are the brokers' own.
    pub(crate) fn call_up_to<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let call = self.connection.call_among(request, 0..=version);
        self.runtime.block_on(async { timeout(REQUEST_TIMEOUT, call).await }).unwrap().unwrap()
    }

    pub(crate) fn produce(&mut self, request: &ProduceRequest) {
        assert_eq!(self.call(request).responses[0].partition_responses[0].error_code, 0);
    }

    /// Asks again while the answer has an error code, as a coordinator's has until it is ready.
    pub(crate) fn insist<T>(&mut self, mut ask: impl FnMut(&mut Self) -> (i16, T)) -> T {
        let deadline = std::time::Instant::now() + REQUEST_TIMEOUT;
        loop {
            match ask(self) {
                (0, answer) => return answer,
                (code, _) => assert!(std::time::Instant::now() < deadline, "the node keeps answering {code}"),
            }
            thread::yield_now();
        }
    }

    pub(crate) fn stop(self) {
        self.stop.send(()).unwrap();
        self.thread.join().unwrap();
    }
}
