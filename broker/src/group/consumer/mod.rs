//! One consumer group's members in the protocol of KIP-848. The coordinator picks a target for each member, and each
//! heartbeat brings its member a step closer. A partition goes to its next owner only after the last has given it up.
//! Time and requests come in as arguments.

mod assignor;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

pub(crate) use assignor::{Assignor, Partitions, Topics};
use kafka_protocol::ResponseError;
use regex_lite::Regex;

use crate::ids::{PartitionId, Version};

pub(crate) const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member leaves with this, and its partitions wait for it until its session ends.
pub(crate) const AWAY_EPOCH: i32 = -2;

/// What a heartbeat says. `None` is as it was.
#[derive(Debug, Clone, Default)]
pub(crate) struct Heartbeat {
    pub(crate) member_id: String,
    pub(crate) epoch: i32,
    pub(crate) client: Client,
    pub(crate) rebalance_timeout: Option<Duration>,
    pub(crate) topic_names: Option<BTreeSet<String>>,
    pub(crate) pattern: Option<Option<Pattern>>,
    pub(crate) assignor: Option<Assignor>,
    pub(crate) owned: Option<Partitions>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Client {
    pub(crate) instance_id: Option<String>,
    pub(crate) rack: Option<String>,
    pub(crate) id: String,
    pub(crate) host: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    /// As the member gave it.
    pub(crate) text: String,
    pub(crate) whole_name: Regex,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Subscription {
    pub(crate) names: BTreeSet<String>,
    pub(crate) pattern: Option<Pattern>,
}

impl Subscription {
    fn size_bytes(&self) -> usize {
        size_bytes(Some(&self.names), self.pattern.as_ref())
    }
}

fn size_bytes(names: Option<&BTreeSet<String>>, pattern: Option<&Pattern>) -> usize {
    const NAME_BYTES: usize = 100;
    let names = names.into_iter().flatten().map(|name| NAME_BYTES + name.len());
    names.sum::<usize>() + pattern.map_or(0, |_| Pattern::MAX_BYTES)
}

impl Pattern {
    /// Once compiled.
    pub(crate) const MAX_BYTES: usize = 32 << 10;
}

impl Client {
    fn size_bytes(&self) -> usize {
        const FIXED_BYTES: usize = 1024;
        FIXED_BYTES + self.id.len() + self.instance_id.iter().chain(&self.rack).map(String::len).sum::<usize>()
    }
}

impl Heartbeat {
    /// About what it adds to the coordinator's memory.
    pub(super) fn size_bytes(&self) -> usize {
        let client = if self.epoch == JOIN_EPOCH { self.member_id.len() + self.client.size_bytes() } else { 0 };
        client + size_bytes(self.topic_names.as_ref(), self.pattern.as_ref().and_then(Option::as_ref))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct HeartbeatAnswer {
    pub(crate) epoch: i32,
    /// `None` if it is as the member was last told.
    pub(crate) assignment: Option<Partitions>,
}

#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub(crate) client: Client,
    pub(crate) epoch: i32,
    /// It may not have heard of its present one.
    previous_epoch: i32,
    pub(crate) subscription: Subscription,
    /// What the subscription meant in the metadata of that version.
    pub(crate) topics: Topics,
    resolved_at: Option<Version>,
    assignor: Option<Assignor>,
    pub(crate) target: Partitions,
    /// With the epoch in which it was given each.
    pub(crate) assigned: BTreeMap<PartitionId, i32>,
    /// What it has been told to give up, and by when.
    revoking: Option<(BTreeMap<PartitionId, i32>, Instant)>,
    rebalance_timeout: Duration,
    heard_at: Instant,
}

impl Member {
    fn new(now: Instant) -> Self {
        Self {
            client: Client::default(),
            epoch: JOIN_EPOCH,
            previous_epoch: JOIN_EPOCH,
            subscription: Subscription::default(),
            topics: Topics::new(),
            resolved_at: None,
            assignor: None,
            target: Partitions::new(),
            assigned: BTreeMap::new(),
            revoking: None,
            rebalance_timeout: Duration::ZERO,
            heard_at: now,
        }
    }

    fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.iter().flat_map(|(partitions, _)| partitions.keys()))
    }

    pub(crate) fn size_bytes(&self) -> usize {
        const PARTITION_BYTES: usize = 64;
        let partitions = self.topics.len() + self.target.len() + self.assigned.len();
        self.client.size_bytes() + self.subscription.size_bytes() + PARTITION_BYTES * partitions
    }

    fn check_epoch(&self, heartbeat: &Heartbeat) -> Result<(), ResponseError> {
        let owns_no_more = |owned: &Partitions| owned.iter().all(|id| self.assigned.contains_key(id));
        let has_missed_answer =
            heartbeat.epoch == self.previous_epoch && heartbeat.owned.as_ref().is_some_and(owns_no_more);
        let is_current = heartbeat.epoch == self.epoch || (has_missed_answer && self.epoch != AWAY_EPOCH);
        if is_current { Ok(()) } else { Err(ResponseError::FencedMemberEpoch) }
    }

    /// True if the group's targets have to be picked again.
    fn update(
        &mut self,
        heartbeat: Heartbeat,
        version: Version,
        resolve: impl FnOnce(&Subscription) -> Topics,
    ) -> bool {
        if heartbeat.topic_names.is_some() || heartbeat.pattern.is_some() {
            self.resolved_at = None;
        }
        self.rebalance_timeout = heartbeat.rebalance_timeout.unwrap_or(self.rebalance_timeout);
        if let Some(names) = heartbeat.topic_names {
            self.subscription.names = names;
        }
        if let Some(pattern) = heartbeat.pattern {
            self.subscription.pattern = pattern;
        }
        let mut has_changed =
            heartbeat.assignor.is_some_and(|assignor| self.assignor.replace(assignor) != Some(assignor));
        if self.resolved_at.replace(version) != Some(version) {
            let topics = resolve(&self.subscription);
            has_changed |= topics != self.topics;
            self.topics = topics;
        }
        has_changed
    }

    /// Gives up partitions first, and only then moves to the group's epoch. True if its assignment has changed.
    fn reconcile(
        &mut self,
        group_epoch: i32,
        owned: Option<&Partitions>,
        held: &mut HashSet<PartitionId>,
        now: Instant,
    ) -> bool {
        let is_given_up = |(revoked, _): &mut (BTreeMap<_, _>, _)| {
            owned.is_some_and(|owned| !revoked.keys().any(|id| owned.contains(id)))
        };
        for id in self.revoking.take_if(is_given_up).iter().flat_map(|(revoked, _)| revoked.keys()) {
            held.remove(id);
        }
        if self.revoking.is_some() || (self.epoch == group_epoch && self.assigned.len() == self.target.len()) {
            return false;
        }
        let revoked: BTreeMap<_, _> = self.assigned.extract_if(.., |id, _| !self.target.contains(id)).collect();
        if !revoked.is_empty() {
            self.revoking = Some((revoked, now + self.rebalance_timeout));
            // A member that holds none of them, as after a restart, will not say so again.
            self.reconcile(group_epoch, owned, held, now);
            return true;
        }
        if self.epoch != group_epoch {
            self.previous_epoch = std::mem::replace(&mut self.epoch, group_epoch);
        }
        let before = self.assigned.len();
        self.assigned.extend(self.target.iter().filter(|id| held.insert(**id)).map(|id| (*id, group_epoch)));
        self.assigned.len() > before
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct ConsumerMembership {
    pub(crate) epoch: i32,
    pub(crate) members: BTreeMap<String, Member>,
    /// The partitions that some member has or is giving up.
    held: HashSet<PartitionId>,
}

impl ConsumerMembership {
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// `resolve` says which topics a subscription means in the metadata of `version`.
    pub(super) fn heartbeat(
        &mut self,
        mut heartbeat: Heartbeat,
        (version, resolve): (Version, impl FnOnce(&Subscription) -> Topics),
        now: Instant,
    ) -> Result<HeartbeatAnswer, ResponseError> {
        let (id, epoch) = (heartbeat.member_id.clone(), heartbeat.epoch);
        let is_new = if epoch == JOIN_EPOCH {
            self.admit(&heartbeat, now)?
        } else {
            self.identify(&heartbeat).map(|()| false)?
        };
        if epoch == LEAVE_EPOCH {
            self.remove(|member_id, _| member_id == id);
            return Ok(HeartbeatAnswer { epoch, assignment: None });
        }
        let member = self.members.get_mut(&id).ok_or(ResponseError::UnknownMemberId)?;
        member.heard_at = now;
        if epoch == AWAY_EPOCH {
            member.epoch = AWAY_EPOCH;
            for id in member.revoking.take().iter().flat_map(|(revoked, _)| revoked.keys()) {
                self.held.remove(id);
            }
            return Ok(HeartbeatAnswer { epoch, assignment: None });
        }
        let owned = if epoch == JOIN_EPOCH { Some(Partitions::new()) } else { heartbeat.owned.take() };
        // A client says everything again after any error, and may then have missed an answer.
        let is_full = epoch == JOIN_EPOCH || (heartbeat.rebalance_timeout.is_some() && owned.is_some());
        if member.update(heartbeat, version, resolve) || is_new {
            self.pick_targets();
        }
        let member = self.members.get_mut(&id).ok_or(ResponseError::UnknownMemberId)?;
        let has_changed = member.reconcile(self.epoch, owned.as_ref(), &mut self.held, now);
        let assignment = (has_changed || is_full).then(|| member.assigned.keys().copied().collect());
        Ok(HeartbeatAnswer { epoch: member.epoch, assignment })
    }

    fn holder_of(&self, instance_id: Option<&str>) -> Option<(&String, &Member)> {
        instance_id
            .and_then(|_| self.members.iter().find(|(_, member)| member.client.instance_id.as_deref() == instance_id))
    }

    /// True if the member is new. A static member that is back takes over what it had.
    fn admit(&mut self, heartbeat: &Heartbeat, now: Instant) -> Result<bool, ResponseError> {
        let earlier_id = match self.holder_of(heartbeat.client.instance_id.as_deref()) {
            Some((id, holder)) if holder.epoch == AWAY_EPOCH || *id == heartbeat.member_id => id.clone(),
            Some(_) => return Err(ResponseError::UnreleasedInstanceId),
            None => heartbeat.member_id.clone(),
        };
        if earlier_id != heartbeat.member_id {
            self.remove(|id, _| id == heartbeat.member_id);
        }
        let earlier = self.members.remove(&earlier_id);
        let is_new = earlier.is_none();
        let member = Member {
            client: heartbeat.client.clone(),
            epoch: JOIN_EPOCH,
            ..earlier.unwrap_or_else(|| Member::new(now))
        };
        self.members.insert(heartbeat.member_id.clone(), member);
        Ok(is_new)
    }

    fn identify(&self, heartbeat: &Heartbeat) -> Result<(), ResponseError> {
        match (self.holder_of(heartbeat.client.instance_id.as_deref()), self.members.get(&heartbeat.member_id)) {
            (Some((holder, _)), _) if *holder != heartbeat.member_id => Err(ResponseError::FencedInstanceId),
            (_, None) => Err(ResponseError::UnknownMemberId),
            (_, Some(_)) if heartbeat.epoch < JOIN_EPOCH => Ok(()),
            (_, Some(member)) => member.check_epoch(heartbeat),
        }
    }

    fn remove(&mut self, is_gone: impl Fn(&str, &Member) -> bool) {
        let gone: Vec<_> = self.members.extract_if(.., |id, member| is_gone(id, member)).collect();
        for id in gone.iter().flat_map(|(_, member)| member.held()) {
            self.held.remove(id);
        }
        if !gone.is_empty() {
            self.pick_targets();
        }
    }

    /// The one that most members ask for.
    pub(crate) fn assignor(&self) -> Assignor {
        let votes = |assignor| self.members.values().filter(|member| member.assignor == Some(assignor)).count();
        if votes(Assignor::Range) > votes(Assignor::Uniform) { Assignor::Range } else { Assignor::Uniform }
    }

    fn pick_targets(&mut self) {
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        let assignor = self.assignor();
        let mut members: Vec<_> = self.members.values_mut().collect();
        // A static member keeps its place in the order when its member id changes.
        members.sort_by(|one, other| one.client.instance_id.cmp(&other.client.instance_id));
        let targets = assignor.assign(&Vec::from_iter(members.iter().map(|member| (&member.topics, &member.target))));
        for (member, target) in members.into_iter().zip(targets) {
            member.target = target;
        }
    }

    /// Drops members that are silent, or too slow to give up partitions.
    pub(super) fn tick(&mut self, session_timeout: Duration, now: Instant) {
        self.remove(|_, member| {
            now - member.heard_at > session_timeout
                || member.revoking.as_ref().is_some_and(|(_, deadline)| now > *deadline)
        });
    }

    /// A commit from an earlier epoch is good for partitions that the member has had since then (KIP-1251).
    pub(super) fn may_commit(
        &self,
        member_id: &str,
        epoch: i32,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ResponseError> {
        let member = self.members.get(member_id).ok_or(ResponseError::UnknownMemberId)?;
        let given_in = |id| member.assigned.get(&id).or_else(|| member.revoking.as_ref()?.0.get(&id));
        let is_current = epoch == member.epoch
            || (epoch < member.epoch && partitions.all(|id| given_in(id).is_some_and(|given| *given <= epoch)));
        if is_current { Ok(()) } else { Err(ResponseError::StaleMemberEpoch) }
    }

    /// As Kafka's responses and filters spell it.
    pub(crate) fn state(&self) -> &'static str {
        let is_settled = |member: &Member| member.epoch == self.epoch && member.assigned.len() == member.target.len();
        match self.members.values().all(|member| member.epoch == AWAY_EPOCH || is_settled(member)) {
            _ if self.is_empty() => "Empty",
            true => "Stable",
            false => "Reconciling",
        }
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.members.iter().map(|(id, member)| id.len() + member.size_bytes()).sum()
    }
}
