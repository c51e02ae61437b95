//! The rebalances of a run's groups, in its result.

use std::ops::Range;
use std::time::Instant;

use chronik_results::{Rebalance, RunResult, Span, SpanKind};

use crate::driver::Membership;

/// Each with the seconds in which it kept a partition waiting. `None` unless some group assigns partitions.
type Rebalances = Option<Vec<(Rebalance, Range<f64>)>>;

/// Call as soon as the load has ended: a pause that still goes on counts until then.
pub(super) fn rebalances_of(groups: &[&dyn Membership], start: Instant) -> Rebalances {
    let lists: Vec<_> = groups.iter().filter_map(|group| group.rebalances(start)).collect();
    let mut all = (!lists.is_empty()).then(|| lists.concat())?;
    all.sort_by(|a, b| a.0.at_s.total_cmp(&b.0.at_s));
    Some(all)
}

/// Call once the control plane's events are there.
pub(super) fn add_rebalances(result: &mut RunResult, rebalances: Rebalances) {
    let Some(all) = rebalances else { return };
    let spans = all.iter().map(|(_, seconds)| Span::new(SpanKind::Rebalance, None, seconds.start, seconds.end));
    result.evidence.get_or_insert_default().add_spans(spans);
    result.control_plane.events.extend(all.iter().map(|(one, _)| one.event()));
    result.control_plane.events.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
    result.rebalances = Some(all.into_iter().map(|(one, _)| one).collect());
}
