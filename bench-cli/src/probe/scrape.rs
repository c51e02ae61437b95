//! Reads a Prometheus endpoint.

use std::collections::BTreeMap;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::Request;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

const MAX_BODY_BYTES: usize = 128 << 20;

/// Samples, by their names with their labels.
#[derive(Debug, Clone, Default)]
pub(crate) struct Metrics(BTreeMap<String, f64>);

impl Metrics {
    fn parse(text: &str) -> Self {
        let sample = |line: &str| {
            let (name, rest) = line.split_at(line.rfind('}').map(|end| end + 1).or_else(|| line.find([' ', '\t']))?);
            Some((name.to_owned(), rest.split_whitespace().next()?.parse().ok()?))
        };
        Self(text.lines().filter(|line| !line.starts_with('#')).filter_map(sample).collect())
    }

    pub(crate) fn get(&self, name: &str) -> Option<f64> {
        self.0.get(name).copied()
    }

    /// The first sample of that name whose labels hold `label`.
    pub(super) fn labelled(&self, name: &str, label: &str) -> Option<f64> {
        let named = self.0.range(name.to_owned()..).map_while(|(key, value)| Some((key.strip_prefix(name)?, *value)));
        named
            .filter(|(labels, _)| labels.is_empty() || labels.starts_with('{'))
            .find(|(labels, _)| labels.contains(label))
            .map(|(_, value)| value)
    }
}

/// `None` if `host:port` gives no metrics. The caller sets the deadline.
pub(crate) async fn scrape(address: &str) -> Option<Metrics> {
    scrape_at(address, "/metrics").await
}

pub(super) async fn scrape_at(address: &str, path: &str) -> Option<Metrics> {
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(TcpStream::connect(address).await.ok()?)).await.ok()?;
    let request = Request::get(path).header("host", address).header("connection", "close");
    let fetch = async move {
        let response = sender.send_request(request.body(Empty::<Bytes>::new()).ok()?).await.ok()?;
        let body = response.status().is_success().then(|| Limited::new(response.into_body(), MAX_BODY_BYTES))?;
        Some(Metrics::parse(&String::from_utf8_lossy(&body.collect().await.ok()?.to_bytes())))
    };
    tokio::join!(fetch, connection).0
}
