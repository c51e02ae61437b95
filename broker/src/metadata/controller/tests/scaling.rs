//! Moving partitions, electing leaders, and unregistering brokers.

use super::*;

fn ids(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

/// Five brokers, with the first partition on 1, 2 and 3.
fn grown() -> Image {
    let mut image = cluster();
    (4..=5).for_each(|id| start(&mut image, id));
    image
}

fn move_to(target: &[i32]) -> Command {
    Command::Reassign(Move { partition: FIRST, target: ids(target), may_change_replication: true })
}

fn catch_up(image: &mut Image, id: i32) {
    run(image, add(image, FIRST, id, epoch(image, id))).unwrap();
}

fn replicas(image: &Image) -> Vec<i32> {
    image.partition(FIRST).unwrap().replicas.iter().map(|id| id.0).collect()
}

#[track_caller]
fn assert_refused(image: &mut Image, command: Command, error: ResponseError) {
    assert_eq!(run(image, command).map_err(|refusal| refusal.code), Err(error.code()));
}

fn register_on(image: &mut Image, id: i32, directory: u64) {
    run(image, Command::RegisterOn(registration(image, id), directory)).unwrap();
    set_active(image, id, true);
}

#[test]
fn old_replicas_go_only_once_every_new_one_is_in_sync() {
    let mut image = grown();
    run(&mut image, move_to(&[4, 5, 3])).unwrap();
    catch_up(&mut image, 4);
    assert_eq!((replicas(&image), first(&image)), (vec![4, 5, 3, 1, 2], (Some(1), vec![4, 3, 1, 2])));
    assert_eq!(image.partition(FIRST).unwrap().leader_epoch.0, 0, "clients have not been disturbed");
    catch_up(&mut image, 5);
    assert_eq!((replicas(&image), first(&image)), (vec![4, 5, 3], (Some(4), vec![4, 5, 3])));
    assert_eq!(image.reassignment(FIRST), None);
}

#[test]
fn a_leader_that_stays_leads_until_an_election() {
    let mut image = grown();
    assert_refused(&mut image, Command::ElectPreferred(FIRST), ResponseError::ElectionNotNeeded);
    run(&mut image, move_to(&[4, 1, 2])).unwrap();
    assert_refused(&mut image, Command::ElectPreferred(FIRST), ResponseError::PreferredLeaderNotAvailable);
    catch_up(&mut image, 4);
    assert_eq!(first(&image), (Some(1), vec![4, 1, 2]));
    run(&mut image, Command::ElectPreferred(FIRST)).unwrap();
    assert_eq!(first(&image).0, Some(4));
}

#[test]
fn a_new_order_holds_at_once_and_fewer_replicas_once_all_are_in_sync() {
    let mut image = grown();
    set_active(&mut image, 3, false);
    run(&mut image, move_to(&[3, 2, 1])).unwrap();
    assert_eq!((replicas(&image), image.reassignment(FIRST)), (vec![3, 2, 1], None));
    run(&mut image, move_to(&[2, 3])).unwrap();
    assert_eq!(replicas(&image), [2, 3, 1]);
    start(&mut image, 3);
    catch_up(&mut image, 3);
    assert_eq!((replicas(&image), first(&image)), (vec![2, 3], (Some(2), vec![2, 3])));
    run(&mut image, move_to(&[3])).unwrap();
    assert_eq!((replicas(&image), first(&image)), (vec![3], (Some(3), vec![3])));
}

#[test]
fn a_bad_move_gets_kafkas_error_and_a_retry_changes_nothing() {
    let mut image = grown();
    for target in [&[][..], &[1, 1], &[1, 9], &[-1]] {
        assert_refused(&mut image, move_to(target), ResponseError::InvalidReplicaAssignment);
    }
    let strict = |partition| Command::Reassign(Move { partition, target: ids(&[4]), may_change_replication: false });
    assert_refused(&mut image, strict(FIRST), ResponseError::InvalidReplicationFactor);
    assert_refused(&mut image, strict(PartitionId { index: 3, ..FIRST }), ResponseError::UnknownTopicOrPartition);
    assert_refused(&mut image, Command::CancelReassignment(FIRST), ResponseError::NoReassignmentInProgress);
    run(&mut image, move_to(&[4])).unwrap();
    let before = image.clone();
    run(&mut image, strict(FIRST)).unwrap();
    assert_eq!(image, before);
}

#[test]
fn a_cancellation_goes_back_to_before_the_first_target_unless_that_loses_records() {
    let mut image = grown();
    run(&mut image, move_to(&[4, 2, 3])).unwrap();
    run(&mut image, move_to(&[5, 4, 3])).unwrap();
    catch_up(&mut image, 4);
    let mut stranded = image.clone();
    run(&mut image, Command::CancelReassignment(FIRST)).unwrap();
    assert_eq!((replicas(&image), first(&image)), (vec![1, 2, 3], (Some(1), vec![1, 2, 3])));

    (1..=3).for_each(|id| set_active(&mut stranded, id, false));
    assert_refused(&mut stranded, Command::CancelReassignment(FIRST), ResponseError::InvalidReplicaAssignment);
}

#[test]
fn a_deleted_topic_takes_its_moves_along() {
    let mut image = grown();
    run(&mut image, move_to(&[4])).unwrap();
    run(&mut image, Command::DeleteTopic(TopicRef::Id(FIRST.topic))).unwrap();
    assert_eq!(image.reassignments().count(), 0);
}

#[test]
fn an_unregistered_broker_leads_nothing_and_takes_no_replicas_until_it_restarts() {
    let mut image = grown();
    let old_epoch = epoch(&image, 1);
    run(&mut image, Command::UnregisterBroker(NodeId(1))).unwrap();
    assert_eq!((replicas(&image), first(&image)), (vec![1, 2, 3], (Some(2), vec![2, 3])));
    assert_refused(&mut image, Command::UnregisterBroker(NodeId(1)), ResponseError::BrokerIdNotRegistered);
    assert_refused(&mut image, Command::SetActive(NodeId(1), old_epoch, true), ResponseError::BrokerIdNotRegistered);
    assert_refused(&mut image, move_to(&[1]), ResponseError::InvalidReplicaAssignment);
    start(&mut image, 1);
    assert!(image.is_active(NodeId(1)) && !image.is_unregistered(NodeId(1)));
}

#[test]
fn a_lost_disk_is_noticed_after_unregistering_and_an_old_replica_takes_over() {
    let mut image = grown();
    register_on(&mut image, 1, 100);
    catch_up(&mut image, 1);
    run(&mut image, move_to(&[4, 2, 3])).unwrap();
    (2..=3).for_each(|id| set_active(&mut image, id, false));
    run(&mut image, Command::UnregisterBroker(NodeId(1))).unwrap();
    assert_eq!(first(&image), (None, vec![1]));
    register_on(&mut image, 1, 200);
    assert_eq!(first(&image), (None, vec![3]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 200, ..Default::default() })]

    #[test]
    fn no_history_of_moves_leaves_a_partition_without_its_records(
        steps in vec((0..10u8, 1..=5i32, vec(1..=5i32, 0..4)), 0..100),
    ) {
        let mut image = grown();
        for (kind, node, target) in steps {
            let before = image.partition(FIRST).unwrap().clone();
            let broker_epoch = image.node(NodeId(node)).map(|node| node.epoch).unwrap_or_default();
            let rate = [("rate".to_owned(), target.first().map(i32::to_string))].into();
            let command = match kind {
                0 => { start(&mut image, node); continue }
                1 => Command::SetActive(NodeId(node), broker_epoch, false),
                2 => Command::UnregisterBroker(NodeId(node)),
                3 => Command::CancelReassignment(FIRST),
                4 => Command::ElectPreferred(FIRST),
                5 => Command::ConfigureBroker(NodeId(node), rate),
                6 => move_to(&target),
                _ => add(&image, FIRST, node, broker_epoch),
            };
            let _ = run(&mut image, command);

            let state = image.partition(FIRST).unwrap();
            let has_records = |id: &NodeId| before.in_sync.contains(id) || (kind > 6 && id.0 == node);
            prop_assert!(!state.in_sync.is_empty() && state.in_sync.iter().all(has_records));
            prop_assert!(state.in_sync.iter().all(|id| state.replicas.contains(id)));
            prop_assert!(state.leader.is_none_or(|id| state.in_sync.contains(&id) && image.is_active(id)));
            let keeps_all = before.replicas.iter().all(|id| state.replicas.contains(id));
            prop_assert!((keeps_all && state.leader == before.leader) || state.leader_epoch > before.leader_epoch);
            if let Some(moving) = image.reassignment(FIRST) {
                prop_assert!(state.replicas.starts_with(&moving.target));
                prop_assert!(moving.original.iter().all(|id| state.replicas.contains(id)));
            }
            prop_assert_eq!(&Image::restore(image.version, &image.records()), &image);
        }
    }
}
