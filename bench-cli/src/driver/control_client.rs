//! The client for all that is not load: metadata, topics, offsets and logins. Its waits are served by one thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chronik_client::{Client, Connector, Edge, Error, within};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::{Access, ClientError, Settings, TIMEOUT};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::threads::no_thread;

/// They look up host names.
const BLOCKING_THREADS: usize = 4;
/// Thousands of clients may want the same at one moment, as when a broker comes back.
const REQUESTS_AT_ONCE: usize = 8;
const HANDSHAKES_AT_ONCE: usize = 32;
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// Behind TLS or a login, so that a run that cannot get in has ended 10 s after it began.
const SECURED_REACH_TIMEOUT: Duration = Duration::from_secs(7);
const ATTEMPT_STEP: Duration = Duration::from_millis(500);

/// Tokens are renewed for as long as this lives.
pub(crate) struct ControlThread(Option<Runtime>);

impl Drop for ControlThread {
    /// A name lookup that hangs must not hold up the end.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_timeout(Duration::from_millis(200));
        }
    }
}

#[derive(Clone)]
pub(crate) struct ControlClient {
    pub(crate) client: Client,
    pub(crate) servers: Arc<str>,
    pub(super) access: Arc<Access>,
    pub(super) runtime: Handle,
    request_turns: Arc<Semaphore>,
    /// By broker, so that one which hangs holds up no other.
    handshake_turns: Arc<Mutex<BTreeMap<String, Arc<Semaphore>>>>,
}

impl ControlClient {
    /// Gets a token if the login needs one, and connects to no broker yet.
    pub(crate) fn start(servers: &str, access: &Access, settings: &Settings) -> Outcome<(Self, ControlThread)> {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(1).max_blocking_threads(BLOCKING_THREADS).thread_name("control");
        let runtime = builder.enable_all().build().map_err(no_thread)?;
        let (handle, thread) = (runtime.handle().clone(), ControlThread(Some(runtime)));
        let started = handle.block_on(interrupt::unless_signalled(Connector::start(&access.security)))?;
        let connector = started.map_err(|error| ClientError::from(error).refusal("log in"))?;
        let client = Client::new(connector.with_client_id(super::settings::client_id(settings)), servers);
        Ok((
            Self {
                client,
                servers: servers.into(),
                access: Arc::new(access.clone()),
                runtime: handle,
                request_turns: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
                handshake_turns: Arc::default(),
            },
            thread,
        ))
    }

    /// The first contact. Gives how many brokers the cluster has.
    pub(crate) fn reach(&self) -> Outcome<u32> {
        let is_plaintext = self.access.security.is_plaintext();
        let (began, timeout) = (Instant::now(), if is_plaintext { TIMEOUT } else { SECURED_REACH_TIMEOUT });
        self.set_up(async {
            // Short waits move on from a broker that hangs, and longer ones let a distant cluster answer.
            let (mut attempt, mut last) = (2 * ATTEMPT_STEP, Error::TimedOut);
            while let Some(left) = timeout.checked_sub(began.elapsed()) {
                match tokio::time::timeout(left, self.client.reach(attempt)).await {
                    Ok(Ok(metadata)) => return Ok(metadata.brokers.len() as u32),
                    Ok(Err(error)) if !error.is_retriable() => {
                        return Err(ClientError::from(error).refusal(&format!("connect to {}", self.servers)));
                    }
                    Ok(Err(error)) => last = error,
                    Err(_) => {}
                }
                if matches!(last, Error::TimedOut) {
                    attempt += 2 * ATTEMPT_STEP;
                }
                sleep((began.elapsed() / 10).clamp(RETRY_PAUSE / 5, ATTEMPT_STEP)).await;
            }
            Err(self.unreached(&last, timeout))
        })
    }

    fn unreached(&self, error: &Error, timeout: Duration) -> Failure {
        let cause = format!("no broker answered at {} within {} s", self.servers, timeout.as_secs());
        let (why, check) = match error {
            Error::Io(_) | Error::TimedOut => (
                format!("it does not answer in Kafka's protocol: {error}"),
                "Check that this is a broker's port for clients, and the `security.protocol` of a --client-config.",
            ),
            _ => (error.to_string(), "Check the address, and that the brokers are up."),
        };
        let failure = Failure::could_not_run(format!("{cause} ({why})"), check);
        match self.access.security.is_plaintext() {
            true => {
                failure.with_note("`chronik-bench cluster` starts a cluster, and --nodes 3 gives a run one of its own.")
            }
            false => failure,
        }
    }

    /// Does `work` on the caller's thread. A signal ends it.
    pub(crate) fn set_up<T>(&self, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        self.runtime.block_on(interrupt::unless_signalled(work))?
    }

    /// Waits for `work` on the caller's thread, even after a signal.
    pub(super) fn wait_for<T>(
        &self,
        timeout: Duration,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.runtime.block_on(within(timeout, work))
    }

    /// Has the control thread do `work`, for a caller that shares its own thread with other clients.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        timeout: Duration,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, ClientError> {
        let turns = Arc::clone(&self.request_turns);
        let in_turn = async move {
            let _turn = turns.acquire().await;
            work.await
        };
        Ok(self.runtime.spawn(within(timeout, in_turn)).await.unwrap_or(Err(Error::TimedOut))?)
    }

    /// Where partitions begin or end now, in the order given.
    pub(super) async fn edges(
        &self,
        topic: &str,
        partitions: &[i32],
        edge: Edge,
        timeout: Duration,
    ) -> Result<Vec<i64>, ClientError> {
        let (client, topic, partitions) = (self.client.clone(), topic.to_owned(), partitions.to_vec());
        self.ask(timeout, async move { client.edges(&topic, &partitions, edge).await }).await
    }

    /// A client of the load takes one to connect to the broker at `address`, or to log in there again.
    pub(super) fn handshake_turns(&self, address: &str) -> Arc<Semaphore> {
        let mut all = self.handshake_turns.lock();
        Arc::clone(all.entry(address.to_owned()).or_insert_with(|| Arc::new(Semaphore::new(HANDSHAKES_AT_ONCE))))
    }
}

/// Tries a step of the set-up until it works, or is refused for good. `operation` names the resource too.
pub(super) async fn insist<T>(operation: &str, ask: impl AsyncFn() -> Result<T, Error>) -> Outcome<T> {
    let began = Instant::now();
    loop {
        match within(TIMEOUT / 2, ask()).await.map_err(ClientError::from) {
            Ok(found) => return Ok(found),
            Err(error) if error.is_fatal() || began.elapsed() >= TIMEOUT => return Err(error.refusal(operation)),
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    }
}
