//! Reaching the cluster, and checking that it can take the load.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use chronik_results::{Acks, Compression, RunResult, Warning, Workload};

use crate::driver::native;
use crate::driver::rdkafka::Admin;
use crate::failure::{Failure, Outcome};
use crate::interrupt;

const REACH_PATIENCE: Duration = Duration::from_secs(10);

/// How many brokers the cluster has.
pub(super) fn reach(admin: &Admin, servers: &str, topic: &str) -> Outcome<u32> {
    // Short waits move on from a broker that hangs, and longer ones let a distant cluster answer.
    let (began, mut patience) = (Instant::now(), Duration::from_millis(500));
    let brokers = interrupt::retry(REACH_PATIENCE, || {
        patience += Duration::from_millis(500);
        let (admin, topic) = (admin.clone(), topic.to_owned());
        let patience = patience.min(REACH_PATIENCE.saturating_sub(began.elapsed()));
        interrupt::abandon_on_signal(move || admin.count_brokers(&topic, patience))
    })?;
    brokers.ok_or_else(|| {
        let cause = format!("no broker answered at {servers} within 10 s ({})", why_silent(servers));
        Failure::could_not_run(
            cause,
            "Start one with `chronik-bench cluster`, or give --nodes 3 in place of an address.",
        )
    })
}

fn why_silent(servers: &str) -> String {
    let first = servers.split(',').next().unwrap_or_default();
    let Ok(addresses) = first.to_socket_addrs() else { return "the host name is unknown".to_owned() };
    let mut errors = Vec::new();
    for address in addresses.take(2) {
        match TcpStream::connect_timeout(&address, Duration::from_millis(500)) {
            Ok(_) => return "it takes connections, but does not answer in plaintext Kafka; for TLS or SASL, give a --client-config".to_owned(),
            Err(error) => errors.push((address.is_ipv4(), error.kind().to_string())),
        }
    }
    errors.into_iter().max().map_or_else(|| "the host has no address".to_owned(), |(_, error)| error)
}

/// A client retries such a write until it times out, and would never tell why. Only our broker is known to
/// refuse it: Kafka 4 caps the setting at the number of replicas.
pub(super) fn check_in_sync(draft: &RunResult) -> Outcome {
    let workload = &draft.workload;
    let needed = draft.target.settings.get("min.insync.replicas").and_then(|count| count.parse::<u16>().ok());
    let needed = needed.filter(|_| draft.target.settings.contains_key("log.flush.before.ack"));
    match needed.zip(workload.replication_factor) {
        Some((needed, has)) if needed > has && workload.acks == Acks::All && !workload.producer_settings.is_empty() => {
            Err(Failure::could_not_run(
                format!(
                    "every write to topic `{}` would get NOT_ENOUGH_REPLICAS: it has {has}, and min.insync.replicas is {needed}",
                    workload.topic
                ),
                "Use a topic with more replicas, a lower min.insync.replicas, or --acks 1.",
            ))
        }
        _ => Ok(()),
    }
}

pub(super) fn codec_warning(workload: &Workload, unusable: &[Compression]) -> Option<Warning> {
    let message = "The broker does not advertise the requests that librdkafka ties this codec to, so messages went \
                   uncompressed. Use --compression gzip or snappy.";
    let is_unused = unusable.contains(&workload.compression) && !workload.producer_settings.is_empty();
    (is_unused && !native::drives(workload)).then(|| Warning::new("not_compressed", message))
}
