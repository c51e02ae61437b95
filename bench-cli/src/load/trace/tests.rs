use chronik_results::decode_histogram;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::load::departures::{Deliveries, Delivery, Departure, Departures};

const MS: u64 = 1_000_000;
const ALL_SEEN: [bool; 6] = [true; 6];

fn ticket(due_ns: u64, sent_ns: u64, count: u32) -> Ticket {
    Ticket { due_ns, sent_ns, sequence: 0, partition: 0, count, bytes: 0 }
}

fn trip(broker: i32, [written_ns, turn_ns, end_ns]: [u64; 3]) -> Trip {
    let (place, request) =
        (Place { broker, ..Place::default() }, RequestTimes { written_ns, turn_ns, answered_ns: end_ns });
    Trip { place, request, fetched_ns: end_ns, end_ns, full_at_ns: None }
}

fn summed(each: impl IntoIterator<Item = Trace>) -> (Breakdown, Traces) {
    let mut traces = Traces::default();
    each.into_iter().for_each(|trace| traces.add(trace));
    (traces.breakdown(ALL_SEEN, &["t".to_owned()], |_| None).unwrap(), traces)
}

fn millis(phases: Phases) -> [f64; 6] {
    std::array::from_fn(|index| phases.get(index).unwrap() / 1e3)
}

#[test]
fn a_message_of_the_warm_up_is_left_out_of_its_batch() {
    let mut trace = Trace::new(10 * MS);
    trace
        .add_batch(&trip(3, [14, 18, 26].map(|ms| ms * MS)), &[ticket(9 * MS, 9 * MS, 5), ticket(11 * MS, 12 * MS, 2)]);
    let (breakdown, _) = summed([trace]);
    assert_eq!(millis(breakdown.phases.all), [1.0, 2.0, 4.0, 8.0, 0.0, 0.0]);
    assert_eq!((breakdown.brokers[0].id, breakdown.brokers[0].messages, breakdown.partitions[0].messages), (3, 2, 2));
}

#[test]
fn a_round_trip_has_its_producers_phases_until_it_is_fetched() {
    let phases = |sequence: u64, [due_ms, fetched_ms, at_ms]: [u64; 3]| {
        let (mut trace, sent, mut deliveries) = (Trace::new(0), Departures::default(), Deliveries::default());
        let request = RequestTimes { written_ns: 103 * MS, turn_ns: 107 * MS, answered_ns: 115 * MS };
        sent.add(
            Departure {
                first_sequence: 5,
                end_sequence: 9,
                due_ns: 100 * MS,
                schedule_ns: MS,
                request,
                full_at_ns: None,
            },
            4,
        );
        let [due_ns, fetched_ns, at_ns] = [due_ms, fetched_ms, at_ms].map(|ms| ms * MS);
        let delivery = Delivery { topic: 0, partition: 0, producer: 0, sequence, due_ns, fetched_ns, at_ns };
        deliveries.add(&mut trace, &sent, delivery, || 1);
        deliveries.flush(&mut trace);
        millis(summed([trace]).0.phases.all)
    };
    assert_eq!(phases(6, [100, 131, 163]), [1.0, 2.0, 4.0, 8.0, 16.0, 32.0]);
    assert_eq!(phases(6, [100, 110, 112]), [1.0, 2.0, 4.0, 3.0, 0.0, 2.0], "read before it was acknowledged");
    assert_eq!(phases(2, [50, 900, 900]), [1.0, 2.0, 4.0, 8.0, 835.0, 0.0], "its departure is forgotten");
}

#[test]
fn a_batch_departs_in_parts_only_where_its_messages_were_differently_late() {
    let tickets = [(0, 0, 9), (2, 1, 10), (4, 30, 30), (6, 90, 90)];
    let tickets =
        tickets.map(|(sequence, due_ms, sent_ms)| Ticket { sequence, ..ticket(due_ms * MS, sent_ms * MS, 2) });
    let parts = Departure::all_of(&tickets, RequestTimes { answered_ns: 100 * MS, ..RequestTimes::default() }, None);
    let parts: Vec<_> = parts.map(|one| (one.first_sequence..one.end_sequence, one.schedule_ns)).collect();
    assert_eq!(parts, [(0..4, 9 * MS), (4..8, 0)]);
}

#[test]
fn threads_of_a_long_run_share_slots_that_have_widened() {
    let at = |second: u64, latency_ms: u64| {
        let (mut trace, due_ns) = (Trace::new(0), second * 1000 * MS);
        trace.add_batch(&trip(1, [due_ns, due_ns, due_ns + latency_ms * MS]), &[ticket(due_ns, due_ns, 1)]);
        trace
    };
    let map = summed([at(2, 7), at(200, 9), at(4, 8)]).0.heat_map;
    let filled: Vec<_> = map.rows[0].max_us.iter().enumerate().filter_map(|(slot, us)| Some((slot, (*us)?))).collect();
    assert_eq!((map.slot_s, filled), (0.4, vec![(5, 7000), (10, 8000), (500, 9000)]));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn phases_percentiles_and_the_sample_agree_with_every_message(seed: u64, batches in 50..1500usize) {
        let (mut rng, mut traces, mut latencies) = (fastrand::Rng::with_seed(seed), [Trace::new(0), Trace::new(0)], Vec::new());
        for number in 0..batches as u64 {
            let (scale_ns, mut now_ns) = (1u64 << rng.u32(14..26), number * 20 * MS);
            let mut step = || {
                now_ns += rng.u64(1..scale_ns);
                now_ns
            };
            let tickets: Vec<_> = (1..=scale_ns.ilog2()).map(|count| (step(), count)).map(|(due_ns, count)| ticket(due_ns, due_ns + 1, count)).collect();
            let trip = trip(1, [step(), step(), step()]);
            latencies.extend(tickets.iter().flat_map(|one| vec![micros(trip.end_ns - one.due_ns); one.count as usize]));
            traces[usize::from(rng.bool())].add_batch(&trip, &tickets);
        }
        latencies.sort_unstable();
        let (breakdown, traces) = summed(traces);
        let mean = |part: &[u64]| part.iter().sum::<u64>() as f64 / part.len() as f64;
        let tail = &latencies[latencies.len() - latencies.len().div_ceil(100)..];
        prop_assert!((breakdown.phases.all.total_us().unwrap() / mean(&latencies) - 1.0).abs() < 0.0001);
        prop_assert!((breakdown.phases.slowest_1pct.total_us().unwrap() / mean(tail) - 1.0).abs() < 0.01);
        prop_assert!((breakdown.partitions[0].p99_us.unwrap() as f64 / tail[0] as f64 - 1.0).abs() < 0.04);
        prop_assert_eq!(breakdown.partitions[0].max_us, latencies.last().copied());
        prop_assert_eq!(decode_histogram(breakdown.brokers[0].hdr.as_ref().unwrap()).unwrap().len(), latencies.len() as u64);
        prop_assert_eq!(traces.sample(ALL_SEEN).iter().map(|one| one.weight).sum::<f64>(), latencies.len() as f64);
    }

    /// Partition 0 is ten times as quick as the other 15, and latencies fall, stay or rise over the run.
    #[test]
    fn at_a_high_rate_sums_and_maxima_stay_exact_and_tails_close(seed: u64, trend in -0.9..2.0f64) {
        const BATCHES: u64 = 32_000;
        let (mut rng, mut trace, mut all) = (fastrand::Rng::with_seed(seed), Trace::new(0), Vec::new());
        for number in 0..BATCHES {
            let (partition, first_ns) = (number as u32 % 16, number * 20_000);
            let scale_ns = if partition == 0 { 1e5 } else { 1e6 } * (1.0 + trend * number as f64 / BATCHES as f64);
            let tickets = [0.0, 0.5, 1.0].map(|part| first_ns + (part * scale_ns) as u64).map(|due_ns| ticket(due_ns, due_ns, 2));
            let end_ns = first_ns + (scale_ns * (2.0 + 3.0 * rng.f64())) as u64;
            let mut trip = trip(1, [tickets[2].due_ns, tickets[2].due_ns, end_ns]);
            trip.place.partition = partition;
            all.extend(tickets.iter().map(|one| (micros(end_ns - one.due_ns), partition, one.due_ns)));
            trace.add_batch(&trip, &tickets);
        }
        prop_assert!(trace.focus.quick_ns > 0);
        all.sort_unstable();
        let (breakdown, _) = summed([trace]);
        let mean = |part: &[(u64, u32, u64)]| part.iter().map(|one| one.0).sum::<u64>() as f64 / part.len() as f64;
        prop_assert!((breakdown.phases.all.total_us().unwrap() / mean(&all) - 1.0).abs() < 0.0001);
        prop_assert!((breakdown.phases.slowest_1pct.total_us().unwrap() / mean(&all[all.len() * 99 / 100..]) - 1.0).abs() < 0.01);
        for one in &breakdown.partitions {
            let own: Vec<_> = all.iter().filter(|message| message.1 == one.partition as u32).map(|message| message.0).collect();
            let error = one.p99_us.unwrap() as f64 / own[own.len() * 99 / 100] as f64 - 1.0;
            prop_assert!(error.abs() < if one.partition == 0 { 0.2 } else { 0.1 }, "{error} in {one:?}");
            prop_assert_eq!((one.messages, one.max_us), (2 * own.len() as u64, own.last().copied()));
        }
        for (max_us, slot) in breakdown.heat_map.rows[0].max_us.iter().zip(0..) {
            let true_us = all.iter().rfind(|message| message.2 / FINEST_SLOT_NS == slot).unwrap().0;
            prop_assert!(max_us.unwrap().abs_diff(true_us) <= true_us / 25);
        }
    }
}
