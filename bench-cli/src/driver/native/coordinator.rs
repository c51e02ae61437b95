//! A transactional producer's dealings with its coordinator. The control thread carries them out, one at a time.

use std::sync::Arc;
use std::time::Duration;

use chronik_client::{Client, Error, within};
use chronik_wire::batch::Producer;
use kafka_protocol::ResponseError::{
    ConcurrentTransactions, InvalidProducerEpoch, InvalidProducerIdMapping, ProducerFenced,
};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use super::metadata_refresh::Notification;
use crate::driver::settings::{is_like_java, transaction_timeout};
use crate::driver::transactions::End;
use crate::driver::{ClientError, ControlClient, FIRST_TRANSACTION_TIMEOUT, TIMEOUT};
use crate::failure::Outcome;
use crate::plan::Plan;

const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// While the last transaction's markers are being written. The Java client waits for a whole `RETRY_PAUSE`.
const MARKERS_PAUSE: Duration = Duration::from_millis(2);

struct Session {
    /// With connections of its own, as an application's producer has.
    client: Client,
    id: String,
    topic: String,
    address: Option<String>,
    producer: Option<Producer>,
    /// A request that got no answer may still arrive, and must not touch the next transaction.
    needs_epoch: bool,
    transaction_timeout_ms: i32,
    request_timeout: Duration,
    markers_pause: Duration,
}

enum Call<'a> {
    Init,
    Add(Producer, &'a [i32]),
    End(Producer, bool),
}

impl Session {
    async fn attempt(&mut self, call: &Call<'_>) -> Result<(), Error> {
        let (client, id) = (&self.client, self.id.as_str());
        let address = match &mut self.address {
            Some(known) => known,
            unknown => unknown.insert(client.transaction_coordinator(id).await?.address),
        };
        match *call {
            Call::Add(producer, partitions) => {
                client.add_to_transaction(address, (id, producer), &self.topic, partitions).await
            }
            Call::End(producer, is_commit) => client.end_transaction(address, (id, producer), is_commit).await,
            Call::Init => {
                self.producer =
                    Some(client.init_transactions(address, id, self.transaction_timeout_ms, self.producer).await?);
                Ok(())
            }
        }
    }

    async fn insist(&mut self, call: Call<'_>, deadline: Instant) -> Result<(), Error> {
        loop {
            let Err(error) = within(self.request_timeout, self.attempt(&call)).await else { return Ok(()) };
            tracing::debug!("the coordinator of {}: {error}", self.id);
            let is_concurrent = error.code() == Some(ConcurrentTransactions);
            if !is_concurrent {
                self.address = None;
                self.needs_epoch |= matches!(call, Call::End(..));
            }
            if !(is_concurrent || error.is_retriable()) || Instant::now() >= deadline {
                return Err(error);
            }
            sleep(if is_concurrent { self.markers_pause } else { RETRY_PAUSE }).await;
        }
    }

    /// Aborts what is open. Nobody else has the id, so being fenced means only that a transaction has timed out.
    async fn renew(&mut self, deadline: Instant) -> Result<(), Error> {
        self.needs_epoch = true;
        let mut outcome = self.insist(Call::Init, deadline).await;
        let is_fenced = |error: &Error| {
            matches!(error.code(), Some(ProducerFenced | InvalidProducerEpoch | InvalidProducerIdMapping))
        };
        if outcome.as_ref().is_err_and(|error| is_fenced(error) || matches!(error, Error::Unsupported(_))) {
            self.producer = None;
            outcome = self.insist(Call::Init, deadline).await;
        }
        outcome.map(|()| self.needs_epoch = false)
    }

    fn producer(&self) -> Producer {
        self.producer.unwrap_or(Producer::NONE)
    }

    async fn add(&mut self, partitions: &[i32], deadline: Instant) -> Result<Producer, Error> {
        if self.needs_epoch {
            self.renew(deadline).await?;
        }
        self.insist(Call::Add(self.producer(), partitions), deadline).await.map(|()| self.producer())
    }

    async fn end(&mut self, how: End, deadline: Instant) -> Result<Producer, Error> {
        let outcome = match how {
            End::AbortAfterFailure => self.renew(deadline).await,
            _ => match self.insist(Call::End(self.producer(), how == End::Commit), deadline).await {
                Err(_) if how == End::Abort => self.renew(deadline).await,
                outcome => outcome,
            },
        };
        self.needs_epoch |= outcome.is_err();
        outcome.map(|()| self.producer())
    }
}

/// The producer's id and epoch, once the coordinator has done what was asked.
pub(super) type Answer = Result<Producer, ClientError>;

pub(super) struct Coordinator {
    session: Arc<Mutex<Session>>,
    runtime: Handle,
    notification: Arc<Notification>,
    timeout: Duration,
    under_way: Option<(oneshot::Receiver<Answer>, AbortHandle)>,
}

impl Coordinator {
    pub(super) async fn connect(
        control: &ControlClient,
        plan: &Plan,
        (id, topic): (&str, &str),
        notification: Arc<Notification>,
    ) -> Outcome<(Self, Producer)> {
        let mut session = Session {
            client: Client::new(control.client.connector().clone(), &control.servers),
            id: id.to_owned(),
            topic: topic.to_owned(),
            address: None,
            producer: None,
            needs_epoch: true,
            transaction_timeout_ms: transaction_timeout(&plan.producers.settings).as_millis() as i32,
            request_timeout: TIMEOUT / 2,
            markers_pause: if is_like_java(plan) { RETRY_PAUSE } else { MARKERS_PAUSE },
        };
        let began = async {
            // So that it knows every broker, in case those that it was given fail.
            within(TIMEOUT, session.client.metadata(Some(&[]))).await?;
            session.renew(Instant::now() + FIRST_TRANSACTION_TIMEOUT).await
        };
        began.await.map_err(|error| ClientError::from(error).refusal(&format!("use the transactional id `{id}`")))?;
        session.request_timeout = Duration::from_millis(plan.clients.request_timeout_ms);
        let (producer, timeout) = (session.producer(), Duration::from_millis(plan.producers.message_timeout_ms));
        let (session, runtime) = (Arc::new(Mutex::new(session)), control.runtime.clone());
        Ok((Self { session, runtime, notification, timeout, under_way: None }, producer))
    }

    /// Gives up what is under way.
    fn start(&mut self, work: impl Future<Output = Result<Producer, Error>> + Send + 'static) {
        let ((sender, answer), notification) = (oneshot::channel(), Arc::clone(&self.notification));
        let task = self.runtime.spawn(async move {
            let _ = sender.send(work.await.map_err(ClientError::from));
            notification.send();
        });
        if let Some((_, earlier)) = self.under_way.replace((answer, task.abort_handle())) {
            earlier.abort();
        }
    }

    pub(super) fn add(&mut self, partitions: Vec<i32>) {
        let (session, deadline) = (Arc::clone(&self.session), Instant::now() + self.timeout);
        self.start(async move { session.lock().await.add(&partitions, deadline).await });
    }

    pub(super) fn end(&mut self, how: End) {
        let (session, deadline) = (Arc::clone(&self.session), Instant::now() + self.timeout);
        self.start(async move { session.lock().await.end(how, deadline).await });
    }

    pub(super) fn is_busy(&self) -> bool {
        self.under_way.is_some()
    }

    pub(super) fn take_answer(&mut self) -> Option<Answer> {
        let answer = self.under_way.as_mut()?.0.try_recv().ok()?;
        self.under_way = None;
        Some(answer)
    }
}
