//! Where a consumer is in one partition, and whether that place still exists. No I/O.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Fetching,
    /// There is a new leader, whose log may end before the cursor (KIP-320).
    Unconfirmed,
    OutOfRange,
    /// The next batch cannot be read.
    Blocked,
}

#[derive(Debug)]
pub(super) struct Cursor {
    pub(super) partition: u32,
    /// Where the next fetch starts. It runs ahead of what has been read.
    pub(super) offset: i64,
    pub(super) state: State,
    /// The link and the offset of the fetch whose answer counts.
    pub(super) asked: Option<(usize, i64)>,
    pub(super) rest_until_ns: u64,
    pub(super) is_at_end: bool,
    /// Of the last batch that was fetched, and of the partition's leader. Negative if unknown.
    pub(super) last_epoch: i32,
    pub(super) leader_epoch: i32,
    /// The link to the replica that the leader has named for our rack, and until when that holds.
    pub(super) replica: Option<(usize, u64)>,
}

impl Cursor {
    pub(super) fn new(partition: u32) -> Self {
        Self {
            partition,
            offset: 0,
            state: State::Fetching,
            asked: None,
            rest_until_ns: 0,
            is_at_end: false,
            last_epoch: -1,
            leader_epoch: -1,
            replica: None,
        }
    }

    /// An answer to a fetch that is out no longer counts.
    pub(super) fn restart_at(&mut self, offset: i64) {
        if offset != self.offset {
            (self.offset, self.last_epoch, self.state) = (offset, -1, State::Fetching);
        } else if self.state == State::Blocked {
            self.state = State::Unconfirmed;
        }
        (self.asked, self.rest_until_ns, self.is_at_end) = (None, 0, false);
    }

    pub(super) fn follow_leader(&mut self, epoch: i32) {
        if std::mem::replace(&mut self.leader_epoch, epoch) == epoch {
            return;
        }
        (self.asked, self.replica) = (None, None);
        if self.state == State::Fetching && (0..epoch).contains(&self.last_epoch) {
            self.state = State::Unconfirmed;
        }
    }

    /// `epoch_end` is where the leader's log leaves the epoch of the last batch, if it tells that. A cursor that
    /// is out of range for another cause than a truncation stays so.
    pub(super) fn confirm(&mut self, epoch_end: Option<i64>) {
        match epoch_end.filter(|end| *end < self.offset) {
            Some(end) => (self.offset, self.state, self.is_at_end) = (end, State::Fetching, false),
            None if self.state == State::Unconfirmed => self.state = State::Fetching,
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_50_in_epoch_3() -> Cursor {
        Cursor { offset: 50, last_epoch: 3, leader_epoch: 3, ..Cursor::new(0) }
    }

    #[test]
    fn a_new_leader_is_asked_where_the_logs_diverge() {
        for (epoch_end, offset) in [(Some(40), 40), (Some(50), 50), (Some(90), 50), (None, 50)] {
            let mut cursor = at_50_in_epoch_3();
            cursor.follow_leader(3);
            assert_eq!(cursor.state, State::Fetching);
            cursor.follow_leader(4);
            assert_eq!(cursor.state, State::Unconfirmed);
            cursor.confirm(epoch_end);
            assert_eq!((cursor.state, cursor.offset), (State::Fetching, offset));
        }
    }

    #[test]
    fn only_a_truncation_brings_a_cursor_back_into_range() {
        for (epoch_end, state) in
            [(Some(40), State::Fetching), (Some(90), State::OutOfRange), (None, State::OutOfRange)]
        {
            let mut cursor = Cursor { state: State::OutOfRange, ..at_50_in_epoch_3() };
            cursor.confirm(epoch_end);
            assert_eq!(cursor.state, state);
        }
    }
}
