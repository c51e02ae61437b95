//! One thread's record of where the headline latency was spent. Messages that travelled together and took about
//! as long are entered as one group, so the cost is for each batch rather than each message.

mod focus;
mod partitions;
mod phases;
mod sample;
#[cfg(test)]
mod tests;

use chronik_results::{
    Breakdown, BrokerLatency, HeatMap, Micros, PartitionLatency, Phases, SlowMessage, Span, SpanKind, SpanLog,
    new_histogram, notable_partitions,
};

use super::in_flight::Ticket;
use focus::Focus;
use partitions::PartitionTrace;
use phases::PhaseTable;
pub(crate) use phases::{Group, RequestTimes, Trip, leeway_ns};
use sample::Sample;

const FINEST_SLOT_NS: u64 = 100_000_000;
/// Enough for a minute at the finest. A longer run has wider slots.
const MOST_SLOTS: usize = 640;
/// In place of a broker that the client does not name.
pub(crate) const NO_BROKER: i32 = -1;

/// A partition, and the broker that acknowledged or served it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Place {
    /// Among the run's.
    pub(crate) topic: u32,
    pub(crate) partition: u32,
    pub(crate) broker: i32,
}

#[inline]
pub(super) fn micros(nanos: u64) -> u64 {
    ((nanos + 500) / 1000).max(1)
}

#[derive(Debug)]
struct BrokerTrace {
    id: i32,
    messages: u64,
    throttled_ms: u64,
    latency: Micros,
    /// The highest latency of the messages that were due in each slot; 0 if there were none.
    slots_us: Vec<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct Trace {
    start_ns: u64,
    /// By id.
    brokers: Vec<BrokerTrace>,
    /// By topic and partition, as far as any has been seen.
    partitions: Vec<Vec<PartitionTrace>>,
    phases: PhaseTable,
    sample: Sample,
    focus: Focus,
    /// How often the slots have doubled in width.
    doublings: u32,
    spans: SpanLog,
}

impl Trace {
    pub(crate) fn new(start_ns: u64) -> Self {
        Self { start_ns, focus: Focus::new(start_ns), ..Self::default() }
    }

    /// The index by which it is known until another broker is added.
    #[inline]
    fn broker_index(&mut self, id: i32) -> usize {
        self.brokers.binary_search_by_key(&id, |broker| broker.id).unwrap_or_else(|index| {
            let latency = new_histogram();
            self.brokers.insert(index, BrokerTrace { id, messages: 0, throttled_ms: 0, latency, slots_us: Vec::new() });
            index
        })
    }

    #[inline]
    fn partition(&mut self, Place { topic, partition, .. }: Place) -> &mut PartitionTrace {
        if topic as usize >= self.partitions.len() {
            self.partitions.resize_with(topic as usize + 1, Vec::new);
        }
        let of_topic = &mut self.partitions[topic as usize];
        if partition as usize >= of_topic.len() {
            of_topic.resize_with(partition as usize + 1, PartitionTrace::default);
        }
        &mut of_topic[partition as usize]
    }

    /// Enters the latency of messages that are, or will be, in a group.
    #[inline]
    pub(crate) fn time(&mut self, broker: i32, latency_ns: u64, count: u64) {
        let index = self.broker_index(broker);
        self.brokers[index].latency.record_n(micros(latency_ns), count).expect("a histogram grows to fit");
    }

    /// Counts messages, which in `consume` are not what is timed.
    #[inline]
    pub(crate) fn count(&mut self, place: Place, messages: u64) {
        let index = self.broker_index(place.broker);
        self.brokers[index].messages += messages;
        self.partition(place).count(place.broker, messages);
    }

    /// Call it once for each trip, and give the answer to `group_at`.
    #[inline]
    pub(crate) fn quick_weight(&mut self, place: Place) -> u64 {
        Focus::quick_weight(self.focus.quick_ns, &mut self.partition(place).busy_trips)
    }

    /// An empty group for a message of the window, and for those after it on its trip that need not be told from it.
    #[inline]
    pub(crate) fn group_at(&self, due_ns: u64, end_ns: u64, quick_weight: u64) -> Group {
        let latency_ns = end_ns.saturating_sub(due_ns);
        match if latency_ns < self.focus.quick_ns { quick_weight } else { 1 } {
            0 => Group::new(due_ns, FINEST_SLOT_NS - 1 - due_ns.saturating_sub(self.start_ns) % FINEST_SLOT_NS, 0),
            weight => Group::new(due_ns, leeway_ns(latency_ns), weight),
        }
    }

    /// Enters all but the count and the broker's latency.
    #[inline(always)]
    pub(crate) fn add_group(&mut self, trip: &Trip, group: &Group) {
        let (sums_ns, max_us) = (trip.phase_sums_ns(group), micros(trip.end_ns.saturating_sub(group.first_due_ns)));
        self.phases.add_to_all(group.count, sums_ns);
        let partition = self.partition(trip.place);
        partition.max_us = partition.max_us.max(max_us);
        if group.weight > 0 {
            self.add_to_distributions(trip, group, sums_ns);
        }
        self.add_to_slots(trip.place.broker, group, u32::try_from(max_us).unwrap_or(u32::MAX));
        self.focus.note_group(trip.end_ns, &self.phases);
    }

    #[inline(never)]
    fn add_to_distributions(&mut self, trip: &Trip, group: &Group, sums_ns: [f64; 6]) {
        let (due_ns, count) = (group.mean_due_ns(), group.count * group.weight);
        let (latency_us, due_s) = (micros(trip.end_ns.saturating_sub(due_ns)), self.seconds(due_ns));
        self.phases.add_to_bucket(latency_us, group, sums_ns);
        self.partition(trip.place).time(latency_us, count);
        self.sample.offer(latency_us, count, || {
            let mut message = SlowMessage::default();
            (message.due_s, message.latency_us) = ((due_s * 1e4).round() / 1e4, latency_us);
            (message.topic, message.partition) = (trip.place.topic, trip.place.partition as i32);
            message.broker = Some(trip.place.broker).filter(|id| *id != NO_BROKER);
            message.held_back = trip.full_at_ns >= Some(group.first_due_ns);
            message.phases = Phases::from_fn(|index| Some((sums_ns[index] / group.count as f64 / 1e3).round()));
            message
        });
    }

    #[inline]
    fn add_to_slots(&mut self, broker: i32, group: &Group, max_us: u32) {
        let [first, last] =
            [group.first_due_ns, group.last_due_ns].map(|due_ns| due_ns.saturating_sub(self.start_ns) / FINEST_SLOT_NS);
        while (last >> self.doublings) as usize >= MOST_SLOTS {
            self.widen_slots();
        }
        let (index, slots) = (self.broker_index(broker), [first, last].map(|slot| (slot >> self.doublings) as usize));
        let slots_us = &mut self.brokers[index].slots_us;
        if slots_us.len() <= slots[1] {
            slots_us.resize(slots[1] + 1, 0);
        }
        slots_us[slots[0]..slots[1] + 1].iter_mut().for_each(|slot_us| *slot_us = max_us.max(*slot_us));
    }

    /// The messages of a batch whose latency ends with its acknowledgement.
    #[inline]
    pub(crate) fn add_batch(&mut self, trip: &Trip, tickets: &[Ticket]) {
        let mut rest = Ticket::due_from(tickets, self.start_ns);
        if rest.is_empty() {
            return;
        }
        let (index, quick_weight) = (self.broker_index(trip.place.broker), self.quick_weight(trip.place));
        let mut messages = 0;
        while let Some(first) = rest.first() {
            let mut group = self.group_at(first.due_ns, trip.end_ns, quick_weight);
            let latency = &mut self.brokers[index].latency;
            while let Some((ticket, later)) = rest.split_first().filter(|(ticket, _)| group.takes(ticket.due_ns)) {
                let (count, latency_us) = (ticket.count.into(), micros(trip.end_ns.saturating_sub(ticket.due_ns)));
                group.add(count, ticket.due_ns, ticket.sent_ns.saturating_sub(ticket.due_ns));
                latency.record_n(latency_us, count).expect("a histogram grows to fit");
                rest = later;
            }
            messages += group.count;
            self.add_group(trip, &group);
        }
        self.brokers[index].messages += messages;
        self.partition(trip.place).count(trip.place.broker, messages);
    }

    #[cold]
    fn widen_slots(&mut self) {
        self.doublings += 1;
        for broker in &mut self.brokers {
            broker.slots_us = broker.slots_us.chunks(2).map(|pair| pair[0].max(pair[pair.len() - 1])).collect();
        }
    }

    fn seconds(&self, time_ns: u64) -> f64 {
        (time_ns as f64 - self.start_ns as f64) / 1e9
    }

    /// `kind` tells whose quota it is.
    pub(crate) fn throttle(&mut self, kind: SpanKind, broker: i32, at_ns: u64, millis: u64) {
        let at_s = self.seconds(at_ns);
        self.spans.add(Span::new(kind, Some(broker).filter(|id| *id != NO_BROKER), at_s, at_s + millis as f64 / 1e3));
        if at_ns >= self.start_ns {
            let index = self.broker_index(broker);
            self.brokers[index].throttled_ms += millis;
        }
    }
}

/// The traces of all threads.
#[derive(Debug, Default)]
pub(crate) struct Traces {
    sum: Trace,
    messages: Vec<SlowMessage>,
    pub(crate) spans: Vec<Span>,
}

impl Traces {
    pub(super) fn add(&mut self, mut other: Trace) {
        let sum = &mut self.sum;
        (sum.doublings..other.doublings).for_each(|_| sum.widen_slots());
        (other.doublings..sum.doublings).for_each(|_| other.widen_slots());
        for theirs in other.brokers {
            let index = sum.broker_index(theirs.id);
            let ours = &mut sum.brokers[index];
            (ours.messages, ours.throttled_ms) =
                (ours.messages + theirs.messages, ours.throttled_ms + theirs.throttled_ms);
            ours.latency.add(theirs.latency).expect("a histogram grows to fit");
            ours.slots_us.resize(ours.slots_us.len().max(theirs.slots_us.len()), 0);
            ours.slots_us.iter_mut().zip(theirs.slots_us).for_each(|(ours, theirs)| *ours = theirs.max(*ours));
        }
        for (of_topic, topic) in other.partitions.into_iter().zip(0..) {
            for (theirs, partition) in of_topic.into_iter().zip(0..) {
                sum.partition(Place { topic, partition, broker: NO_BROKER }).add(&theirs);
            }
        }
        sum.phases.merge(&other.phases);
        self.messages.extend(other.sample.into_messages());
        self.spans.extend(other.spans.spans());
    }

    /// `is_seen` tells of each phase whether the run has it and its driver sees it. `None` without any message.
    pub(crate) fn breakdown(
        &self,
        is_seen: [bool; 6],
        topics: &[String],
        replicas: impl Fn((u32, u32)) -> Option<Vec<i32>>,
    ) -> Option<Breakdown> {
        let (sum, mut breakdown) = (&self.sum, Breakdown::default());
        [breakdown.phases.all, breakdown.phases.slowest_1pct] = sum.phases.means(is_seen)?;
        let named = || sum.brokers.iter().filter(|broker| broker.id != NO_BROKER);
        let broker = |traced: &BrokerTrace| {
            let mut broker = BrokerLatency::default();
            (broker.id, broker.messages, broker.throttled_ms) = (traced.id, traced.messages, Some(traced.throttled_ms));
            broker.set_latency(Some(&traced.latency));
            broker
        };
        breakdown.brokers = named().map(broker).collect();
        let slots = |broker: &BrokerTrace| broker.slots_us.iter().map(|us| (*us > 0).then_some((*us).into())).collect();
        let slot_s = (FINEST_SLOT_NS << sum.doublings) as f64 / 1e9;
        breakdown.heat_map = HeatMap::new(slot_s, named().map(|broker| (broker.id, slots(broker))));

        let each = sum.partitions.iter().zip(0..).flat_map(|(of_topic, topic)| {
            of_topic.iter().zip(0..).map(move |(traced, partition)| ((topic, partition), traced.p99_us(), traced))
        });
        let used = each.filter(|(.., traced)| traced.messages > 0).collect();
        for (key, p99_us, traced) in notable_partitions(used, |(_, p99_us, traced)| (*p99_us, traced.messages)) {
            let mut one = PartitionLatency::default();
            (one.topic, one.partition) = (topics.get(key.0 as usize).cloned().unwrap_or_default(), key.1 as i32);
            (one.leader, one.replicas) = (Some(traced.leader).filter(|id| *id != NO_BROKER), replicas(key));
            (one.messages, one.p99_us, one.max_us) = (traced.messages, p99_us, p99_us.and(Some(traced.max_us)));
            breakdown.partitions.push(one);
        }
        Some(breakdown)
    }

    /// A weighted sample of all messages.
    pub(crate) fn sample(&self, is_seen: [bool; 6]) -> Vec<SlowMessage> {
        let masked = |mut message: SlowMessage| {
            message.phases = phases::seen(is_seen, |index| message.phases.get(index).unwrap_or(0.0));
            message
        };
        self.messages.iter().copied().map(masked).collect()
    }
}
