//! Each connection to one broker takes a local port of its own.

use chronik_dashboards::grouped;

use crate::failure::{Failure, Outcome};

/// For the control client and the probe.
const SPARE: u64 = 32;

fn local_ports() -> Option<u64> {
    let range = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let mut ends = range.split_whitespace().map(|port| port.parse::<u64>().ok());
    let (first, last) = (ends.next()??, ends.next()??);
    (last + 1).checked_sub(first)
}

pub(super) fn check(connections_to_one_broker: u64) -> Outcome {
    let Some(ports) = local_ports().filter(|ports| connections_to_one_broker + SPARE > *ports) else { return Ok(()) };
    let [needed, ports] = [connections_to_one_broker + SPARE, ports].map(grouped);
    Err(Failure::could_not_run(
        format!(
            "the clients need {needed} connections to one broker, and this machine has {ports} local ports for them"
        ),
        "Widen `net.ipv4.ip_local_port_range`, use fewer clients, or run from more machines.",
    ))
}
