//! Whether the voters may change as an operator asks. No I/O.

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use crate::ids::NodeId;
use crate::metadata::Refusal;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum VoterAction {
    Add,
    Remove,
    Lead,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct VoterChange {
    pub(crate) action: VoterAction,
    pub(crate) node: NodeId,
    /// Names one data directory of the node.
    pub(crate) raft_id: Option<u64>,
}

/// A member of the quorum, as the leader sees it.
#[derive(Debug, Clone, Copy)]
pub(super) struct MemberHealth {
    pub(super) raft_id: u64,
    pub(super) node: NodeId,
    pub(super) is_voter: bool,
    pub(super) is_leader: bool,
    /// It has answered since the change was asked for.
    pub(super) is_answering: bool,
    /// It has every committed entry.
    pub(super) is_caught_up: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Decision {
    Promote(u64),
    Demote(u64),
    /// The new leader is asked again.
    HandOver(u64),
    Stay,
}

/// A refusal that a little time may lift.
pub(crate) const NOT_YET: ResponseError = ResponseError::ReplicaNotAvailable;

fn check_ready(member: &MemberHealth) -> Result<u64, Refusal> {
    match (member.is_answering, member.is_caught_up) {
        (true, true) => Ok(member.raft_id),
        (true, false) => Err(Refusal::new(NOT_YET, format!("node {} has not caught up with the log", member.node))),
        (false, _) => Err(Refusal::new(NOT_YET, format!("node {} does not answer the leader", member.node))),
    }
}

fn check_majority<'a>(voters: impl Iterator<Item = &'a MemberHealth>) -> Result<(), Refusal> {
    let (answering, silent): (Vec<&MemberHealth>, Vec<&MemberHealth>) = voters.partition(|member| member.is_answering);
    let names: Vec<_> = silent.iter().map(|member| member.node.to_string()).collect();
    let cause = match (answering.len(), silent.len()) {
        (0, 0) => "it is the last voter".to_owned(),
        (up, down) if up <= down => format!(
            "the quorum would lose its majority, as only {up} of the {} voters then would answer; start or remove node {} first",
            up + down,
            names.join(" or ")
        ),
        _ => return Ok(()),
    };
    Err(Refusal::new(ResponseError::InvalidRequest, cause))
}

/// The voter that can take over soonest.
pub(super) fn successor(members: &[MemberHealth]) -> Option<u64> {
    let able = members.iter().filter(|member| member.is_voter && !member.is_leader && member.is_answering);
    able.max_by_key(|member| member.is_caught_up).map(|member| member.raft_id)
}

pub(super) fn decide(
    members: &[MemberHealth],
    VoterChange { action, node, raft_id }: VoterChange,
) -> Result<Decision, Refusal> {
    let voters = || members.iter().filter(|member| member.is_voter);
    let is_named = |member: &&MemberHealth| member.node == node && raft_id.is_none_or(|id| id == member.raft_id);
    let no_voter = || Refusal::new(ResponseError::VoterNotFound, format!("node {node} is no voter"));
    match action {
        VoterAction::Add => {
            let learner = members.iter().filter(is_named).find(|member| !member.is_voter);
            if voters().any(|voter| voter.node == node) {
                let cause = match learner {
                    Some(_) => format!("node {node}'s earlier data directory is still a voter; remove that first"),
                    None => format!("node {node} is a voter already"),
                };
                return Err(Refusal::new(ResponseError::DuplicateVoter, cause));
            }
            let learner =
                learner.ok_or_else(|| Refusal::new(NOT_YET, format!("node {node} has not joined the cluster")))?;
            let raft_id = check_ready(learner)?;
            check_majority(voters().chain([learner])).map(|()| Decision::Promote(raft_id))
        }
        VoterAction::Remove => {
            let voter = voters().find(is_named).ok_or_else(no_voter)?;
            check_majority(voters().filter(|other| other.raft_id != voter.raft_id))?;
            Ok(successor(members)
                .filter(|_| voter.is_leader)
                .map_or(Decision::Demote(voter.raft_id), Decision::HandOver))
        }
        VoterAction::Lead => match voters().find(is_named).ok_or_else(no_voter)? {
            voter if voter.is_leader => Ok(Decision::Stay),
            voter => check_ready(voter).map(Decision::HandOver),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Node 1 is first. `L` leads, `V` votes, `x` is a dead voter; `o` is a learner, `b` one that is behind,
    /// and `.` a dead one.
    fn members(picture: &str) -> Vec<MemberHealth> {
        let member = |(letter, id): (char, i32)| MemberHealth {
            raft_id: id as u64,
            node: NodeId(id),
            is_voter: "LVx".contains(letter),
            is_leader: letter == 'L',
            is_answering: !"x.".contains(letter),
            is_caught_up: letter != 'b',
        };
        picture.chars().zip(1..).map(member).collect()
    }

    #[test]
    fn a_change_is_made_only_if_a_majority_is_left() {
        for (picture, action, node, expected) in [
            ("LVVo", VoterAction::Add, 4, Ok(Decision::Promote(4))),
            ("LVxo", VoterAction::Add, 4, Ok(Decision::Promote(4))),
            ("LVVb", VoterAction::Add, 4, Err("not caught up")),
            ("LVV.", VoterAction::Add, 4, Err("does not answer")),
            ("LVV", VoterAction::Add, 4, Err("has not joined")),
            ("LVV", VoterAction::Add, 2, Err("a voter already")),
            ("LVVx", VoterAction::Remove, 4, Ok(Decision::Demote(4))),
            ("LVVx", VoterAction::Remove, 2, Ok(Decision::Demote(2))),
            ("LVVx", VoterAction::Remove, 1, Ok(Decision::HandOver(3))),
            ("LVx", VoterAction::Remove, 2, Err("only 1 of the 2 voters then would answer; start or remove node 3")),
            ("LVx", VoterAction::Remove, 1, Err("lose its majority")),
            ("Lo", VoterAction::Remove, 1, Err("last voter")),
            ("Lo", VoterAction::Remove, 2, Err("no voter")),
            ("LVx", VoterAction::Lead, 1, Ok(Decision::Stay)),
            ("LVx", VoterAction::Lead, 2, Ok(Decision::HandOver(2))),
            ("LVx", VoterAction::Lead, 3, Err("does not answer")),
        ] {
            match (decide(&members(picture), VoterChange { action, node: NodeId(node), raft_id: None }), expected) {
                (Err(refusal), Err(words)) if refusal.message.contains(words) => {}
                (found, _) => assert_eq!(found.map_err(|refusal| refusal.message), expected.map_err(String::from)),
            }
        }
    }

    #[test]
    fn a_node_with_a_new_disk_votes_only_once_its_old_one_is_removed() {
        let mut members = members("LVxo");
        members[3].node = NodeId(3);
        let change = |action| VoterChange { action, node: NodeId(3), raft_id: None };
        assert!(decide(&members, change(VoterAction::Add)).unwrap_err().message.contains("earlier data directory"));
        assert_eq!(decide(&members, change(VoterAction::Remove)), Ok(Decision::Demote(3)));
        members.remove(2);
        assert_eq!(decide(&members, change(VoterAction::Add)), Ok(Decision::Promote(4)));
    }
}
