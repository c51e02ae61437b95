//! Reads a Prometheus endpoint.

use std::collections::BTreeMap;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::Request;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

const MAX_BODY_BYTES: usize = 16 << 20;

/// The samples that have no labels.
#[derive(Debug, Clone, Default)]
pub(crate) struct Metrics(BTreeMap<String, f64>);

impl Metrics {
    fn parse(text: &str) -> Self {
        let sample = |line: &str| {
            let mut words = line.split_whitespace();
            Some((words.next().filter(|name| !name.contains(['#', '{']))?.to_owned(), words.next()?.parse().ok()?))
        };
        Self(text.lines().filter_map(sample).collect())
    }

    pub(crate) fn get(&self, name: &str) -> Option<f64> {
        self.0.get(name).copied()
    }
}

/// `None` if `host:port` gives no metrics. The caller sets the deadline.
pub(crate) async fn scrape(address: &str) -> Option<Metrics> {
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(TcpStream::connect(address).await.ok()?)).await.ok()?;
    let request = Request::get("/metrics").header("host", address).header("connection", "close");
    let fetch = async move {
        let response = sender.send_request(request.body(Empty::<Bytes>::new()).ok()?).await.ok()?;
        let body = response.status().is_success().then(|| Limited::new(response.into_body(), MAX_BODY_BYTES))?;
        Some(Metrics::parse(&String::from_utf8_lossy(&body.collect().await.ok()?.to_bytes())))
    };
    tokio::join!(fetch, connection).0
}
