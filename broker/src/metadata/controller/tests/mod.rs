mod scaling;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use super::*;
use crate::config::Address;
use crate::ids::{PartitionId, TopicId};

fn run(image: &mut Image, command: Command) -> Result<(), Refusal> {
    let records = decide(image, &command, Policy { restore_preferred_leaders: true })?;
    if !records.is_empty() {
        image.apply(&records);
    }
    Ok(())
}

fn epoch(image: &Image, id: i32) -> BrokerEpoch {
    image.node(NodeId(id)).unwrap().epoch
}

fn set_active(image: &mut Image, id: i32, is_active: bool) {
    run(image, Command::SetActive(NodeId(id), epoch(image, id), is_active)).unwrap();
}

fn registration(image: &Image, id: i32) -> Registration {
    Registration {
        id: NodeId(id),
        incarnation: Uuid::from_u128(image.version.0.into()),
        kafka: Some(Address::loopback(1)),
        internal: Address::loopback(2),
        metrics: Address::loopback(3),
    }
}

fn start(image: &mut Image, id: i32) {
    run(image, Command::Register(registration(image, id))).unwrap();
    set_active(image, id, true);
}

fn create(id: u128, name: &str, partitions: u32, replication: u16) -> Command {
    Command::CreateTopic(NewTopic {
        id: TopicId(Uuid::from_u128(id)),
        name: name.to_owned(),
        placement: Placement::Spread { partitions, replication },
        configs: BTreeMap::new(),
        validate_only: false,
    })
}

const FIRST: PartitionId = PartitionId { topic: TopicId(Uuid::from_u128(1)), index: 0 };

fn cluster() -> Image {
    let mut image = Image::default();
    (1..=3).for_each(|id| start(&mut image, id));
    run(&mut image, create(1, "t", 3, 3)).unwrap();
    image
}

fn first(image: &Image) -> (Option<i32>, Vec<i32>) {
    let state = image.partition(FIRST).unwrap();
    (state.leader.map(|id| id.0), state.in_sync.iter().map(|id| id.0).collect())
}

fn add(image: &Image, partition: PartitionId, id: i32, broker_epoch: BrokerEpoch) -> Command {
    let state = image.partition(partition).unwrap();
    let change = InSyncChange { partition, epoch: state.epoch, remove: vec![], add: vec![(NodeId(id), broker_epoch)] };
    Command::ChangeInSync { leader: state.leader.unwrap_or_default(), changes: vec![change] }
}

#[test]
fn leaders_are_spread_over_the_brokers() {
    let leaders: Vec<_> = cluster().partitions().map(|(_, state)| state.leader.unwrap().0).collect();
    assert_eq!(leaders, [1, 2, 3]);
}

#[test]
fn a_bad_topic_gets_kafkas_error_and_a_retry_is_no_duplicate() {
    let mut image = cluster();
    for (command, error) in [
        (create(2, "t", 1, 1), ResponseError::TopicAlreadyExists),
        (create(2, "a/b", 1, 1), ResponseError::InvalidTopicException),
        (create(2, "u", 0, 1), ResponseError::InvalidPartitions),
        (create(2, "u", u32::MAX, 1), ResponseError::InvalidPartitions),
        (create(2, "u", 1, 4), ResponseError::InvalidReplicationFactor),
        (Command::DeleteTopic(TopicRef::Name("u".into())), ResponseError::UnknownTopicOrPartition),
    ] {
        assert_eq!(run(&mut image, command).unwrap_err().code, error.code());
    }
    assert_eq!(run(&mut image, create(1, "t", 3, 3)), Ok(()));
}

#[test]
fn the_last_in_sync_replica_is_waited_for() {
    let mut image = cluster();
    set_active(&mut image, 1, false);
    assert_eq!(first(&image), (Some(2), vec![2, 3]));
    set_active(&mut image, 3, false);
    set_active(&mut image, 2, false);
    start(&mut image, 1);
    assert_eq!(first(&image), (None, vec![2]));
    start(&mut image, 2);
    assert_eq!(first(&image), (Some(2), vec![2]));
}

#[test]
fn a_restarted_replica_joins_only_in_its_new_broker_epoch_and_then_leads_again() {
    let mut image = cluster();
    let old_epoch = epoch(&image, 1);
    start(&mut image, 1);
    let stale = add(&image, FIRST, 1, epoch(&image, 1));
    let from_old_epoch = add(&image, FIRST, 1, old_epoch);
    run(&mut image, from_old_epoch).unwrap();
    run(&mut image, stale).unwrap();
    assert_eq!(first(&image), (Some(2), vec![2, 3]));

    let current = add(&image, FIRST, 1, epoch(&image, 1));
    run(&mut image, current).unwrap();
    assert_eq!(first(&image), (Some(1), vec![1, 2, 3]));
}

#[test]
fn silence_expires_a_session_unless_the_controller_stood_still() {
    let (image, start) = (cluster(), Instant::now());
    let at = |ms| start + Duration::from_millis(ms);
    let mut sessions = Sessions::new(Duration::from_secs(1), start);
    for ms in [400, 800] {
        sessions.heard(NodeId(1), at(ms));
        sessions.heard(NodeId(2), at(ms));
        assert_eq!(sessions.expired(&image, at(ms)), []);
    }
    assert_eq!(sessions.expired(&image, at(1200)), [(NodeId(3), epoch(&image, 3))]);
    assert_eq!(sessions.expired(&image, at(9000)), []);
}

#[test]
fn the_former_leaders_silence_counts_until_it_is_heard() {
    let (image, start) = (cluster(), Instant::now());
    let elected = start + Duration::from_millis(1001);
    let mut sessions = Sessions::new(Duration::from_secs(1), elected);
    sessions.missed_since(NodeId(2), start);
    assert_eq!(sessions.expired(&image, elected), [(NodeId(2), epoch(&image, 2))]);
    sessions.heard(NodeId(2), elected);
    assert_eq!(sessions.expired(&image, elected), []);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), cases: 40, ..Default::default() })]

    #[test]
    fn any_history_keeps_leaders_sound_and_snapshots_and_diffs_whole(steps in vec((0..8u8, 1..=3i32, 0..150u8), 0..400)) {
        let mut image = cluster();
        let mut mirrored = Image::default();
        let mut mirror = BTreeMap::new();
        for (number, (kind, node, topic)) in (2..).zip(steps) {
            let command = match kind {
                0 => { start(&mut image, node); continue }
                1 => Command::SetActive(NodeId(node), epoch(&image, node), topic % 2 == 0),
                2 => Command::DeleteTopic(TopicRef::Name(topic.to_string())),
                3 => add(&image, FIRST, node, epoch(&image, node)),
                _ => create(number * 7919 % 10_007 + 2, &topic.to_string(), 2, node as u16),
            };
            let _ = run(&mut image, command);

            for (id, state) in image.partitions() {
                let is_sound = match state.leader {
                    Some(leader) => state.in_sync.contains(&leader) && state.in_sync.iter().all(|id| image.is_active(*id)),
                    None => state.in_sync.len() == 1 && !image.is_active(state.in_sync[0]),
                };
                prop_assert!(is_sound, "{state:?}");
                let earlier = mirrored.partition(id).unwrap_or(state);
                prop_assert!(earlier.leader == state.leader || earlier.leader_epoch < state.leader_epoch);
            }
            for (id, topic) in image.topics_changed_since(&mirrored) {
                match topic {
                    Some(topic) => mirror.insert(id, topic.clone()),
                    None => mirror.remove(&id),
                };
            }
            prop_assert!(mirror.values().eq(image.topics()));
            mirrored = image.clone();
        }
        prop_assert_eq!(Image::restore(image.version, &image.records()), image);
    }
}
