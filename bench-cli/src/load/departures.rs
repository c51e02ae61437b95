//! The producer's side of each message's trip, for the thread that reads it back and so ends that trip.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::Ticket;
use super::trace::{Group, Place, RequestTimes, Trace, Trip, leeway_ns};

/// How messages of one batch were sent that were handed over about equally late.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Departure {
    pub(crate) first_sequence: u64,
    pub(crate) end_sequence: u64,
    pub(crate) due_ns: u64,
    pub(crate) schedule_ns: u64,
    pub(crate) request: RequestTimes,
    pub(crate) full_at_ns: Option<u64>,
}

impl Departure {
    /// Those of a batch.
    pub(crate) fn all_of(
        mut tickets: &[Ticket],
        request: RequestTimes,
        full_at_ns: Option<u64>,
    ) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let (first, late_ns) = (tickets.first()?, |ticket: &Ticket| ticket.sent_ns.saturating_sub(ticket.due_ns));
            let is_alike = |ticket: &&Ticket| {
                late_ns(ticket).abs_diff(late_ns(first)) <= leeway_ns(request.answered_ns.saturating_sub(ticket.due_ns))
            };
            let (mut members, mut count, mut schedules_ns) = (0, 0, 0);
            for ticket in tickets.iter().take_while(is_alike) {
                (members, count) = (members + 1, count + u64::from(ticket.count));
                schedules_ns = late_ns(ticket).saturating_mul(ticket.count.into()).saturating_add(schedules_ns);
            }
            let (due_ns, schedule_ns) = (tickets[members / 2].due_ns, schedules_ns / count);
            tickets = &tickets[members..];
            let (first_sequence, end_sequence) = (first.sequence, first.sequence + count);
            Some(Self { first_sequence, end_sequence, due_ns, schedule_ns, request, full_at_ns })
        })
    }
}

/// The latest of one producer to one partition, oldest first.
#[derive(Debug, Default)]
pub(crate) struct Departures(Mutex<VecDeque<Departure>>);

impl Departures {
    pub(crate) fn add(&self, departure: Departure, most: usize) {
        let mut all = self.0.lock();
        if all.len() >= most {
            all.pop_front();
        }
        // A batch that was sent again is acknowledged after later ones.
        let place =
            all.iter().rposition(|one| one.first_sequence < departure.first_sequence).map_or(0, |index| index + 1);
        all.insert(place, departure);
    }

    /// A message whose own is gone is taken to have left as the nearest did. Its reader is then so far behind that
    /// nearly all of its latency is delivery.
    fn find(&self, sequence: u64, due_ns: u64, is_only_reader: bool) -> Departure {
        let mut all = self.0.lock();
        while is_only_reader && all.len() > 1 && all[0].end_sequence <= sequence {
            all.pop_front();
        }
        let index = all.partition_point(|one| one.end_sequence <= sequence);
        let nearest = all.get(index).or(all.back()).copied().unwrap_or_default();
        if (nearest.first_sequence..nearest.end_sequence).contains(&sequence) {
            return nearest;
        }
        let moved = |time_ns: u64| due_ns + time_ns.saturating_sub(nearest.due_ns);
        let RequestTimes { written_ns, turn_ns, answered_ns } = nearest.request;
        let request =
            RequestTimes { written_ns: moved(written_ns), turn_ns: moved(turn_ns), answered_ns: moved(answered_ns) };
        Departure {
            first_sequence: sequence,
            end_sequence: nearest.first_sequence.max(sequence + 1),
            request,
            ..nearest
        }
    }
}

/// A message that has been read back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Delivery {
    pub(crate) topic: u32,
    pub(crate) partition: u32,
    pub(crate) producer: u16,
    pub(crate) sequence: u64,
    pub(crate) due_ns: u64,
    pub(crate) fetched_ns: u64,
    pub(crate) at_ns: u64,
}

/// Gathers the messages that one consumer reads back into groups.
#[derive(Debug, Default)]
pub(crate) struct Deliveries {
    /// No other subscription needs a departure that this one has passed.
    is_only_reader: bool,
    producer: u16,
    departure: Departure,
    trip: Trip,
    quick_weight: u64,
    group: Group,
    /// The latest messages that were due at one time, which are not in the group yet.
    alike_due_ns: u64,
    alike: u64,
}

impl Deliveries {
    pub(crate) fn new(is_only_reader: bool) -> Self {
        Self { is_only_reader, ..Self::default() }
    }

    #[inline(always)]
    fn is_on_trip(&self, one: &Delivery) -> bool {
        (one.producer, one.partition, one.at_ns) == (self.producer, self.trip.place.partition, self.trip.end_ns)
            && (self.departure.first_sequence..self.departure.end_sequence).contains(&one.sequence)
    }

    /// Counts a message if it is just like the one before, as most are at a high rate. If not, `add` it.
    #[inline(always)]
    pub(crate) fn repeats(&mut self, one: &Delivery) -> bool {
        let repeats = one.due_ns == self.alike_due_ns && self.is_on_trip(one);
        self.alike += u64::from(repeats);
        repeats
    }

    #[inline(never)]
    pub(crate) fn add(&mut self, trace: &mut Trace, sent: &Departures, one: Delivery, broker: impl FnOnce() -> i32) {
        self.enter_alike(trace);
        let is_on_trip = self.is_on_trip(&one);
        let is_new_group = !is_on_trip || !self.group.takes(one.due_ns);
        if is_new_group {
            self.flush(trace);
        }
        if !is_on_trip {
            (self.producer, self.departure) = (one.producer, sent.find(one.sequence, one.due_ns, self.is_only_reader));
            let place = Place { topic: one.topic, partition: one.partition, broker: broker() };
            let Departure { request, full_at_ns, .. } = self.departure;
            self.trip = Trip { place, request, fetched_ns: one.fetched_ns, end_ns: one.at_ns, full_at_ns };
            self.quick_weight = trace.quick_weight(place);
        }
        if is_new_group {
            self.group = trace.group_at(one.due_ns, one.at_ns, self.quick_weight);
        }
        (self.alike_due_ns, self.alike) = (one.due_ns, 1);
    }

    #[inline]
    fn enter_alike(&mut self, trace: &mut Trace) {
        let (due_ns, count) = (self.alike_due_ns, std::mem::take(&mut self.alike));
        if count > 0 {
            trace.time(self.trip.place.broker, self.trip.end_ns.saturating_sub(due_ns), count);
            self.group.add(count, due_ns, self.departure.schedule_ns);
        }
    }

    /// Also call it after the last message.
    pub(crate) fn flush(&mut self, trace: &mut Trace) {
        self.enter_alike(trace);
        let group = std::mem::take(&mut self.group);
        if group.count > 0 {
            trace.count(self.trip.place, group.count);
            trace.add_group(&self.trip, &group);
        }
    }
}
