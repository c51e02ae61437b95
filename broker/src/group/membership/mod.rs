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
    /// A static member has the same one after a restart, and then keeps its partitions.
    pub(crate) instance_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) client_host: String,
    pub(crate) session_timeout: Duration,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) protocol_type: String,
    /// Assignment strategies and their metadata, best first.
    pub(crate) protocols: Vec<(String, Bytes)>,
}

impl Join {
    /// About what a member takes in memory.
    pub(crate) fn size_bytes(&self) -> usize {
        const FIXED_BYTES: usize = 1024;
        let offers = self.protocols.iter().map(|(name, metadata)| name.len() + metadata.len());
        let names = self.client_id.len() + self.protocol_type.len() + self.instance_id.as_ref().map_or(0, String::len);
        FIXED_BYTES + names + offers.sum::<usize>()
    }
}

/// Who a request says that it is from.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MemberIdentity<'a> {
    pub(crate) member_id: &'a str,
    pub(crate) instance_id: Option<&'a str>,
    pub(crate) generation: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum GroupState {
    Empty,
    Stable,
    PreparingRebalance,
    CompletingRebalance,
}

impl GroupState {
    /// As Kafka's responses and filters spell it.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Stable => "Stable",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct GroupDescription {
    pub(crate) state: GroupState,
    pub(crate) protocol_type: String,
    pub(crate) protocol: String,
    /// Each with its metadata and its assignment.
    pub(crate) members: Vec<(Join, Bytes, Bytes)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum GroupResponse {
    /// Only the leader is told the members: each one's id, instance and metadata.
    Joined {
        generation: i32,
        protocol: String,
        leader: String,
        members: Vec<(String, Option<String>, Bytes)>,
    },
    Assigned(Bytes),
}

pub(super) type Outbox = Vec<(String, Result<GroupResponse, ResponseError>)>;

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
    pub(super) protocol_type: String,
    protocol: String,
    leader: String,
    members: BTreeMap<String, Member>,
    pub(super) outbox: Outbox,
}

impl Membership {
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn join(&mut self, join: Join, initial_delay: Duration, now: Instant) -> Result<(), ResponseError> {
        let earlier_id = match join.is_new {
            true => self.holder_of(join.instance_id.as_deref()),
            false => Some(self.identify(&join.member_id, join.instance_id.as_deref())?),
        };
        let others = || self.members.values().filter(|member| Some(&member.join.member_id) != earlier_id.as_ref());
        let is_shared = |(name, _): &(String, Bytes)| others().all(|member| member.metadata(name).is_some());
        if !join.protocols.iter().any(is_shared)
            || others().any(|member| member.join.protocol_type != join.protocol_type)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let delay = if self.is_empty() { initial_delay } else { Duration::ZERO };
        let (id, is_restart) = (join.member_id.clone(), join.is_new && earlier_id.is_some());
        self.protocol_type.clone_from(&join.protocol_type);
        let earlier = earlier_id.and_then(|id| self.members.remove(&id));
        let mut member = Member { join, is_waiting: false, heard_at: now, assignment: Bytes::new() };
        if let Some(earlier) = earlier.filter(|_| is_restart) {
            self.outbox.push((earlier.join.member_id.clone(), Err(ResponseError::FencedInstanceId)));
            if self.phase == Phase::Stable && member.metadata(&self.protocol).is_some() {
                // It is told the leader's old id, so that it assigns nothing even if that was its own.
                let (generation, protocol, leader) = (self.generation, self.protocol.clone(), self.leader.clone());
                self.outbox.push((
                    id.clone(),
                    Ok(GroupResponse::Joined { generation, protocol, leader, members: Vec::new() }),
                ));
                member.assignment = earlier.assignment;
                self.members.insert(id, member);
                return Ok(());
            }
        }
        self.members.insert(id.clone(), member);
        self.rebalance(delay, now);
        self.members.entry(id).and_modify(|member| member.is_waiting = true);
        self.tick(now);
        Ok(())
    }

    pub(super) fn sync(
        &mut self,
        who: MemberIdentity<'_>,
        assignments: Vec<(String, Bytes)>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        self.heartbeat(who, now)?;
        let member_id = who.member_id;
        self.members.entry(member_id.to_owned()).and_modify(|member| member.is_waiting = true);
        if self.phase != Phase::Stable && member_id == self.leader {
            self.phase = Phase::Stable;
            for (id, assignment) in assignments {
                self.members.entry(id).and_modify(|member| member.assignment = assignment);
            }
        }
        if self.phase == Phase::Stable {
            self.answer_waiting(now, |member| Ok(GroupResponse::Assigned(member.assignment.clone())));
        }
        Ok(())
    }

    fn holder_of(&self, instance_id: Option<&str>) -> Option<String> {
        let mut holders = self.members.iter().filter(|(_, member)| member.join.instance_id.as_deref() == instance_id);
        instance_id.and_then(|_| holders.next()).map(|(id, _)| id.clone())
    }

    fn identify(&self, member_id: &str, instance_id: Option<&str>) -> Result<String, ResponseError> {
        match self.holder_of(instance_id) {
            Some(holder) if holder != member_id => Err(ResponseError::FencedInstanceId),
            _ if self.members.contains_key(member_id) => Ok(member_id.to_owned()),
            _ => Err(ResponseError::UnknownMemberId),
        }
    }

    fn hear(&mut self, who: MemberIdentity<'_>, now: Instant) -> Result<(), ResponseError> {
        let id = self.identify(who.member_id, who.instance_id)?;
        if who.generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        self.members.entry(id).and_modify(|member| member.heard_at = now);
        Ok(())
    }

    pub(super) fn heartbeat(&mut self, who: MemberIdentity<'_>, now: Instant) -> Result<(), ResponseError> {
        self.hear(who, now)?;
        if matches!(self.phase, Phase::Joining { .. }) { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    pub(super) fn may_commit(
        &mut self,
        who: MemberIdentity<'_>,
        is_transactional: bool,
        now: Instant,
    ) -> Result<(), ResponseError> {
        self.hear(who, now)?;
        if matches!(self.phase, Phase::Syncing { .. }) && !is_transactional {
            Err(ResponseError::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.members.values().map(|member| member.join.size_bytes() + member.assignment.len()).sum()
    }

    pub(super) fn state(&self) -> GroupState {
        match self.phase {
            _ if self.is_empty() => GroupState::Empty,
            Phase::Stable => GroupState::Stable,
            Phase::Joining { .. } => GroupState::PreparingRebalance,
            Phase::Syncing { .. } => GroupState::CompletingRebalance,
        }
    }

    pub(super) fn describe(&self) -> GroupDescription {
        let state = self.state();
        let protocol = if state == GroupState::Stable { self.protocol.clone() } else { String::new() };
        let member = |member: &Member| match member.metadata(&protocol) {
            Some(metadata) => (member.join.clone(), metadata.clone(), member.assignment.clone()),
            None => (member.join.clone(), Bytes::new(), Bytes::new()),
        };
        let members = self.members.values().map(member).collect();
        GroupDescription { state, protocol_type: self.protocol_type.clone(), protocol, members }
    }

    /// An operator may name a static member by its instance alone.
    pub(super) fn leave(&mut self, who: MemberIdentity<'_>, now: Instant) -> Result<(), ResponseError> {
        let named = self.holder_of(who.instance_id).filter(|_| who.member_id.is_empty());
        let id = named.map_or_else(|| self.identify(who.member_id, who.instance_id), Ok)?;
        self.members.remove(&id);
        self.outbox.push((id, Err(ResponseError::UnknownMemberId)));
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
            self.members
                .iter()
                .map(|(id, member)| {
                    Some((id.clone(), member.join.instance_id.clone(), member.metadata(protocol)?.clone()))
                })
                .collect()
        };
        let shared = leader.join.protocols.iter().find_map(|(name, _)| Some((name.clone(), metadata_for(name)?)));
        let (protocol, members) = shared.unwrap_or_default();
        let (generation, leader) = (self.generation, leader.join.member_id.clone());
        self.answer_waiting(now, |member| {
            let members = if member.join.member_id == leader { members.clone() } else { Vec::new() };
            Ok(GroupResponse::Joined { generation, protocol: protocol.clone(), leader: leader.clone(), members })
        });
        (self.leader, self.protocol, self.phase) = (leader, protocol, Phase::Syncing { deadline: self.deadline(now) });
    }

    fn answer_waiting(&mut self, now: Instant, answer: impl Fn(&Member) -> Result<GroupResponse, ResponseError>) {
        for (id, member) in self.members.iter_mut().filter(|(_, member)| member.is_waiting) {
            (member.is_waiting, member.heard_at) = (false, now);
            self.outbox.push((id.clone(), answer(member)));
        }
    }
}

#[cfg(test)]
mod tests;
