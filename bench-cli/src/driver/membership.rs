//! Members that join a group, leave it or die while a run goes on.

use std::ops::Range;
use std::time::Instant;

use chronik_results::Rebalance;
use parking_lot::Mutex;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MemberChange {
    Add,
    /// It says goodbye.
    Stop,
    /// Its connections end, and the group hears no more of it.
    Kill,
}

/// A group that the run's consumers have joined.
pub(crate) trait Membership: Sync {
    fn id(&self) -> &str;
    /// The member's own thread carries it out a moment later. The error says why there is no such member.
    fn change(&self, change: MemberChange) -> Result<(), String>;
    /// Whether the members have shared all partitions among them.
    fn is_settled(&self) -> bool;
    /// Each with the seconds from `start` that it took. `None` if the group does not assign partitions.
    fn rebalances(&self, start: Instant) -> Option<Vec<(Rebalance, Range<f64>)>>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Outside,
    Member,
    Dead,
}

/// What one consumer is to be, and what it is.
#[derive(Debug)]
pub(super) struct Presence(Mutex<[Standing; 2]>);

impl Presence {
    pub(super) fn new(is_member: bool) -> Self {
        Self(Mutex::new([if is_member { Standing::Member } else { Standing::Outside }; 2]))
    }

    fn wanted(&self) -> Standing {
        self.0.lock()[0]
    }

    /// `None` while a change is still to be carried out.
    pub(super) fn standing(&self) -> Option<Standing> {
        let [wanted, actual] = *self.0.lock();
        (wanted == actual).then_some(actual)
    }

    /// For the consumer's own thread. Gives its standing afterwards.
    pub(super) fn follow(&self, carry_out: impl FnOnce(Standing)) -> Standing {
        let [wanted, actual] = *self.0.lock();
        if wanted != actual {
            carry_out(wanted);
            self.0.lock()[1] = wanted;
        }
        wanted
    }
}

/// The newest member goes first. The first one stays, so that somebody reads.
pub(super) fn change_one<'a>(
    mut all: impl DoubleEndedIterator<Item = &'a Presence>,
    change: MemberChange,
) -> Result<(), String> {
    all.next();
    let (chosen, standing) = match change {
        MemberChange::Add => (all.find(|one| one.wanted() == Standing::Outside), Standing::Member),
        MemberChange::Stop => (all.rfind(|one| one.wanted() == Standing::Member), Standing::Outside),
        MemberChange::Kill => (all.rfind(|one| one.wanted() == Standing::Member), Standing::Dead),
    };
    chosen.ok_or("the group has no consumer to spare")?.0.lock()[0] = standing;
    Ok(())
}
