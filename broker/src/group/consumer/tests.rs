use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::ids::TopicId;

const SESSION: Duration = Duration::from_secs(45);

fn topic(number: u8) -> TopicId {
    TopicId(uuid::Uuid::from_u128(number.into()))
}

/// The topic named `n` has `n` partitions.
fn resolve(subscription: &Subscription) -> Topics {
    subscription.names.iter().map(|name| name.parse().map(|count: u8| (topic(count), count.into())).unwrap()).collect()
}

/// A client, which holds what it was last told.
#[derive(Debug, Clone, Default)]
struct Consumer {
    id: String,
    instance_id: Option<String>,
    topics: BTreeSet<String>,
    epoch: i32,
    owned: Partitions,
    says_everything: bool,
}

impl Consumer {
    fn new(id: impl ToString, topics: &[u8]) -> Self {
        Self { id: id.to_string(), topics: topics.iter().map(u8::to_string).collect(), ..Self::default() }
    }

    fn send(&mut self, group: &mut ConsumerMembership, now: Instant) -> Result<HeartbeatAnswer, ResponseError> {
        let is_full = std::mem::replace(&mut self.says_everything, true) || self.epoch == JOIN_EPOCH;
        let heartbeat = Heartbeat {
            member_id: self.id.clone(),
            epoch: self.epoch,
            client: Client { instance_id: self.instance_id.clone(), ..Client::default() },
            rebalance_timeout: is_full.then_some(Duration::from_secs(10)),
            topic_names: is_full.then(|| self.topics.clone()),
            owned: Some(self.owned.clone()),
            ..Heartbeat::default()
        };
        group.heartbeat(heartbeat, (Version(1), resolve), now)
    }

    fn beat(&mut self, group: &mut ConsumerMembership, now: Instant) -> Result<usize, ResponseError> {
        let answer = self.send(group, now)?;
        (self.epoch, self.says_everything) = (answer.epoch, false);
        self.owned = answer.assignment.unwrap_or(self.owned.clone());
        Ok(self.owned.len())
    }
}

fn two_members() -> (ConsumerMembership, Consumer, Consumer, Instant) {
    let (mut group, mut a, mut b, now) =
        (Default::default(), Consumer::new("a", &[6]), Consumer::new("b", &[6]), Instant::now());
    assert_eq!([a.beat(&mut group, now), b.beat(&mut group, now)], [Ok(6), Ok(0)]);
    (group, a, b, now)
}

#[test]
fn a_partition_moves_only_once_it_has_been_given_up() {
    let (mut group, mut a, mut b, now) = two_members();
    assert_eq!([a.beat(&mut group, now), b.beat(&mut group, now)], [Ok(3), Ok(0)]);
    assert_eq!((a.epoch, group.state()), (1, "Reconciling"));
    assert_eq!([a.beat(&mut group, now), b.beat(&mut group, now)], [Ok(3), Ok(3)]);
    assert_eq!((a.epoch, group.state()), (2, "Stable"));

    let commit = |epoch, owned: &Partitions| group.may_commit("a", epoch, owned.iter().copied());
    let stale = Err(ResponseError::StaleMemberEpoch);
    assert_eq!([commit(1, &a.owned), commit(1, &b.owned), commit(3, &a.owned)], [Ok(()), stale, stale]);
}

#[test]
fn a_member_that_is_silent_or_gives_nothing_up_is_dropped() {
    let (mut group, mut a, mut b, now) = two_members();
    a.beat(&mut group, now).unwrap();
    group.tick(SESSION, now + Duration::from_secs(11));
    assert_eq!([a.beat(&mut group, now), b.beat(&mut group, now)], [Err(ResponseError::UnknownMemberId), Ok(6)]);
    group.tick(SESSION, now + SESSION);
    assert_eq!(group.state(), "Stable");
    group.tick(SESSION, now + SESSION * 2);
    assert_eq!(group.state(), "Empty");
}

#[test]
fn a_static_member_comes_back_to_its_partitions() {
    let (mut group, now) = (ConsumerMembership::default(), Instant::now());
    let start = |id| Consumer { instance_id: Some("host".to_owned()), ..Consumer::new(id, &[6]) };
    let (mut first, mut second) = (start("first"), start("second"));
    first.beat(&mut group, now).unwrap();
    assert_eq!(second.beat(&mut group, now), Err(ResponseError::UnreleasedInstanceId));
    Consumer { epoch: AWAY_EPOCH, ..first.clone() }.beat(&mut group, now).unwrap();
    assert_eq!((second.beat(&mut group, now), group.epoch), (Ok(6), 1));
    assert_eq!(first.beat(&mut group, now), Err(ResponseError::FencedInstanceId));
}

#[test]
fn the_range_assignor_gives_a_member_the_same_numbers_of_each_topic() {
    let (topics, none) = (Topics::from([(topic(1), 5), (topic(2), 5)]), Partitions::new());
    let targets = Assignor::Range.assign(&[(&topics, &none); 2]);
    let indexes = |target: &Partitions| Vec::from_iter(target.iter().map(|id| id.index));
    assert_eq!(Vec::from_iter(targets.iter().map(indexes)), [vec![0, 1, 2, 0, 1, 2], vec![3, 4, 3, 4]]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(848), ..Default::default() })]

    #[test]
    fn a_new_member_takes_its_share_and_nothing_else_moves(members in 1..20usize, counts in vec(1..40u32, 1..4)) {
        let topics: Topics = (0..).map(topic).zip(counts.iter().copied()).collect();
        let assign = |targets: &[Partitions]| Assignor::Uniform.assign(&Vec::from_iter(targets.iter().map(|target| (&topics, target))));
        let mut before = assign(&vec![Partitions::new(); members]);
        before.push(Partitions::new());
        let (after, share) = (assign(&before), counts.iter().sum::<u32>() as usize / (members + 1));
        prop_assert!(after.iter().all(|target| (share..=share + 1).contains(&target.len())));
        prop_assert!(after[..members].iter().zip(&before).all(|(after, before)| after.is_subset(before)));
        prop_assert_eq!(after[members].len(), share);
    }

    /// Each step is a member and what it does: a heartbeat, one whose answer is lost, leaving, or a new subscription.
    #[test]
    fn no_partition_ever_has_two_owners_and_in_the_end_each_has_one(steps in vec((0..4usize, 0..8u8, vec(2..6u8, 1..3)), 0..80)) {
        let (mut group, now) = (ConsumerMembership::default(), Instant::now());
        let mut consumers: Vec<_> = (0..4).map(|id| Consumer::new(id, &[3, 4])).collect();
        let calm = (0..16).map(|step| (step % 4, 7, Vec::new()));
        for (number, action, topics) in steps.into_iter().chain(calm) {
            let own = &mut consumers[number];
            match action {
                0 => drop(own.send(&mut group, now)),
                1 => {
                    let _ = Consumer { epoch: LEAVE_EPOCH, ..own.clone() }.send(&mut group, now);
                    *own = Consumer::new(number, &topics);
                }
                2 => (own.topics, own.says_everything) = (Consumer::new(0, &topics).topics, true),
                _ if own.beat(&mut group, now).is_err() => (own.epoch, own.owned) = (JOIN_EPOCH, Partitions::new()),
                _ => {}
            }
            let owned: Vec<_> = consumers.iter().flat_map(|consumer| &consumer.owned).collect();
            prop_assert_eq!(BTreeSet::from_iter(&owned).len(), owned.len());
        }
        let topics: BTreeSet<_> = consumers.iter().flat_map(|consumer| &consumer.topics).collect();
        let wanted: usize = topics.iter().map(|name| name.parse::<usize>().unwrap()).sum();
        prop_assert_eq!((consumers.iter().map(|consumer| consumer.owned.len()).sum::<usize>(), group.state()), (wanted, "Stable"));
    }
}
