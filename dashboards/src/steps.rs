//! A scenario's steps, in words.

use chronik_results::{Record, Step};

use crate::number::{grouped, latency_text};

type Time = (&'static str, fn(&Step) -> Option<f64>);

const TIMES: [Time; 5] = [
    ("new quorum leader", |step| step.new_quorum_leader_ms),
    ("new partition leaders", |step| step.new_partition_leaders_ms),
    ("took", |step| step.took_ms),
    ("caught up", |step| step.catch_up_ms),
    ("outage", |step| step.outage_ms),
];

fn time_text(millis: f64) -> String {
    if (1.0..1000.0).contains(&millis) { format!("{millis:.0} ms") } else { latency_text((millis * 1e3) as u64) }
}

/// All that was measured for the step.
pub(crate) fn figures(step: &Step) -> Vec<String> {
    let times = TIMES.iter().filter_map(|(name, time)| Some(format!("{name} {}", time_text(time(step)?))));
    let ids = |ids: &Vec<i32>| ids.iter().map(i32::to_string).collect::<Vec<_>>().join(", ");
    let counts = [
        step.operations.map(|count| format!("{} operations", grouped(count))),
        step.snapshots_installed
            .map(|count| format!("{count} snapshot{} installed", if count == 1 { "" } else { "s" })),
        step.received_bytes.map(|bytes| format!("{} bytes received", grouped(bytes))),
        step.voters.as_ref().map(|voters| format!("voters {}", ids(voters))),
    ];
    times.chain(counts.into_iter().flatten()).collect()
}

/// For repeats of a scenario: a row for each time of each step, with its median, least and most.
pub(crate) fn spread(runs: &[&Record]) -> Vec<[String; 4]> {
    let all: Vec<_> = runs.iter().filter_map(|run| Some(&run.whole.as_ref()?.scenario.as_ref()?.steps)).collect();
    let mut rows = Vec::new();
    for (index, first) in
        all.iter().max_by_key(|steps| steps.len()).into_iter().flat_map(|steps| steps.iter().enumerate())
    {
        for (name, time) in TIMES {
            let same = all.iter().filter_map(|steps| steps.get(index).filter(|step| step.action == first.action));
            let mut times: Vec<_> = same.filter_map(time).collect();
            times.sort_by(f64::total_cmp);
            if let Some(last) = times.len().checked_sub(1) {
                let median = times[last / 2].midpoint(times[times.len() / 2]);
                let title = format!("{}. {}: {name}", index + 1, crate::number::one_line(&first.action));
                rows.push([title, time_text(median), time_text(times[0]), time_text(times[last])]);
            }
        }
    }
    rows
}
