//! Sets what was acknowledged against what was read back.

use std::ops::Range;

use chronik_results::Integrity;
use parking_lot::Mutex;

use super::ranges::Ranges;

/// What the broker acknowledged to one producer, for one partition.
#[derive(Debug, Clone, Default)]
pub(crate) struct Acknowledged {
    sequences: Ranges,
    /// One past the highest offset that the broker named.
    end_offset: i64,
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
    /// Missing for a known cause other than loss.
    unverified: Ranges,
    damaged: Ranges,
    /// Retention has passed the reader since this stream's last record.
    was_overtaken: bool,
}

#[derive(Debug, Clone, Default)]
struct Partition {
    next_offset: i64,
    streams: Vec<Stream>,
    /// What is known as it is read: copies, reordering and damage.
    found: Integrity,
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
}

impl Audit {
    /// `start_offsets` are where the reader starts in each partition.
    pub(crate) fn new(start_offsets: &[i64], producers: usize) -> Self {
        let partition = |offset: &i64| Partition {
            next_offset: *offset,
            streams: vec![Stream::default(); producers],
            ..Partition::default()
        };
        Self { partitions: start_offsets.iter().map(partition).map(Mutex::new).collect() }
    }

    pub(crate) fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    pub(crate) fn next_offset(&self, partition: usize) -> i64 {
        self.partitions[partition].lock().next_offset
    }

    /// Retention removed records of a partition that had not been read.
    pub(crate) fn overtaken(&self, partition: usize) {
        self.partitions[partition].lock().streams.iter_mut().for_each(|stream| stream.was_overtaken = true);
    }

    /// Notes a record, which is `None` if it is not of this run's window. The first time that a message
    /// arrives whole, gives the sequence that was expected next.
    pub(crate) fn see(&self, partition: usize, offset: i64, sighting: Option<Sighting>) -> Option<u64> {
        let partition = &mut *self.partitions[partition].lock();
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
        if std::mem::take(&mut stream.was_overtaken) {
            stream.unverified.add(expected..sequence);
        }
        let is_first = stream.read.insert(sequence);
        partition.found.reordered += u64::from(is_first && sequence < expected);
        partition.found.duplicated += u64::from(!is_first && !is_reread);
        is_first.then_some(expected)
    }

    /// Whether a partition can still hold an acknowledged message that has not been read.
    /// `acknowledged` is by producer, then by partition.
    pub(crate) fn awaits(&self, partition: usize, acknowledged: &[Vec<Acknowledged>]) -> bool {
        let Partition { next_offset, streams, .. } = &*self.partitions[partition].lock();
        streams.iter().zip(acknowledged).any(|(stream, acknowledged)| {
            let Acknowledged { sequences, end_offset } = &acknowledged[partition];
            // Without acknowledgements there are no offsets to go by.
            (*end_offset <= 0 || next_offset < end_offset) && sequences.without(&stream.read).count() > 0
        })
    }

    /// The findings, and how many acknowledged messages arrived whole.
    pub(crate) fn close(
        &self,
        acknowledged: &[Vec<Acknowledged>],
        mut tail: impl FnMut(usize) -> Tail,
    ) -> (Integrity, u64) {
        let (mut found, mut arrived) = (Integrity::default(), 0);
        for (index, partition) in self.partitions.iter().enumerate() {
            let is_cut_short = self.awaits(index, acknowledged) && tail(index) == Tail::OutOfReach;
            let partition = partition.lock();
            found = found.joined(partition.found, u64::saturating_add);
            for (stream, acknowledged) in partition.streams.iter().zip(acknowledged) {
                let sent = &acknowledged[index].sequences;
                let mut excused = stream.unverified.clone();
                if is_cut_short || stream.was_overtaken {
                    excused.add(stream.read.end()..u64::MAX);
                }
                let unread = sent.without(&stream.read);
                let missing = unread.without(&stream.damaged);
                let lost = missing.without(&excused).count();
                found.acknowledged += sent.count();
                found.lost += lost;
                found.unverified += missing.count() - lost;
                arrived += sent.count() - unread.count();
            }
        }
        (found, arrived)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten messages are acknowledged at offsets 0 to 9. `read` says what the reader met, in order: a
    /// digit is that sequence at the next offset, `x` is sequence 4 damaged, `.` a record of another
    /// run, `r` retention passing the reader, and `<` the client starting over.
    fn audit(read: &str, tail: Tail) -> Integrity {
        let mut acknowledged = Acknowledged::default();
        acknowledged.add(0..10, 9);
        let (audit, mut offset) = (Audit::new(&[0], 1), 0);
        for letter in read.chars() {
            let sequence = letter.to_digit(10).map(u64::from).or((letter == 'x').then_some(4));
            match letter {
                'r' => audit.overtaken(0),
                '<' => offset = 0,
                _ => {
                    let is_whole = letter != 'x';
                    audit.see(0, offset, sequence.map(|sequence| Sighting { producer: 0, sequence, is_whole }));
                    offset += 1;
                }
            }
        }
        audit.close(&[vec![acknowledged]], |_| tail).0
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
            ("01234r", Tail::Read, Integrity { unverified: 5, ..clean }),
            ("013", Tail::OutOfReach, Integrity { unverified: 6, lost: 1, ..clean }),
        ] {
            assert_eq!(audit(read, tail), expected, "{read}");
        }
    }
}
