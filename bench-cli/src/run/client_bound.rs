//! Whether the client's own way of sending, and not the target, set a run's rate or its latency.
//!
//! It did if messages waited behind many requests, each of which the target answered quickly and would have
//! answered about as quickly with more in it. Where the evidence is missing, the target keeps the blame.

use chronik_dashboards::{grouped, latency_text};
use chronik_results::{Like, RunResult};

use crate::driver::settings::{DEFAULT_IN_FLIGHT, MAX_IN_FLIGHT};
use crate::driver::{CostFit, RequestTiming};
use crate::plan::Plan;

/// The wait has to be this many times what a client that suits the target would see, and this long.
const EXCESS: f64 = 3.0;
const LEAST_WAIT_NS: f64 = 10e6;
/// A target that spends more of its time than this in slow turns is slow, however quick its other answers are.
const MOST_SLOW_SHARE: f64 = 0.5;
/// The least share of a request's cost that must not depend on its size.
const LEAST_FIXED_SHARE: f64 = 0.25;
/// Larger requests would save nothing worth a warning.
const LARGE_REQUEST_BYTES: u64 = 256 << 10;
/// Requests whose round trips stay within this factor of the fastest do not wait for each other.
const UNQUEUED: f64 = 1.5;
/// With one request in so many sent again, errors explain a wait.
const REQUESTS_PER_RETRY: u64 = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// So many requests are in flight that each is sent nearly empty, and they queue on the connection.
    TooManyInFlight,
    /// The target is far away and has room, and too few requests are in flight to fill the path.
    TooFewInFlight,
    /// Messages queue in the client, because a request takes too few of them.
    SmallRequests,
}

/// Times are in nanoseconds. Of the connections, the slowest counts, so that one slow broker is not overlooked.
#[derive(Debug, Clone, Copy)]
struct Waits {
    /// From the client's taking a message to its acknowledgement, less the linger. See [`lasting_wait_us`].
    wait: f64,
    mean_turn: f64,
    /// Of the time for which a connection was busy.
    slow_share: f64,
    least_round_trip: f64,
    mean_round_trip: f64,
    /// While a connection was busy.
    mean_in_flight: f64,
    /// The longest that the target gave no answer.
    stall: f64,
    fixed_share: Option<f64>,
    request_bytes: u64,
}

/// The median would miss a queue on one connection of several, so this is the p90. But a queue of the client's
/// making stays, unlike one behind a slow spell of the target, so it is at most the p99 of the median second.
fn lasting_wait_us(p90_us: u64, mut seconds_p99_us: Vec<u64>) -> Option<u64> {
    seconds_p99_us.sort_unstable();
    Some(p90_us.min(*seconds_p99_us.get(seconds_p99_us.len() / 2)?))
}

impl Waits {
    fn of(plan: &Plan, result: &RunResult, timings: &[RequestTiming]) -> Option<Self> {
        let used = || timings.iter().filter(|timing| timing.answered > 0);
        let most = |figure: fn(&RequestTiming) -> f64| used().map(figure).reduce(f64::max);
        let sum = |count: fn(&RequestTiming) -> u64| used().map(|timing| count(timing) as f64).sum::<f64>();
        let (traffic, retries) = (result.traffic, result.intervals.iter().filter_map(|one| one.retries).sum::<u64>());
        let requests = traffic.requests.filter(|requests| retries * REQUESTS_PER_RETRY < *requests)?;
        // A request that was never answered has no turn.
        let has_broken = retries > 0 || result.control_plane.partition_leader_changes > Some(0);
        let outage = result.longest_outage_ms.filter(|_| has_broken).map_or(0.0, |millis| millis * 1e6);
        let seconds_p99_us = result.intervals.iter().filter_map(|one| one.p99_us).collect();
        let wait_us = lasting_wait_us(result.latency.service.as_ref()?.p90_us, seconds_p99_us)?;
        Some(Self {
            wait: wait_us as f64 * 1e3 - plan.producers.linger_ms as f64 * 1e6,
            mean_turn: most(|timing| timing.busy_ns as f64 / timing.answered as f64)?,
            slow_share: most(|timing| timing.slow_ns as f64 / timing.busy_ns.max(1) as f64)?,
            least_round_trip: most(|timing| timing.least_round_trip_ns.unwrap_or(0) as f64)?,
            mean_round_trip: most(|timing| timing.round_trips_ns as f64 / timing.answered as f64)?,
            mean_in_flight: sum(|timing| timing.round_trips_ns) / sum(|timing| timing.busy_ns),
            stall: most(|timing| timing.longest_turn_ns as f64)?.max(outage),
            fixed_share: timings.iter().map(|timing| timing.cost).reduce(CostFit::joined)?.fixed_share(),
            request_bytes: traffic.wire_bytes_sent? / requests,
        })
    }

    fn cause(self) -> Option<Cause> {
        // Behind a full set of requests in flight, and then its own.
        let suited_wait = self.least_round_trip.max((DEFAULT_IN_FLIGHT + 1) as f64 * self.mean_turn);
        let has_queue = self.wait >= LEAST_WAIT_NS.max(EXCESS * suited_wait) && self.wait > 2.0 * self.stall;
        let is_cost_fixed = self.fixed_share.map(|share| share >= LEAST_FIXED_SHARE);
        match () {
            () if !has_queue || self.request_bytes >= LARGE_REQUEST_BYTES => None,
            () if self.mean_round_trip <= UNQUEUED * self.least_round_trip => Some(Cause::TooFewInFlight),
            () if self.mean_in_flight > 2.0 * DEFAULT_IN_FLIGHT as f64 => {
                (is_cost_fixed != Some(false)).then_some(Cause::TooManyInFlight)
            }
            () => (is_cost_fixed == Some(true) && self.slow_share <= MOST_SLOW_SHARE).then_some(Cause::SmallRequests),
        }
    }
}

/// The warning's message. `timings` has one for each connection of each producer.
pub(super) fn client_bound(plan: &Plan, result: &RunResult, timings: &[RequestTiming]) -> Option<String> {
    let evidence = Waits::of(plan, result, timings)?;
    tracing::debug!("{evidence:?}");
    let records = result.traffic.records_per_request?;
    let [wait, turn, round_trip] =
        [evidence.wait, evidence.mean_turn, evidence.mean_round_trip].map(|ns| latency_text((ns / 1e3) as u64));
    let (seen, remedy) = match evidence.cause()? {
        Cause::TooManyInFlight => (
            format!(
                "{} requests of {records:.1} records queued on a connection, and the target took {turn} for each",
                grouped(evidence.mean_in_flight as u64)
            ),
            format!("Give -X {MAX_IN_FLIGHT}={DEFAULT_IN_FLIGHT}, so that each request carries more."),
        ),
        Cause::TooFewInFlight => (
            format!(
                "the target answered requests of {records:.1} records in {round_trip}, however many were in flight"
            ),
            match plan.producers.idempotent {
                true => "Raise --batch-size, or add --producers.".to_owned(),
                false => format!("Raise --batch-size or -X {MAX_IN_FLIGHT}, or add --producers."),
            },
        ),
        Cause::SmallRequests => (
            format!("the target took {turn} for each request, and a request carried {records:.1} records"),
            match plan.is_native() || plan.clients.like == Some(Like::Java) {
                true => "Raise --batch-size, or add --producers.".to_owned(),
                false => {
                    "librdkafka sends one partition's batch in a request. Raise --batch-size, or use --like java, \
                          which sends a batch of each."
                        .to_owned()
                }
            },
        ),
    };
    Some(format!(
        "The client's way of sending was the limit, not the target: a tenth of the messages waited {wait} or more, \
         while {seen}. {remedy}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: f64 = 1e6;
    /// Five full requests take their turns.
    const CALM: Waits = Waits {
        wait: 30.0 * MS,
        mean_turn: 5.0 * MS,
        slow_share: 0.1,
        least_round_trip: 2.0 * MS,
        mean_round_trip: 25.0 * MS,
        mean_in_flight: 5.0,
        stall: 60.0 * MS,
        fixed_share: Some(0.8),
        request_bytes: 16_000,
    };

    #[test]
    fn a_wait_counts_only_if_it_lasts() {
        assert_eq!(lasting_wait_us(93, vec![7, 259, 120, 6, 8]), Some(8));
        assert_eq!(lasting_wait_us(900, vec![400, 800, 1000, 1100, 1200]), Some(900));
        assert_eq!(lasting_wait_us(900, Vec::new()), None);
    }

    #[test]
    fn the_client_is_blamed_only_for_a_queue_that_another_way_of_sending_would_clear() {
        let behind = Waits { wait: 2000.0 * MS, ..CALM };
        let deep = Waits { mean_round_trip: 2000.0 * MS, mean_in_flight: 400.0, fixed_share: None, ..behind };
        let distant = Waits { least_round_trip: 100.0 * MS, mean_round_trip: 105.0 * MS, ..behind };
        for (case, evidence, cause) in [
            ("calm", CALM, None),
            ("behind", behind, Some(Cause::SmallRequests)),
            ("deep", deep, Some(Cause::TooManyInFlight)),
            ("distant", distant, Some(Cause::TooFewInFlight)),
            ("distant, and keeping up", Waits { wait: 150.0 * MS, mean_turn: MS, ..distant }, None),
            ("a stall", Waits { stall: 1500.0 * MS, ..behind }, None),
            ("a slow target", Waits { mean_turn: 50.0 * MS, slow_share: 1.0, ..behind }, None),
            ("a target that often stands still", Waits { slow_share: 0.8, ..behind }, None),
            ("a narrow link", Waits { fixed_share: Some(0.05), ..behind }, None),
            ("a narrow link, deep", Waits { fixed_share: Some(0.05), ..deep }, None),
            ("requests of one size", Waits { fixed_share: None, ..behind }, None),
            ("large requests", Waits { request_bytes: 1 << 20, ..behind }, None),
        ] {
            assert_eq!(evidence.cause(), cause, "{case}");
        }
    }
}
