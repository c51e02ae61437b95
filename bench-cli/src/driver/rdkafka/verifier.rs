//! The thread that reads back what the run's producers send.

use std::sync::OnceLock;
use std::time::Duration;

use chronik_results::Mode;
use rdkafka::consumer::Consumer;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use super::errors::{self, code_of};
use super::group::{Member, STORE_PERIOD_NS};

use super::handle::source_of;
use crate::driver::{Ending, Job, TICK};
use crate::load::{Acknowledged, Audit, Kind, Reading, Recorder, Sighting, Stamp, Tail};

const UPKEEP_PERIOD_NS: u64 = 10_000_000;
const QUERY_PATIENCE: Duration = Duration::from_secs(2);

struct Verifier<'a> {
    member: &'a Member,
    job: Job<'a>,
    recorder: Recorder,
    audit: Audit,
    /// Other writers' records do not count as progress.
    progress_ns: u64,
}

/// Reads from `start_offsets` until the producers have filled their places in `acknowledged`, and all
/// of that has been read or cannot be.
pub(crate) fn read_back(
    member: &Member,
    job: Job<'_>,
    start_offsets: &[i64],
    acknowledged: &[OnceLock<Vec<Acknowledged>>],
    recorder: Recorder,
) -> Ending {
    let audit = Audit::new(start_offsets, acknowledged.len());
    let mut verifier = Verifier { member, job, recorder, audit, progress_ns: 0 };
    let (mut ending, mut upkeep_ns, mut all) = (Ending::default(), 0, None);
    let (mut lookout, mut store_ns, mut settled) = (member.lookout(), 0, 0);
    member.set_reading(true);
    let all = loop {
        let polled = member.0.poll(TICK);
        let now_ns = job.timeline.now_ns();
        verifier.recorder.advance(now_ns);
        match polled {
            Some(Ok(message)) => verifier.see(&message, now_ns),
            Some(Err(error)) if errors::is_lasting(code_of(&error)) => {
                ending.refusal = Some(errors::refusal(&format!("read topic `{}`", member.topic()), code_of(&error)));
                job.timeline.stop(Duration::from_secs(1));
            }
            Some(Err(error)) => {
                tracing::debug!("librdkafka: {error}");
                lookout.alert(now_ns);
            }
            None => {}
        }
        if now_ns < upkeep_ns {
            continue;
        }
        upkeep_ns = now_ns + UPKEEP_PERIOD_NS;
        lookout.look(member.0.client(), member.topic(), now_ns, || false);
        if now_ns >= store_ns {
            member.store_positions();
            store_ns = job.timeline.now_ns() + STORE_PERIOD_NS;
        }
        if all.is_none() && acknowledged.iter().all(|list| list.get().is_some()) {
            all = Some(acknowledged.iter().filter_map(OnceLock::get).cloned().collect::<Vec<_>>());
            verifier.progress_ns = now_ns;
        }
        let is_stuck = now_ns >= verifier.progress_ns + job.workload.message_timeout_ms * 1_000_000;
        let is_over = |all: &mut Vec<_>| {
            settled +=
                (settled..start_offsets.len()).take_while(|partition| !verifier.audit.awaits(*partition, all)).count();
            settled == start_offsets.len() || is_stuck || job.timeline.has_given_up(now_ns)
        };
        if let Some(all) = all.take_if(is_over) {
            break all;
        }
    };
    member.store_positions();
    member.set_reading(false);
    let mut is_reachable = !job.timeline.has_given_up(job.timeline.now_ns());
    ending.audit = Some(verifier.audit.close(&all, |partition| {
        let end = is_reachable.then(|| verifier.edge(partition as i32, Offset::End)).flatten();
        is_reachable = end.is_some();
        if end.is_some_and(|end| end <= verifier.audit.next_offset(partition)) { Tail::Read } else { Tail::OutOfReach }
    }));
    ending
}

impl Verifier<'_> {
    fn edge(&self, partition: i32, edge: Offset) -> Option<i64> {
        self.member.edges(&[partition], edge, QUERY_PATIENCE).ok()?.pop()
    }

    fn see(&mut self, message: &BorrowedMessage<'_>, now_ns: u64) {
        let Job { workload, timeline, run } = self.job;
        let (partition, offset) = (message.partition(), message.offset());
        let expected = self.audit.next_offset(partition as usize);
        // Compaction and transactions leave gaps too. Where the cause cannot be learned, nothing is called lost.
        if offset > expected && self.edge(partition, Offset::Beginning).is_none_or(|start| start > expected) {
            self.audit.overtaken(partition as usize);
        }
        self.member.set_position(partition, offset + 1);

        let payload = message.payload().unwrap_or_default();
        let (stamp, is_whole) = match Stamp::read(payload) {
            Reading::Whole(stamp) => (Some(stamp), true),
            Reading::Damaged(stamp) => (Some(stamp), false),
            Reading::Unstamped => (None, false),
        };
        let stamp = stamp.filter(|stamp| stamp.run == run);
        if stamp.is_some() {
            self.progress_ns = now_ns;
        }
        let measured = stamp.and_then(|stamp| Some((stamp, timeline.in_window(stamp.due_wall_ns)?)));
        let sighting = measured.map(|(Stamp { producer, sequence, .. }, _)| Sighting { producer, sequence, is_whole });
        if let (true, Some((_, due_ns))) = (self.audit.see(partition as usize, offset, sighting), measured) {
            self.recorder.time(Kind::EndToEnd, due_ns, || (source_of(message), Some(partition)));
            if workload.mode == Mode::RoundTrip {
                self.recorder.succeed(payload.len() as u64);
            }
        }
    }
}
