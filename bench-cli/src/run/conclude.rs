//! Delivers a finished run's result, and decides how the command ends.

use chronik_dashboards::grouped;
use chronik_results::{Mode, RunResult, Transactions, WarningCode};

use super::warnings::causes;
use super::{Finished, Outputs};
use crate::failure::{Failure, Outcome};

/// Delivers a result that was measured elsewhere, and ends as its run would have.
pub(crate) fn conclude_merged(outputs: &Outputs, result: RunResult) -> Outcome {
    conclude(outputs, Finished { result, refusal: None, is_interrupted: false })
}

pub(super) fn conclude(outputs: &Outputs, Finished { result, refusal, is_interrupted }: Finished) -> Outcome {
    outputs.deliver(&result)?;
    if let Some(refusal) = refusal {
        return Err(refusal);
    }
    let damage = result.integrity.filter(|found| found.lost + found.corrupt > 0);
    let limit = result.workload.max_failures.filter(|limit| result.failed_messages > *limit);
    let failed = grouped(result.failed_messages);
    let missed = result.scenario.iter().flat_map(|scenario| scenario.missed());
    let missed: Vec<_> = missed.map(|missed| format!("{} (found: {})", missed.expected, missed.found)).collect();
    if is_interrupted {
        Err(Failure::interrupted(match result.duration.is_zero() {
            true => "the window had not opened, so the result holds no figure",
            false => "the result holds what was measured until then",
        }))
    } else if let Some(found) = damage {
        let cause = format!(
            "of the acknowledged messages, {} lost and {} corrupt",
            grouped(found.lost),
            grouped(found.corrupt)
        );
        Err(Failure::finding(
            cause,
            "With --acks 1, a leader that dies takes its newest messages with it. With --acks all, look at the broker.",
        ))
    } else if let Some(found) = result.transactions.filter(Transactions::has_findings) {
        let [aborted, torn] = [found.aborted_read, found.torn].map(|count| grouped(count.unwrap_or(0)));
        Err(Failure::finding(
            format!(
                "a reader of committed records saw {aborted} messages of aborted transactions, and {torn} transactions in part"
            ),
            "That breaks what transactions promise: look at the broker.",
        ))
    } else if !missed.is_empty() {
        let cause = format!("the scenario expected {}", missed.join(",\n  and "));
        Err(Failure::finding(cause, "The result's `scenario.steps` and its page show what followed each step."))
    } else if result.total_messages == 0 && result.failed_messages == 0 && result.mode == Mode::Consume {
        let cause = format!("no message was read from topic `{}`", result.workload.topic);
        let remedy = match result.has_warning(WarningCode::Throttled) {
            true => "A quota held the consumers back. Raise it, or run for longer.",
            false => "Fill it with a produce run first. A --consumer-group goes on from what it has committed.",
        };
        Err(Failure::could_not_run(cause, remedy))
    } else if result.total_messages == 0 {
        let cause = format!("no message succeeded, and {failed} failed{}", causes(&result));
        Err(Failure::could_not_run(
            cause,
            "Check that the brokers are up, and that enough replicas are in sync; --verbose shows the client's log.",
        ))
    } else if let Some(limit) = limit {
        let cause = format!("{failed} messages failed{}, which is more than --max-failures {limit}", causes(&result));
        Err(Failure::finding(cause, "The result's `intervals` and `control_plane.events` show when."))
    } else {
        Ok(())
    }
}
