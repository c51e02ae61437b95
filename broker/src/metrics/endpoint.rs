//! Serves `/metrics` in Prometheus's text format.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Counter, Gauge, TEXT_FORMAT, TextEncoder};
use tokio::net::TcpListener;

use crate::accept::accept;

/// One metric's value now. A name that ends in `_total` is a counter, and any other a gauge.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub name: &'static str,
    pub help: &'static str,
    pub value: f64,
}

fn render((samples, mut families): (Vec<Sample>, Vec<MetricFamily>)) -> prometheus::Result<String> {
    for Sample { name, help, value } in samples {
        if name.ends_with("_total") {
            let counter = Counter::new(name, help)?;
            counter.inc_by(value);
            families.extend(counter.collect());
        } else {
            let gauge = Gauge::new(name, help)?;
            gauge.set(value);
            families.extend(gauge.collect());
        }
    }
    TextEncoder::new().encode_to_string(&families)
}

/// Answers each scrape with what `sample` gives then, so the values of one scrape belong together.
pub async fn serve(listener: TcpListener, sample: impl Fn() -> Vec<Sample> + Send + Sync + 'static) {
    serve_with(listener, move || (sample(), Vec::new())).await;
}

/// The same, with histograms beside the samples.
pub(crate) async fn serve_with(
    listener: TcpListener,
    sample: impl Fn() -> (Vec<Sample>, Vec<MetricFamily>) + Send + Sync + 'static,
) {
    let sample = Arc::new(sample);
    loop {
        let (stream, sample) = (accept(&listener).await, Arc::clone(&sample));
        let service = service_fn(move |request: Request<_>| {
            let (status, text) = match request.uri().path() {
                "/metrics" | "/" => match render(sample()) {
                    Ok(text) => (StatusCode::OK, text),
                    Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
                },
                _ => (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n".to_owned()),
            };
            let mut response = Response::new(Full::new(Bytes::from(text)));
            *response.status_mut() = status;
            response.headers_mut().insert(CONTENT_TYPE, hyper::header::HeaderValue::from_static(TEXT_FORMAT));
            std::future::ready(Ok::<_, Infallible>(response))
        });
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
    }
}
