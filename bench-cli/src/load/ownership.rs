//! When each partition of a group stopped being read and when it went on, and the rebalances that this makes.
//! Times come in as arguments.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use chronik_results::Rebalance;

/// No further rebalance is begun beyond this.
const MOST_REBALANCES: usize = 1000;

#[derive(Debug, Clone, Copy, Default)]
enum Holder {
    #[default]
    Nobody,
    /// Since the rebalance of this number, and from that member.
    Lost {
        rebalance: usize,
        at: Instant,
        member: usize,
    },
    /// It has been given to a member, which has read nothing of it yet.
    Resuming {
        rebalance: usize,
        lost_at: Instant,
        given_at: Instant,
        member: usize,
    },
    Member(usize),
}

impl Holder {
    fn member(self) -> Option<usize> {
        if let Self::Resuming { member, .. } | Self::Member(member) = self { Some(member) } else { None }
    }
}

#[derive(Debug)]
struct Episode {
    began: Instant,
    /// When the last of its partitions went on.
    ended: Instant,
    longest_pause: Duration,
    paused: BTreeSet<usize>,
    moved: BTreeSet<usize>,
    /// Its partitions that no member has been given yet.
    unowned: usize,
}

#[derive(Debug)]
pub(crate) struct Ownership {
    partitions: Vec<Holder>,
    episodes: Vec<Episode>,
    /// Members of one rebalance may give up their partitions this far apart.
    spread: Duration,
    /// A member gives up only what is to move, and not all that it has.
    is_incremental: bool,
    /// The run has changed the group since the last rebalance began.
    has_new_cause: bool,
}

impl Ownership {
    pub(crate) fn new(partitions: usize, spread: Duration, is_incremental: bool) -> Self {
        Self {
            partitions: vec![Holder::Nobody; partitions],
            episodes: Vec::new(),
            spread,
            is_incremental,
            has_new_cause: false,
        }
    }

    /// Forgets how the group came together, which is no part of the run.
    pub(crate) fn forget_rebalances(&mut self) {
        self.episodes.clear();
        for holder in &mut self.partitions {
            *holder = holder.member().map_or(Holder::Nobody, Holder::Member);
        }
    }

    /// The run adds a member, or takes one away.
    pub(crate) fn expect_rebalance(&mut self) {
        self.has_new_cause = true;
    }

    /// A member stops reading partitions: it gives them up, leaves or dies.
    pub(crate) fn lose(&mut self, member: usize, partitions: &[i32], now: Instant) {
        for partition in partitions.iter().map(|partition| *partition as usize) {
            // One whose session had ended learns of that only after another has taken over.
            if self.partitions[partition].member() != Some(member) {
                continue;
            }
            let goes_on = self.episodes.last().is_some_and(|last| {
                !self.has_new_cause
                    && !last.paused.contains(&partition)
                    && (last.unowned > 0 || now - last.ended <= self.spread)
            });
            if !goes_on && self.episodes.len() < MOST_REBALANCES {
                let (paused, moved) = Default::default();
                self.episodes.push(Episode {
                    began: now,
                    ended: now,
                    longest_pause: Duration::ZERO,
                    paused,
                    moved,
                    unowned: 0,
                });
            }
            let rebalance = self.episodes.len() - 1;
            self.episodes[rebalance].paused.insert(partition);
            self.episodes[rebalance].unowned += 1;
            self.partitions[partition] = Holder::Lost { rebalance, at: now, member };
            self.has_new_cause = false;
        }
    }

    pub(crate) fn gain(&mut self, member: usize, partitions: &[i32], now: Instant) {
        for partition in partitions.iter().map(|partition| *partition as usize) {
            if let Some(earlier) = self.partitions[partition].member() {
                self.lose(earlier, &[partition as i32], now);
            }
            let Holder::Lost { rebalance, at, member: earlier } = self.partitions[partition] else {
                self.partitions[partition] = Holder::Member(member);
                continue;
            };
            // If another rebalance has begun meanwhile, an outsider had it: it has moved in both.
            let latest = self.episodes.len() - 1;
            if member != earlier || self.is_incremental || rebalance != latest {
                self.episodes[rebalance].moved.insert(partition);
                self.episodes[latest].moved.insert(partition);
            }
            self.episodes[rebalance].unowned -= 1;
            self.episodes[rebalance].extend(at, now);
            self.partitions[partition] = Holder::Resuming { rebalance, lost_at: at, given_at: now, member };
        }
    }

    /// A member has read its first record of a partition that it was given. If that record was there by then, the
    /// pause has lasted until now. If not, nothing was kept waiting.
    pub(crate) fn resume(&mut self, partition: i32, record_age: Duration, now: Instant) {
        if let Holder::Resuming { rebalance, lost_at, given_at, member } = self.partitions[partition as usize] {
            if record_age >= now - given_at {
                self.episodes[rebalance].extend(lost_at, now);
            }
            self.partitions[partition as usize] = Holder::Member(member);
        }
    }

    /// Those that began from `start` on, each with the seconds from `start` in which it kept a partition waiting.
    /// What no member has at `now` has paused until then.
    pub(crate) fn rebalances(&self, start: Instant, now: Instant) -> Vec<(Rebalance, Range<f64>)> {
        let mut episodes: Vec<_> =
            self.episodes.iter().map(|one| (one, one.moved.len(), one.longest_pause, one.ended)).collect();
        for holder in &self.partitions {
            if let Holder::Lost { rebalance, at, .. } = *holder {
                let (_, moved, longest_pause, ended) = &mut episodes[rebalance];
                (*moved, *longest_pause, *ended) = (*moved + 1, (*longest_pause).max(now - at), now);
            }
        }
        let seconds = |time: Instant| (time - start).as_secs_f64();
        let described =
            episodes.into_iter().filter(|(one, ..)| one.began >= start).map(|(one, moved, longest_pause, ended)| {
                let mut rebalance = Rebalance::default();
                rebalance.at_s = seconds(one.began);
                (rebalance.partitions_moved, rebalance.partitions_paused) = (moved as u64, one.paused.len() as u64);
                rebalance.longest_pause_ms = longest_pause.as_secs_f64() * 1e3;
                (rebalance, seconds(one.began)..seconds(ended))
            });
        described.collect()
    }
}

impl Episode {
    fn extend(&mut self, lost_at: Instant, now: Instant) {
        (self.ended, self.longest_pause) = (self.ended.max(now), self.longest_pause.max(now - lost_at));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    enum Step {
        Lose(usize, &'static [i32]),
        Gain(usize, &'static [i32]),
        /// A partition, and the record's age in milliseconds.
        Read(i32, u64),
        Change,
    }
    use Step::*;

    /// Each rebalance's time, partitions moved and paused, and longest pause. Times are milliseconds, and end at 9,000.
    fn rebalances(is_incremental: bool, steps: &[(u64, Step)]) -> Vec<[u64; 4]> {
        let (start, mut ownership) = (Instant::now(), Ownership::new(4, Duration::from_secs(1), is_incremental));
        let at = |ms| start + Duration::from_millis(ms);
        ownership.gain(0, &[0, 1, 2, 3], start);
        for (ms, step) in steps {
            match *step {
                Lose(member, partitions) => ownership.lose(member, partitions, at(*ms)),
                Gain(member, partitions) => ownership.gain(member, partitions, at(*ms)),
                Read(partition, age_ms) => ownership.resume(partition, Duration::from_millis(age_ms), at(*ms)),
                Change => ownership.expect_rebalance(),
            }
        }
        let figures = |one: Rebalance| {
            [
                (one.at_s * 1e3).round() as u64,
                one.partitions_moved,
                one.partitions_paused,
                one.longest_pause_ms.round() as u64,
            ]
        };
        ownership.rebalances(start, at(9000)).into_iter().map(|(one, _)| figures(one)).collect()
    }

    #[test]
    fn an_eager_pause_lasts_until_a_waiting_record_is_read() {
        let steps = [
            (100, Lose(0, &[0, 1, 2, 3])),
            (300, Gain(0, &[0, 1])),
            (300, Gain(1, &[2, 3])),
            (350, Read(2, 200)),
            (5000, Read(3, 2)),
        ];
        assert_eq!(rebalances(false, &steps), [[100, 2, 4, 250]]);
    }

    #[test]
    fn handovers_that_follow_each_other_are_one_rebalance_unless_the_run_caused_another() {
        let steps = |between| {
            [(100, Lose(0, &[0])), (400, Gain(2, &[0])), (500, between), (600, Lose(0, &[3])), (700, Gain(2, &[3]))]
        };
        assert_eq!(rebalances(true, &steps(Read(0, 0))), [[100, 2, 2, 300]]);
        assert_eq!(rebalances(true, &steps(Change)), [[100, 1, 1, 300], [600, 1, 1, 100]]);
    }

    #[test]
    fn what_an_outsider_takes_has_moved_and_is_paused_until_it_is_back() {
        let joins = || [(100, Lose(0, &[0, 1, 2, 3])), (200, Gain(0, &[0, 1]))];
        assert_eq!(rebalances(false, &joins()), [[100, 2, 4, 8900]]);
        let leaves = [(4000, Lose(0, &[0, 1])), (4050, Gain(0, &[0, 1, 2, 3]))];
        assert_eq!(
            rebalances(false, &Vec::from_iter(joins().into_iter().chain(leaves))),
            [[100, 2, 4, 3950], [4000, 2, 2, 50]]
        );
    }
}
