//! The ACLs, quotas, SCRAM users or settings of `metadata` mode. Kafka serves a connection's requests one at a time,
//! so each operation in flight has a connection of its own.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chronik_client::{Connection, Connector, EntryKind, Error, within};
use chronik_results::MetadataKind;
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::control_client::insist;
use super::{Churn, ClientError, ControlClient, TIMEOUT};
use crate::failure::{Failure, Outcome};
use crate::interrupt;
use crate::load::{RunId, Share};
use crate::plan::Plan;

const SWEEP_NAMES: usize = 100;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

struct Pool {
    connector: Connector,
    brokers: Vec<String>,
    idle: Mutex<Vec<Connection>>,
    kind: EntryKind,
    /// What may exist.
    standing: Mutex<BTreeSet<String>>,
    /// Each operation holds a share, so that the sweep can wait for those that the run has given up.
    under_way: RwLock<()>,
}

impl Pool {
    /// A connection is put back only after a whole exchange.
    async fn perform(&self, names: &[String], is_delete: bool) -> Result<(), Error> {
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.connector.connect(&self.brokers[fastrand::usize(..self.brokers.len())]).await?,
        };
        let outcome = if is_delete {
            connection.delete_entries(self.kind, names).await
        } else {
            self.standing.lock().insert(names[0].clone());
            connection.create_entry(self.kind, &names[0]).await
        };
        let was_refused = outcome.as_ref().is_err_and(|error| {
            matches!(error, Error::Unsupported(_))
                || error.code().is_some_and(|code| !code.is_retriable() && code != ResponseError::UnknownServerError)
        });
        let is_absent = if is_delete { outcome.is_ok() } else { was_refused };
        if is_absent {
            let mut standing = self.standing.lock();
            for name in names {
                standing.remove(name);
            }
        }
        if matches!(outcome, Ok(()) | Err(Error::Broker { .. })) {
            self.idle.lock().insert(0, connection);
        }
        outcome
    }
}

pub(crate) struct EntryChurn<'a> {
    control: &'a ControlClient,
    pool: Arc<Pool>,
    kind: MetadataKind,
    prefix: String,
}

impl<'a> EntryChurn<'a> {
    /// Proves one create and one delete, so that a run cannot fill a cluster that it cannot empty.
    pub(crate) fn prove(control: &'a ControlClient, plan: &Plan, kind: EntryKind, run: RunId) -> Outcome<Self> {
        let connector = control.client.connector().clone();
        let (brokers, idle) = control.set_up(async {
            let brokers = insist("list the brokers", async || control.client.metadata(Some(&[])).await).await?.brokers;
            let (brokers, mut idle) = (Vec::from_iter(brokers.into_values()), Vec::new());
            for broker in brokers.iter().cycle().take(Share::of_shard(plan).part_of(plan.pace.concurrency) as usize) {
                idle.push(insist(&format!("connect to {broker}"), async || connector.connect(broker).await).await?);
            }
            Ok((brokers, idle))
        })?;
        if brokers.is_empty() {
            return Err(Failure::could_not_run("the cluster lists no broker", "Check that the brokers are up."));
        }
        let (standing, under_way) = Default::default();
        let pool = Arc::new(Pool { connector, brokers, idle: Mutex::new(idle), kind, standing, under_way });
        let churn = Self { control, pool, kind: plan.metadata_kind, prefix: format!("{}-{run}-", plan.topics.name) };
        let first = format!("{}0", churn.prefix);
        interrupt::check()?;
        for (verb, is_delete) in [("create", false), ("delete", true)] {
            if let Err(error) = pollster::block_on(churn.perform(&first, is_delete, TIMEOUT)) {
                let failure = error.refusal(&format!("{verb} {} `{first}`", churn.noun()));
                return Err(churn.sweep().err().iter().fold(failure, |failure, left| failure.with_note(left)));
            }
        }
        Ok(churn)
    }

    async fn perform(&self, name: &str, is_delete: bool, timeout: Duration) -> Result<(), ClientError> {
        let (pool, names) = (Arc::clone(&self.pool), [name.to_owned()]);
        let work = async move {
            let _share = pool.under_way.read().await;
            within(timeout, pool.perform(&names, is_delete)).await
        };
        Ok(self.control.runtime.spawn(work).await.unwrap_or(Err(Error::TimedOut))?)
    }
}

impl Churn for EntryChurn<'_> {
    fn noun(&self) -> &'static str {
        self.kind.things().trim_end_matches('s')
    }

    fn prefix(&self) -> &str {
        &self.prefix
    }

    async fn create(&self, name: &str, timeout: Duration) -> Result<(), ClientError> {
        self.perform(name, false, timeout).await
    }

    async fn delete(&self, name: &str, timeout: Duration) -> Result<(), ClientError> {
        self.perform(name, true, timeout).await
    }

    /// It gives up once 10 s pass without progress.
    fn sweep(&self) -> Result<(), String> {
        let _alone = self.control.wait_for(TIMEOUT, async { Ok(self.pool.under_way.write().await) });
        let mut progress = Instant::now();
        while progress.elapsed() < TIMEOUT {
            let names: Vec<_> = self.pool.standing.lock().iter().take(SWEEP_NAMES).cloned().collect();
            if names.is_empty() {
                return Ok(());
            }
            match self.control.wait_for(TIMEOUT / 2, self.pool.perform(&names, true)) {
                Ok(()) => progress = Instant::now(),
                Err(error) if error.is_retriable() => std::thread::sleep(RETRY_PAUSE),
                Err(_) => break,
            }
        }
        Err(format!(
            "Some {} with `{}` in their names may be left. Delete them once the cluster lets you.",
            self.kind.things(),
            self.prefix
        ))
    }
}
