use super::*;

/// An id that ends in a digit is one start of a static member.
fn who(member_id: &str, generation: i32) -> MemberIdentity<'_> {
    MemberIdentity { member_id, instance_id: member_id.strip_suffix(char::is_numeric), generation }
}

fn join(group: &mut Membership, id: &str, protocol: &str, now: Instant) -> Result<(), ResponseError> {
    let join = Join {
        member_id: id.to_owned(),
        is_new: !group.members.contains_key(id),
        instance_id: id.strip_suffix(char::is_numeric).map(str::to_owned),
        client_id: String::new(),
        client_host: String::new(),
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
        Ok(GroupResponse::Joined { generation, members, .. }) => Some((id, generation, members.len())),
        _ => None,
    });
    answers.collect()
}

fn pair(now: Instant) -> Membership {
    let mut group = Membership::default();
    join(&mut group, "a", "range", now).unwrap();
    assert_eq!(joined(&mut group), [("a".into(), 1, 1)]);
    join(&mut group, "b", "range", now).unwrap();
    assert_eq!(group.heartbeat(who("a", 1), now), Err(ResponseError::RebalanceInProgress));
    assert_eq!(group.may_commit(who("a", 1), false, now), Ok(()));
    join(&mut group, "a", "range", now).unwrap();
    assert_eq!(joined(&mut group), [("a".into(), 2, 2), ("b".into(), 2, 0)]);
    group
}

#[test]
fn each_member_gets_what_the_leader_assigned() {
    let now = Instant::now();
    let mut group = pair(now);
    group.sync(who("b", 2), Vec::new(), now).unwrap();
    assert_eq!(group.outbox, []);
    group.sync(who("a", 2), vec![("a".into(), "0".into()), ("b".into(), "1".into())], now).unwrap();
    let assigned = |id: &str, what: &'static str| (id.to_owned(), Ok(GroupResponse::Assigned(what.into())));
    assert_eq!(group.outbox, [assigned("a", "0"), assigned("b", "1")]);
}

#[test]
fn strangers_and_stale_generations_are_refused() {
    let now = Instant::now();
    let mut group = pair(now);
    assert_eq!(group.heartbeat(who("a", 1), now), Err(ResponseError::IllegalGeneration));
    assert_eq!(group.may_commit(who("", -1), false, now), Err(ResponseError::UnknownMemberId));
    assert_eq!(join(&mut group, "c", "sticky", now), Err(ResponseError::InconsistentGroupProtocol));
}

#[test]
fn a_static_member_comes_back_without_a_rebalance_and_fences_its_old_self() {
    let (now, mut group) = (Instant::now(), Membership::default());
    join(&mut group, "s1", "range", now).unwrap();
    group.sync(who("s1", 1), vec![("s1".into(), "all".into())], now).unwrap();
    group.outbox.clear();
    join(&mut group, "s2", "range", now).unwrap();
    assert_eq!(joined(&mut group), [("s2".into(), 1, 0)]);
    group.sync(who("s2", 1), Vec::new(), now).unwrap();
    assert_eq!(group.outbox, [("s2".to_owned(), Ok(GroupResponse::Assigned("all".into())))]);
    assert_eq!(group.heartbeat(who("s1", 1), now), Err(ResponseError::FencedInstanceId));
    group.leave(MemberIdentity { member_id: "", ..who("s2", 1) }, now).unwrap();
    assert_eq!(group.describe().state, GroupState::Empty);
}

#[test]
fn a_silent_leader_is_dropped_and_the_rest_rebalance() {
    let now = Instant::now();
    let mut group = pair(now);
    group.sync(who("b", 2), Vec::new(), now).unwrap();
    let later = now + Duration::from_secs(11);
    group.tick(later);
    assert_eq!(group.outbox, [("b".to_owned(), Err(ResponseError::RebalanceInProgress))]);
    join(&mut group, "b", "range", later).unwrap();
    assert_eq!(joined(&mut group), [("b".into(), 3, 1)]);
}
