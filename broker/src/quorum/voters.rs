//! Whether the voters may change as an operator wishes. No I/O.

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use crate::ids::NodeId;
use crate::metadata::Refusal;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Verb {
    Add,
    Remove,
    Lead,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Wish {
    pub(crate) verb: Verb,
    pub(crate) node: NodeId,
    /// Names one data directory of the node.
    pub(crate) raft_id: Option<u64>,
}

/// A member of the quorum, as the leader sees it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Seat {
    pub(super) raft_id: u64,
    pub(super) node: NodeId,
    pub(super) is_voter: bool,
    pub(super) is_leader: bool,
    /// It has answered since the wish came.
    pub(super) is_answering: bool,
    /// It has every committed entry.
    pub(super) is_caught_up: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Move {
    Promote(u64),
    Demote(u64),
    /// The new leader is asked again.
    HandOver(u64),
    Stay,
}

/// A refusal that a little time may lift.
pub(crate) const NOT_YET: ResponseError = ResponseError::ReplicaNotAvailable;

fn check_ready(seat: &Seat) -> Result<u64, Refusal> {
    match (seat.is_answering, seat.is_caught_up) {
        (true, true) => Ok(seat.raft_id),
        (true, false) => Err(Refusal::new(NOT_YET, format!("node {} has not caught up with the log", seat.node))),
        (false, _) => Err(Refusal::new(NOT_YET, format!("node {} does not answer the leader", seat.node))),
    }
}

fn check_majority<'a>(voters: impl Iterator<Item = &'a Seat>) -> Result<(), Refusal> {
    let (answering, silent): (Vec<&Seat>, Vec<&Seat>) = voters.partition(|seat| seat.is_answering);
    let names: Vec<_> = silent.iter().map(|seat| seat.node.to_string()).collect();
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
pub(super) fn successor(seats: &[Seat]) -> Option<u64> {
    let able = seats.iter().filter(|seat| seat.is_voter && !seat.is_leader && seat.is_answering);
    able.max_by_key(|seat| seat.is_caught_up).map(|seat| seat.raft_id)
}

pub(super) fn decide(seats: &[Seat], Wish { verb, node, raft_id }: Wish) -> Result<Move, Refusal> {
    let voters = || seats.iter().filter(|seat| seat.is_voter);
    let is_named = |seat: &&Seat| seat.node == node && raft_id.is_none_or(|id| id == seat.raft_id);
    let no_voter = || Refusal::new(ResponseError::VoterNotFound, format!("node {node} is no voter"));
    match verb {
        Verb::Add => {
            let learner = seats.iter().filter(is_named).find(|seat| !seat.is_voter);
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
            check_majority(voters().chain([learner])).map(|()| Move::Promote(raft_id))
        }
        Verb::Remove => {
            let voter = voters().find(is_named).ok_or_else(no_voter)?;
            check_majority(voters().filter(|other| other.raft_id != voter.raft_id))?;
            Ok(successor(seats).filter(|_| voter.is_leader).map_or(Move::Demote(voter.raft_id), Move::HandOver))
        }
        Verb::Lead => match voters().find(is_named).ok_or_else(no_voter)? {
            voter if voter.is_leader => Ok(Move::Stay),
            voter => check_ready(voter).map(Move::HandOver),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Node 1 is first. `L` leads, `V` votes, `x` is a dead voter; `o` is a learner, `b` one that is behind,
    /// and `.` a dead one.
    fn seats(picture: &str) -> Vec<Seat> {
        let seat = |(letter, id): (char, i32)| Seat {
            raft_id: id as u64,
            node: NodeId(id),
            is_voter: "LVx".contains(letter),
            is_leader: letter == 'L',
            is_answering: !"x.".contains(letter),
            is_caught_up: letter != 'b',
        };
        picture.chars().zip(1..).map(seat).collect()
    }

    #[test]
    fn a_change_is_made_only_if_a_majority_is_left() {
        for (picture, verb, node, expected) in [
            ("LVVo", Verb::Add, 4, Ok(Move::Promote(4))),
            ("LVxo", Verb::Add, 4, Ok(Move::Promote(4))),
            ("LVVb", Verb::Add, 4, Err("not caught up")),
            ("LVV.", Verb::Add, 4, Err("does not answer")),
            ("LVV", Verb::Add, 4, Err("has not joined")),
            ("LVV", Verb::Add, 2, Err("a voter already")),
            ("LVVx", Verb::Remove, 4, Ok(Move::Demote(4))),
            ("LVVx", Verb::Remove, 2, Ok(Move::Demote(2))),
            ("LVVx", Verb::Remove, 1, Ok(Move::HandOver(3))),
            ("LVx", Verb::Remove, 2, Err("only 1 of the 2 voters then would answer; start or remove node 3")),
            ("LVx", Verb::Remove, 1, Err("lose its majority")),
            ("Lo", Verb::Remove, 1, Err("last voter")),
            ("Lo", Verb::Remove, 2, Err("no voter")),
            ("LVx", Verb::Lead, 1, Ok(Move::Stay)),
            ("LVx", Verb::Lead, 2, Ok(Move::HandOver(2))),
            ("LVx", Verb::Lead, 3, Err("does not answer")),
        ] {
            match (decide(&seats(picture), Wish { verb, node: NodeId(node), raft_id: None }), expected) {
                (Err(refusal), Err(words)) if refusal.message.contains(words) => {}
                (found, _) => assert_eq!(found.map_err(|refusal| refusal.message), expected.map_err(String::from)),
            }
        }
    }

    #[test]
    fn a_node_with_a_new_disk_votes_only_once_its_old_one_is_removed() {
        let mut seats = seats("LVxo");
        seats[3].node = NodeId(3);
        let wish = |verb| Wish { verb, node: NodeId(3), raft_id: None };
        assert!(decide(&seats, wish(Verb::Add)).unwrap_err().message.contains("earlier data directory"));
        assert_eq!(decide(&seats, wish(Verb::Remove)), Ok(Move::Demote(3)));
        seats.remove(2);
        assert_eq!(decide(&seats, wish(Verb::Add)), Ok(Move::Promote(4)));
    }
}
