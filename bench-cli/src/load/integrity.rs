//! Sets what was acknowledged against what was read back.

use std::ops::Range;

use chronik_results::Integrity;
use parking_lot::Mutex;

use super::outcomes::{Examination, Found, Outcomes, WronglyRead};
use super::placements::Placements;
use super::ranges::Ranges;

/// How many spans of [`Placements`] an audit keeps over all partitions, and at least for each.
const SPANS: usize = 1 << 18;
const LEAST_SPANS: usize = 16;

/// What the broker acknowledged to one producer, for one partition. In a transaction, only what was committed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Acknowledged {
    sequences: Ranges,
    /// One past the highest offset that the broker named.
    end_offset: i64,
    pub(super) outcomes: Outcomes,
}

impl Acknowledged {
    pub(crate) fn add(&mut self, sequences: Range<u64>, last_offset: i64) {
        self.sequences.add(sequences);
        self.end_offset = self.end_offset.max(last_offset.saturating_add(1));
    }
}

/// What was read of one producer's messages in one partition.
#[derive(Debug, Clone, Default)]
struct Stream {
    read: Ranges,
    /// Read, and then cut from the log.
    truncated: Ranges,
    /// Missing for a known cause other than loss.
    unverified: Ranges,
    damaged: Ranges,
    /// In a share group: first read in a later delivery.
    overtaken: Ranges,
    /// The first offset that the reader has found missing since this stream's last record.
    gap_from: Option<i64>,
}

impl Stream {
    /// Those of `sent` that are not in the log, as far as it has been read.
    fn absent(&self, sent: &Ranges) -> Ranges {
        sent.without(&self.read.without(&self.truncated))
    }

    /// A message that was not acknowledged is known to be absent only if a later one was read.
    fn found(&self, lost: &Ranges, excused: &Ranges) -> Found {
        let mut passed = Ranges::default();
        passed.add(0..self.read.end());
        let mut absent = self.absent(&passed).without(&self.damaged).without(excused);
        lost.iter().filter(|range| range.end > self.read.end()).for_each(|range| absent.add(range));
        Found { present: self.read.without(&self.truncated), absent }
    }
}

#[derive(Debug, Clone)]
struct Partition {
    next_offset: i64,
    placements: Placements,
    streams: Vec<Stream>,
    /// What is known as it is read: copies, reordering and damage.
    found: Integrity,
    /// The reader cannot get past a damaged batch.
    is_blocked: bool,
}

impl Partition {
    /// The next offset is missing.
    fn skip(&mut self) {
        for stream in &mut self.streams {
            stream.gap_from.get_or_insert(self.next_offset);
        }
    }

    /// Takes back what was read from `offset` on, if that place now holds another record than it did.
    #[cold]
    fn check_for_truncation(&mut self, offset: i64, sighting: Option<Sighting>) {
        let is_new = |one: Sighting| {
            self.streams.get(usize::from(one.producer)).is_some_and(|stream| !stream.read.contains(one.sequence))
        };
        let message = sighting.map(|one| (one.producer, one.sequence));
        // A damaged record's stamp proves nothing.
        let is_whole = sighting.is_none_or(|one| one.is_whole);
        if is_whole && (sighting.is_some_and(is_new) || self.placements.contradicts(offset, message)) {
            self.placements.cut(offset, |producer, gone| self.streams[usize::from(producer)].truncated.add(gone));
            self.next_offset = offset;
        }
    }
}

/// A record of this run's window, as the reader met it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sighting {
    pub(crate) producer: u16,
    pub(crate) sequence: u64,
    pub(crate) is_whole: bool,
}

/// Why a partition gave the reader nothing more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tail {
    /// The reader saw all that there is: what is missing is lost.
    Read,
    /// Retention, an outage or an interrupt kept the reader from the rest.
    OutOfReach,
}

/// A group's consumers share it. One of them reads a partition at a time, so none waits for a lock.
#[derive(Debug)]
pub(crate) struct Audit {
    partitions: Vec<Mutex<Partition>>,
    /// A share group's records come in any order. These are where it started.
    unordered_from: Option<Vec<i64>>,
}

/// What an audit has found in the end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Closed {
    pub(crate) integrity: Integrity,
    /// Acknowledged messages that arrived whole.
    pub(crate) arrived: u64,
    pub(crate) wrongly_read: WronglyRead,
}

impl Audit {
    /// `start_offsets` are where the reader starts in each partition.
    pub(crate) fn new(start_offsets: &[i64], producers: usize) -> Self {
        let partition = |offset: &i64| Partition {
            next_offset: *offset,
            placements: Placements::new((SPANS / start_offsets.len()).max(LEAST_SPANS)),
            streams: vec![Stream::default(); producers],
            found: Integrity::default(),
            is_blocked: false,
        };
        Self { partitions: start_offsets.iter().map(partition).map(Mutex::new).collect(), unordered_from: None }
    }

    /// For a share group, whose records go to [`Audit::see_unordered`].
    pub(crate) fn unordered(start_offsets: &[i64], producers: usize) -> Self {
        Self { unordered_from: Some(start_offsets.to_vec()), ..Self::new(start_offsets, producers) }
    }

    pub(crate) fn is_unordered(&self) -> bool {
        self.unordered_from.is_some()
    }

    /// True the first time that a message arrives whole. A second copy in the log is one that the broker calls new.
    pub(crate) fn see_unordered(&self, partition: usize, sighting: Sighting, is_redelivered: bool) -> bool {
        let Partition { streams, found, .. } = &mut *self.partitions[partition].lock();
        let stream = streams.get_mut(usize::from(sighting.producer)).filter(|_| sighting.sequence < u64::MAX);
        if !sighting.is_whole {
            found.corrupt += u64::from(!is_redelivered);
            stream.map(|stream| stream.damaged.insert(sighting.sequence));
            return false;
        }
        let Some(stream) = stream else { return false };
        let is_first = stream.read.insert(sighting.sequence);
        // A slow member may come to its first delivery after another has had the second.
        match (is_first, is_redelivered) {
            (true, true) => stream.overtaken.add(sighting.sequence..sighting.sequence + 1),
            (false, false) => found.duplicated += u64::from(!stream.overtaken.remove(sighting.sequence)),
            _ => {}
        }
        is_first
    }

    /// The reader has passed all that is below `offset`, where it was given nothing but markers and aborted records.
    pub(crate) fn pass_to(&self, partition: usize, offset: i64) {
        let partition = &mut *self.partitions[partition].lock();
        if offset > partition.next_offset {
            partition.skip();
            partition.next_offset = offset;
        }
    }

    pub(crate) fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    pub(crate) fn next_offset(&self, partition: usize) -> i64 {
        self.partitions[partition].lock().next_offset
    }

    /// The partition holds a damaged batch, and nothing beyond it can be read.
    pub(crate) fn block(&self, partition: usize) {
        let mut partition = self.partitions[partition].lock();
        partition.found.corrupt += u64::from(!std::mem::replace(&mut partition.is_blocked, true));
    }

    /// Notes a record, which is `None` if it is not of this run's window. The first time that a message
    /// arrives whole, gives the sequence that was expected next.
    ///
    /// `was_removed` tells whether the topic's policy may have removed the records from an offset on. Transactions
    /// leave gaps in the offsets too, so it is asked only where messages are missing as well, and is told their sequences.
    #[inline(always)]
    pub(crate) fn see(
        &self,
        partition: usize,
        offset: i64,
        sighting: Option<Sighting>,
        was_removed: impl FnOnce(i64, Range<u64>) -> bool,
    ) -> Option<u64> {
        let partition = &mut *self.partitions[partition].lock();
        if offset < partition.next_offset {
            partition.check_for_truncation(offset, sighting);
        } else if offset > partition.next_offset {
            partition.skip();
        }
        // A client that starts over reads an offset again, and that is no second copy.
        let is_reread = offset < partition.next_offset;
        partition.next_offset = partition.next_offset.max(offset + 1);
        let Sighting { producer, sequence, is_whole } = sighting?;
        let stream = partition.streams.get_mut(usize::from(producer)).filter(|_| sequence < u64::MAX);
        if !is_whole {
            partition.found.corrupt += u64::from(!is_reread);
            stream.map(|stream| stream.damaged.insert(sequence));
            return None;
        }
        let stream = stream?;
        let expected = stream.read.end();
        if stream
            .gap_from
            .take()
            .filter(|_| sequence > expected)
            .is_some_and(|from| was_removed(from, expected..sequence))
        {
            stream.unverified.add(expected..sequence);
        }
        let is_first = stream.read.insert(sequence);
        if !is_reread {
            // A producer sends again what was cut before it was acknowledged.
            let is_copy = !is_first && !stream.truncated.remove(sequence);
            partition.placements.add(offset, (producer, sequence), is_copy);
            partition.found.duplicated += u64::from(is_copy);
        }
        partition.found.reordered += u64::from(is_first && sequence < expected);
        is_first.then_some(expected)
    }

    /// Whether a partition can still hold an acknowledged message that has not been read.
    /// `acknowledged` is by producer, then by partition.
    pub(crate) fn awaits(&self, partition: usize, acknowledged: &[Vec<Acknowledged>]) -> bool {
        let Partition { next_offset, streams, is_blocked, .. } = &*self.partitions[partition].lock();
        !is_blocked
            && streams.iter().zip(acknowledged).any(|(stream, acknowledged)| {
                let Acknowledged { sequences, end_offset, .. } = &acknowledged[partition];
                // Without acknowledgements there are no offsets to go by.
                (*end_offset <= 0 || next_offset < end_offset || self.is_unordered())
                    && stream.absent(sequences).count() > 0
            })
    }

    pub(crate) fn close(
        &self,
        acknowledged: &[Vec<Acknowledged>],
        mut tail: impl FnMut(usize) -> Tail,
        mut was_removed: impl FnMut(usize, i64) -> bool,
    ) -> Closed {
        let (mut found, mut arrived) = (Integrity::default(), 0);
        let mut examinations: Vec<_> = acknowledged.iter().map(|_| Examination::default()).collect();
        for (index, partition) in self.partitions.iter().enumerate() {
            let is_cut_short = self.awaits(index, acknowledged) && tail(index) == Tail::OutOfReach;
            let partition = partition.lock();
            found = found.joined(partition.found, u64::saturating_add);
            for ((stream, acknowledged), examination) in
                partition.streams.iter().zip(acknowledged).zip(&mut examinations)
            {
                let sent = &acknowledged[index].sequences;
                let mut excused = stream.unverified.clone();
                let gap_from = stream.gap_from.filter(|_| sent.end() > stream.read.end());
                if is_cut_short || partition.is_blocked || gap_from.is_some_and(|offset| was_removed(index, offset)) {
                    excused.add(stream.read.end()..u64::MAX);
                }
                if is_cut_short {
                    // It may have been stored again, further on.
                    excused.add(stream.truncated.start()..u64::MAX);
                }
                let missing = stream.absent(sent).without(&stream.damaged);
                if let Some(starts) = &self.unordered_from
                    && missing.count() > 0
                    && (is_cut_short || was_removed(index, starts[index]))
                {
                    excused.add(0..u64::MAX);
                }
                let lost = missing.without(&excused);
                examination.add(&acknowledged[index].outcomes, || stream.found(&lost, &excused));
                let lost = lost.count();
                found.acknowledged += sent.count();
                found.lost += lost;
                found.unverified += missing.count() - lost;
                arrived += sent.count() - sent.without(&stream.read).count();
            }
        }
        let each = examinations.iter().map(Examination::close);
        Closed {
            integrity: found,
            arrived,
            wrongly_read: each.fold(WronglyRead::default(), |a, b| a.joined(b, u64::saturating_add)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten messages are acknowledged at offsets 0 to 9. `read` says what the reader met, in order: a
    /// digit is that sequence at the next offset, `x` is sequence 4 damaged, `.` a record of another
    /// run, `r` an offset that the topic's policy removed, `_` one that is missing for another cause,
    /// `<` the client starting over, `t` the log losing its last two records, and `!` a batch that blocks the reader.
    fn audit(read: &str, tail: Tail) -> Integrity {
        let mut acknowledged = Acknowledged::default();
        acknowledged.add(0..10, 9);
        let (audit, mut offset) = (Audit::new(&[0], 1), 0);
        let was_removed = |offset: i64| read.as_bytes()[offset as usize] == b'r';
        for letter in read.chars() {
            let sequence = letter.to_digit(10).map(u64::from).or((letter == 'x').then_some(4));
            match letter {
                'r' | '_' => offset += 1,
                '<' => offset = 0,
                't' => offset -= 2,
                '!' => audit.block(0),
                _ => {
                    let is_whole = letter != 'x';
                    let sighting = sequence.map(|sequence| Sighting { producer: 0, sequence, is_whole });
                    audit.see(0, offset, sighting, |from, _| was_removed(from));
                    offset += 1;
                }
            }
        }
        audit.close(&[vec![acknowledged]], |_| tail, |_, offset| was_removed(offset)).integrity
    }

    #[test]
    fn each_kind_of_damage_is_found_and_nothing_else() {
        let clean = Integrity { acknowledged: 10, ..Integrity::default() };
        for (read, tail, expected) in [
            ("01234.56789", Tail::Read, clean),
            ("0123<0123456789", Tail::Read, clean),
            ("01256789", Tail::Read, Integrity { lost: 2, ..clean }),
            ("0123456", Tail::Read, Integrity { lost: 3, ..clean }),
            ("0123456...", Tail::OutOfReach, Integrity { lost: 3, ..clean }),
            ("012334456789", Tail::Read, Integrity { duplicated: 2, ..clean }),
            ("0132456789", Tail::Read, Integrity { reordered: 1, ..clean }),
            ("0123x56789", Tail::Read, Integrity { corrupt: 1, ..clean }),
            ("01r679", Tail::Read, Integrity { unverified: 4, lost: 1, ..clean }),
            ("01234r.", Tail::Read, Integrity { unverified: 5, ..clean }),
            ("01_23_456789", Tail::Read, clean),
            ("01_679", Tail::Read, Integrity { lost: 5, ..clean }),
            ("0r1679", Tail::Read, Integrity { lost: 5, ..clean }),
            ("012!", Tail::Read, Integrity { corrupt: 1, unverified: 7, ..clean }),
            ("01234567..t8", Tail::OutOfReach, Integrity { unverified: 1, ..clean }),
            ("012345tt6789", Tail::Read, Integrity { lost: 4, ..clean }),
            ("012345t456789", Tail::Read, clean),
            ("012345tt456789", Tail::Read, Integrity { lost: 2, ..clean }),
            ("012345t.456789", Tail::Read, clean),
            ("01234534t6789", Tail::Read, Integrity { duplicated: 2, ..clean }),
            ("0123456789t.", Tail::Read, Integrity { lost: 2, ..clean }),
            ("0123456789t.", Tail::OutOfReach, Integrity { unverified: 2, ..clean }),
            ("01233<012334567.89", Tail::Read, Integrity { duplicated: 1, ..clean }),
            ("012345<0rrr456789", Tail::Read, clean),
            ("013", Tail::OutOfReach, Integrity { unverified: 6, lost: 1, ..clean }),
        ] {
            assert_eq!(audit(read, tail), expected, "{read}");
        }
    }
}
