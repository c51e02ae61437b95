//! `--prometheus-port`: the run's figures while it goes on, renewed each second.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use chronik_broker::metrics::{Sample, serve};
use chronik_results::{ControlPlane, percentile};
use parking_lot::Mutex;

use super::{Observer, Second};
use crate::failure::{Failure, Outcome};
use crate::load::{Kind, Slice};
use crate::threads::in_background;

pub(crate) struct LiveMetrics {
    samples: Arc<Mutex<Vec<Sample>>>,
    pub(crate) address: SocketAddr,
}

/// What has not been observed yet is left out.
fn samples(second: &Slice, sum: &Slice, headline: Kind, control: &ControlPlane) -> Vec<Sample> {
    let latency_at = |percent| percentile(sum.histogram(headline)?, percent);
    let counts = [
        ("chronik_bench_messages_sent_total", "Messages of the window that succeeded.", Some(sum.messages)),
        ("chronik_bench_messages_failed_total", "Messages of the window that failed.", Some(sum.failed)),
        ("chronik_bench_bytes_sent_total", "Payload bytes of the messages that succeeded.", Some(sum.bytes)),
        ("chronik_bench_latency_p50_microseconds", "The window's median latency so far.", latency_at(50.0)),
        ("chronik_bench_latency_p90_microseconds", "The window's 90th percentile so far.", latency_at(90.0)),
        ("chronik_bench_latency_p99_microseconds", "The window's 99th percentile so far.", latency_at(99.0)),
        ("chronik_bench_latency_p999_microseconds", "The window's 99.9th percentile so far.", latency_at(99.9)),
        ("chronik_bench_throughput_msg_per_sec", "Messages in the last whole second.", Some(second.messages)),
        ("chronik_bench_elections_total", "Raft terms begun in the window.", control.elections),
        (
            "chronik_bench_snapshots_created_total",
            "Snapshots taken in the window, over all nodes.",
            control.snapshots_created,
        ),
    ];
    let counts = counts.into_iter().filter_map(|(name, help, value)| Some(Sample { name, help, value: value? as f64 }));
    let value = second.bytes as f64 / f64::from(1 << 20);
    let recent = [
        ("chronik_bench_recent_latency_p50_seconds", "The median latency of the last whole second.", 50.0),
        ("chronik_bench_recent_latency_p99_seconds", "The 99th percentile of the last whole second.", 99.0),
        ("chronik_bench_recent_latency_p999_seconds", "The 99.9th percentile of the last whole second.", 99.9),
        ("chronik_bench_recent_latency_max_seconds", "The worst latency of the last whole second.", 100.0),
    ];
    let recent = recent.into_iter().filter_map(|(name, help, percent)| {
        Some(Sample { name, help, value: percentile(second.histogram(headline)?, percent)? as f64 / 1e6 })
    });
    let bandwidth =
        Sample { name: "chronik_bench_throughput_mb_per_sec", help: "MiB in the last whole second.", value };
    counts.chain([bandwidth]).chain(recent).collect()
}

impl LiveMetrics {
    pub(crate) fn serve(address: SocketAddr) -> Outcome<Self> {
        let bind = || {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener))
        };
        let (address, listener) = bind().map_err(|error: std::io::Error| {
            Failure::bad_input(format!("cannot serve metrics on {address}: {error}"), "Give another --prometheus-port.")
        })?;
        let nothing = Slice::default();
        let samples = Arc::new(Mutex::new(samples(&nothing, &nothing, Kind::Ack, &ControlPlane::default())));
        let latest = Arc::clone(&samples);
        in_background("metrics", async move {
            if let Ok(listener) = tokio::net::TcpListener::from_std(listener) {
                serve(listener, move || latest.lock().clone()).await;
            }
        })?;
        Ok(Self { samples, address })
    }
}

impl Observer for &LiveMetrics {
    fn second(&mut self, second: &Second<'_>) {
        let (totals, control_plane) = (second.totals, (second.observed)().control_plane);
        *self.samples.lock() = samples(second.slice, &totals.sum, totals.headline, &control_plane);
    }
}
