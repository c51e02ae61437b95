//! Checks that the cluster can take the load as it was asked for.

use chronik_results::{Acks, Compression, RunResult, Warning, WarningCode};

use crate::failure::{Failure, Outcome};
use crate::plan::Plan;

/// A client retries such a write until it times out, and would never tell why. Only our broker is known to
/// refuse it: Kafka 4 caps the setting at the number of replicas.
pub(super) fn check_in_sync(plan: &Plan, draft: &RunResult) -> Outcome {
    let needed = draft.target.settings.get("min.insync.replicas").and_then(|count| count.parse::<u16>().ok());
    let needed = needed.filter(|_| draft.target.settings.contains_key("log.flush.before.ack"));
    match needed.zip(draft.workload.replication_factor) {
        Some((needed, has))
            if needed > has && plan.producers.acks == Acks::All && !plan.producers.settings.is_empty() =>
        {
            Err(Failure::could_not_run(
                format!(
                    "every write to topic `{}` would get NOT_ENOUGH_REPLICAS: it has {has}, and min.insync.replicas is {needed}",
                    plan.topics.name
                ),
                "Use a topic with more replicas, a lower min.insync.replicas, or --acks 1.",
            ))
        }
        _ => Ok(()),
    }
}

pub(super) fn codec_warning(plan: &Plan, unusable: &[Compression]) -> Option<Warning> {
    let message = "The broker does not advertise the requests that librdkafka ties this codec to, so messages went \
                   uncompressed. Use --compression gzip or snappy.";
    let is_unused = unusable.contains(&plan.producers.compression) && !plan.producers.settings.is_empty();
    (is_unused && !plan.is_native()).then(|| Warning::of(WarningCode::NotCompressed, message))
}
