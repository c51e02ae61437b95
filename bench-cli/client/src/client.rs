//! A cluster's addresses, and a few open connections to each broker.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;

use crate::{Connection, Connector, Error, Metadata, within};

/// Kept open to each broker.
const IDLE_CONNECTIONS: usize = 8;
/// A broker that is slow gets this much, and not the whole wait, before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(50);

struct Shared {
    connector: Connector,
    /// Every address at which a broker has been, with the one that last answered in front.
    addresses: Mutex<Vec<String>>,
    idle: Mutex<BTreeMap<String, Vec<Connection>>>,
}

/// Its clones share their connections. Any runtime may use it.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

impl Client {
    /// `servers` are `host:port,host:port`.
    pub fn new(connector: Connector, servers: &str) -> Self {
        let addresses = Mutex::new(servers.split(',').map(str::to_owned).collect());
        Self(Arc::new(Shared { connector, addresses, idle: Mutex::default() }))
    }

    pub fn connector(&self) -> &Connector {
        &self.0.connector
    }

    /// One try at a first contact, which gives the brokers. A listener that wants another security protocol is
    /// told from one that is down.
    pub async fn reach(&self, timeout: Duration) -> Result<Metadata, Error> {
        self.on_any_broker(|address| async move {
            match within(timeout, self.metadata_from(&address, Some(&[]))).await {
                Err(error) if error.is_retriable() => {
                    Err(self.0.connector.mismatch(&address).await.map_or(error, Error::Refused))
                }
                found => found,
            }
        })
        .await
    }

    pub(crate) fn learn<'a>(&self, addresses: impl Iterator<Item = &'a String>) {
        let mut known = self.0.addresses.lock();
        for address in addresses {
            if !known.contains(address) {
                known.push(address.clone());
            }
        }
    }

    /// For a request that may be sent twice: an idle connection may have been closed meanwhile.
    pub async fn call<R: Request>(
        &self,
        address: &str,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response, Error> {
        let idle = self.0.idle.lock().get_mut(address).and_then(Vec::pop);
        if let Some(connection) = idle
            && let outcome @ (Ok(_) | Err(Error::Unsupported(_))) =
                self.call_and_keep(connection, address, request, versions.clone()).await
        {
            return outcome;
        }
        let connection =
            self.0.connector.connect(address).await.inspect_err(|error| tracing::debug!("{address}: {error}"))?;
        self.call_and_keep(connection, address, request, versions).await
    }

    /// On a new connection, so that the request is sent at most once.
    pub(crate) async fn call_once<R: Request>(
        &self,
        address: &str,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response, Error> {
        let connection = self.0.connector.connect(address).await.map_err(Error::unsent)?;
        self.call_and_keep(connection, address, request, versions).await
    }

    /// Sends the request at most once too, on an idle connection if there is one.
    pub(crate) async fn call_without_retry<R: Request>(
        &self,
        address: &str,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response, Error> {
        let idle = self.0.idle.lock().get_mut(address).and_then(Vec::pop);
        match idle {
            Some(connection) => self.call_and_keep(connection, address, request, versions).await,
            None => self.call_once(address, request, versions).await,
        }
    }

    async fn call_and_keep<R: Request>(
        &self,
        mut connection: Connection,
        address: &str,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response, Error> {
        let outcome = connection.call_among(request, versions).await;
        let mut idle = self.0.idle.lock();
        let kept = idle.entry(address.to_owned()).or_default();
        if kept.len() < IDLE_CONNECTIONS && matches!(outcome, Ok(_) | Err(Error::Unsupported(_))) {
            kept.push(connection);
        }
        outcome
    }

    /// Tries the known brokers until `work` succeeds with one. Of several errors, a fatal one is given.
    pub async fn on_any_broker<T, F: Future<Output = Result<T, Error>>>(
        &self,
        work: impl Fn(String) -> F,
    ) -> Result<T, Error> {
        let (addresses, work) = (self.0.addresses.lock().clone(), &work);
        let attempt = |(address, turn): (String, u32)| async move {
            if turn > 0 {
                tokio::time::sleep(HEAD_START * turn).await;
            }
            (work(address.clone()).await, address)
        };
        let (mut attempts, mut worst) =
            (FuturesUnordered::from_iter(addresses.into_iter().zip(0..).map(attempt)), None);
        while let Some((outcome, address)) = attempts.next().await {
            match outcome {
                Ok(found) => {
                    self.0.addresses.lock().sort_by_key(|known| *known != address);
                    return Ok(found);
                }
                Err(error) => worst = worst.filter(|worst: &Error| !worst.is_retriable()).or(Some(error)),
            }
        }
        Err(worst.unwrap_or(Error::UnknownHost))
    }

    pub(crate) async fn call_any<R: Request>(
        &self,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response, Error> {
        let versions = &versions;
        self.on_any_broker(|address| async move { self.call(&address, request, versions.clone()).await }).await
    }
}
