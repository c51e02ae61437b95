//! One consumer group's members and rebalances, in Kafka's classic protocol. Time and requests
//! come in as arguments, and answers to joins and syncs go out through an outbox.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;

#[derive(Debug, Clone)]
pub(crate) struct Join {
    pub(crate) member_id: String,
    pub(crate) is_new: bool,
    pub(crate) session_timeout: Duration,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) protocol_type: String,
    /// Assignment strategies and their metadata, best first.
    pub(crate) protocols: Vec<(String, Bytes)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Answer {
    /// Only the leader is told the members.
    Joined {
        generation: i32,
        protocol: String,
        leader: String,
        members: Vec<(String, Bytes)>,
    },
    Assigned(Bytes),
}

pub(super) type Outbox = Vec<(String, Result<Answer, ResponseError>)>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    /// Also the phase of a group without members.
    #[default]
    Stable,
    Joining {
        not_before: Instant,
        deadline: Instant,
    },
    Syncing {
        deadline: Instant,
    },
}

#[derive(Debug)]
struct Member {
    join: Join,
    /// It waits for the answer to a join or a sync, and so sends no heartbeats.
    is_waiting: bool,
    heard_at: Instant,
    assignment: Bytes,
}

impl Member {
    fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.join.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }
}

#[derive(Debug, Default)]
pub(super) struct Membership {
    phase: Phase,
    generation: i32,
    leader: String,
    members: BTreeMap<String, Member>,
    pub(super) outbox: Outbox,
}

impl Membership {
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn join(&mut self, join: Join, initial_delay: Duration, now: Instant) -> Result<(), ResponseError> {
        if !join.is_new && !self.members.contains_key(&join.member_id) {
            return Err(ResponseError::UnknownMemberId);
        }
        let others = || self.members.values().filter(|member| member.join.member_id != join.member_id);
        let is_shared = |(name, _): &(String, Bytes)| others().all(|member| member.metadata(name).is_some());
        if !join.protocols.iter().any(is_shared)
            || others().any(|member| member.join.protocol_type != join.protocol_type)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let delay = if self.is_empty() { initial_delay } else { Duration::ZERO };
        let id = join.member_id.clone();
        self.members.insert(id.clone(), Member { join, is_waiting: false, heard_at: now, assignment: Bytes::new() });
        self.rebalance(delay, now);
        self.members.entry(id).and_modify(|member| member.is_waiting = true);
        self.tick(now);
        Ok(())
    }

    pub(super) fn sync(
        &mut self,
        member_id: &str,
        generation: i32,
        assignments: Vec<(String, Bytes)>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        self.heartbeat(member_id, generation, now)?;
        self.members.entry(member_id.to_owned()).and_modify(|member| member.is_waiting = true);
        if self.phase != Phase::Stable && member_id == self.leader {
            self.phase = Phase::Stable;
            for (id, assignment) in assignments {
                self.members.entry(id).and_modify(|member| member.assignment = assignment);
            }
        }
        if self.phase == Phase::Stable {
            self.answer_waiting(now, |member| Ok(Answer::Assigned(member.assignment.clone())));
        }
        Ok(())
    }

    fn hear(&mut self, member_id: &str, generation: i32, now: Instant) -> Result<(), ResponseError> {
        let member = self.members.get_mut(member_id).ok_or(ResponseError::UnknownMemberId)?;
        if generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        member.heard_at = now;
        Ok(())
    }

    pub(super) fn heartbeat(&mut self, member_id: &str, generation: i32, now: Instant) -> Result<(), ResponseError> {
        self.hear(member_id, generation, now)?;
        if matches!(self.phase, Phase::Joining { .. }) { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    /// A client outside any generation may commit for a group that has no members.
    pub(super) fn may_commit(&mut self, member_id: &str, generation: i32, now: Instant) -> Result<(), ResponseError> {
        if generation < 0 && self.is_empty() {
            return Ok(());
        }
        self.hear(member_id, generation, now)?;
        if matches!(self.phase, Phase::Syncing { .. }) { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    pub(super) fn leave(&mut self, member_id: &str, now: Instant) -> Result<(), ResponseError> {
        self.members.remove(member_id).ok_or(ResponseError::UnknownMemberId)?;
        self.outbox.push((member_id.to_owned(), Err(ResponseError::UnknownMemberId)));
        self.rebalance(Duration::ZERO, now);
        self.tick(now);
        Ok(())
    }

    /// Drops members that are silent or too slow, and ends a round of joins when it can.
    pub(super) fn tick(&mut self, now: Instant) {
        let is_overdue =
            matches!(self.phase, Phase::Joining { deadline, .. } | Phase::Syncing { deadline } if now >= deadline);
        let before = self.members.len();
        self.members.retain(|_, member| {
            member.is_waiting || !is_overdue && now - member.heard_at <= member.join.session_timeout
        });
        if self.members.len() < before {
            self.rebalance(Duration::ZERO, now);
        }
        if matches!(self.phase, Phase::Joining { not_before, .. } if now >= not_before)
            && self.members.values().all(|member| member.is_waiting)
        {
            self.begin_generation(now);
        }
    }

    fn deadline(&self, now: Instant) -> Instant {
        now + self.members.values().map(|member| member.join.rebalance_timeout).max().unwrap_or_default()
    }

    fn rebalance(&mut self, delay: Duration, now: Instant) {
        if !matches!(self.phase, Phase::Joining { .. }) {
            self.answer_waiting(now, |_| Err(ResponseError::RebalanceInProgress));
            self.phase = Phase::Joining { not_before: now + delay, deadline: self.deadline(now + delay) };
        }
    }

    fn begin_generation(&mut self, now: Instant) {
        self.generation = self.generation.wrapping_add(1) & i32::MAX;
        let Some(leader) = self.members.get(&self.leader).or(self.members.values().next()) else {
            self.phase = Phase::Stable;
            return;
        };
        let metadata_for = |protocol: &str| -> Option<Vec<_>> {
            self.members.iter().map(|(id, member)| Some((id.clone(), member.metadata(protocol)?.clone()))).collect()
        };
        let shared = leader.join.protocols.iter().find_map(|(name, _)| Some((name.clone(), metadata_for(name)?)));
        let (protocol, members) = shared.unwrap_or_default();
        let (generation, leader) = (self.generation, leader.join.member_id.clone());
        self.answer_waiting(now, |member| {
            let members = if member.join.member_id == leader { members.clone() } else { Vec::new() };
            Ok(Answer::Joined { generation, protocol: protocol.clone(), leader: leader.clone(), members })
        });
        (self.leader, self.phase) = (leader, Phase::Syncing { deadline: self.deadline(now) });
    }

    fn answer_waiting(&mut self, now: Instant, answer: impl Fn(&Member) -> Result<Answer, ResponseError>) {
        for (id, member) in self.members.iter_mut().filter(|(_, member)| member.is_waiting) {
            (member.is_waiting, member.heard_at) = (false, now);
            self.outbox.push((id.clone(), answer(member)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(group: &mut Membership, id: &str, protocol: &str, now: Instant) -> Result<(), ResponseError> {
        let join = Join {
            member_id: id.to_owned(),
            is_new: true,
            session_timeout: Duration::from_secs(10),
            rebalance_timeout: Duration::from_secs(60),
            protocol_type: "consumer".to_owned(),
            protocols: vec![(protocol.to_owned(), Bytes::from(id.to_owned()))],
        };
        group.join(join, Duration::ZERO, now)
    }

    /// Who was told that they joined, with the generation and how many members they were shown.
    fn joined(group: &mut Membership) -> Vec<(String, i32, usize)> {
        let answers = group.outbox.drain(..).filter_map(|(id, answer)| match answer {
            Ok(Answer::Joined { generation, members, .. }) => Some((id, generation, members.len())),
            _ => None,
        });
        answers.collect()
    }

    fn pair(now: Instant) -> Membership {
        let mut group = Membership::default();
        join(&mut group, "a", "range", now).unwrap();
        assert_eq!(joined(&mut group), [("a".into(), 1, 1)]);
        join(&mut group, "b", "range", now).unwrap();
        assert_eq!(group.heartbeat("a", 1, now), Err(ResponseError::RebalanceInProgress));
        assert_eq!(group.may_commit("a", 1, now), Ok(()));
        join(&mut group, "a", "range", now).unwrap();
        assert_eq!(joined(&mut group), [("a".into(), 2, 2), ("b".into(), 2, 0)]);
        group
    }

    #[test]
    fn each_member_gets_what_the_leader_assigned() {
        let now = Instant::now();
        let mut group = pair(now);
        group.sync("b", 2, Vec::new(), now).unwrap();
        assert_eq!(group.outbox, []);
        group.sync("a", 2, vec![("a".into(), "0".into()), ("b".into(), "1".into())], now).unwrap();
        let assigned = |id: &str, what: &'static str| (id.to_owned(), Ok(Answer::Assigned(what.into())));
        assert_eq!(group.outbox, [assigned("a", "0"), assigned("b", "1")]);
    }

    #[test]
    fn strangers_and_stale_generations_are_refused() {
        let now = Instant::now();
        let mut group = pair(now);
        assert_eq!(group.heartbeat("a", 1, now), Err(ResponseError::IllegalGeneration));
        assert_eq!(group.may_commit("", -1, now), Err(ResponseError::UnknownMemberId));
        assert_eq!(join(&mut group, "c", "sticky", now), Err(ResponseError::InconsistentGroupProtocol));
    }

    #[test]
    fn a_silent_leader_is_dropped_and_the_rest_rebalance() {
        let now = Instant::now();
        let mut group = pair(now);
        group.sync("b", 2, Vec::new(), now).unwrap();
        let later = now + Duration::from_secs(11);
        group.tick(later);
        assert_eq!(group.outbox, [("b".to_owned(), Err(ResponseError::RebalanceInProgress))]);
        join(&mut group, "b", "range", later).unwrap();
        assert_eq!(joined(&mut group), [("b".into(), 3, 1)]);
    }
}
