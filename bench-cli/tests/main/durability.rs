//! What was acknowledged stays, whatever happens to the nodes.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use kafka_protocol::messages::{DeleteTopicsRequest, TopicName};
use parking_lot::Mutex;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};
use rustix::process::Signal;

use crate::clients;
use crate::harness::{DEADLINE, Desk, Running, eventually, is_running, signal};

/// Starts a node of the desk's cluster by hand.
pub(crate) fn restart(desk: &Desk, id: usize) -> Running {
    desk.start(&format!("broker --exit-with-stdin cluster/node-{id}/node.properties"))
}

#[derive(Default)]
struct Acknowledged(Mutex<Vec<usize>>);

impl ClientContext for Acknowledged {}

impl ProducerContext for Acknowledged {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        self.0.lock().extend(result.is_ok().then_some(number));
    }
}

#[test]
fn twenty_kills_lose_duplicate_and_reorder_nothing() {
    let desk = Desk::new();
    let cluster = desk.cluster("--broker-config min.insync.replicas=2 --broker-config log.segment.bytes=20000");
    let (servers, first_pids) = (cluster.servers.clone(), [1, 2, 3].map(|id| cluster.pid_of(id)));
    cluster.running.stops_on(Signal::INT, 0);
    assert!(!first_pids.into_iter().any(is_running));
    let mut nodes = [1, 2, 3].map(|id| Some(restart(&desk, id)));

    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &servers).set("enable.idempotence", "true").set("linger.ms", "1");
    config
        .set("reconnect.backoff.max.ms", "100")
        .set("retry.backoff.max.ms", "100")
        .set("topic.metadata.refresh.interval.ms", "200");
    let producer: BaseProducer<Acknowledged> = config.create_with_context(Acknowledged::default()).unwrap();
    let (is_over, mut rng, count) =
        (AtomicBool::new(false), fastrand::Rng::with_seed(4), || producer.context().0.lock().len());
    let sent = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let (mut sent, began) = (0usize, std::time::Instant::now());
            while !is_over.load(Relaxed) && began.elapsed() < 5 * DEADLINE {
                for _ in producer.in_flight_count()..60 {
                    let payload = sent.to_string();
                    let record =
                        BaseRecord::<(), _, _>::with_opaque_to("t", sent).partition(sent as i32 % 3).payload(&payload);
                    producer.send(record).map_err(|(error, _)| error).unwrap();
                    sent += 1;
                }
                producer.poll(Duration::from_millis(2));
            }
            sent
        });
        for round in 0..=20 {
            let goal = count() + 300 + rng.usize(..1500);
            eventually("writes to be acknowledged", || (count() >= goal).then_some(()));
            let victims: Vec<_> = if round == 20 {
                vec![]
            } else if round % 3 == 0 {
                vec![0, 1, 2]
            } else {
                vec![rng.usize(..3)]
            };
            victims.iter().for_each(|index| signal(nodes[*index].as_ref().unwrap().pid(), Signal::KILL));
            victims.iter().for_each(|index| nodes[*index] = None);
            victims.iter().for_each(|index| nodes[*index] = Some(restart(&desk, index + 1)));
        }
        is_over.store(true, Relaxed);
        sender.join().unwrap()
    });
    producer.flush(DEADLINE).unwrap();
    assert_eq!((count(), clients::offsets(&servers, "t")), (sent, (0, sent as i64)));
    let read: Vec<usize> = clients::payloads(&servers, "t", sent)
        .iter()
        .map(|bytes| str::from_utf8(bytes).unwrap().parse().unwrap())
        .collect();
    assert_eq!(read.iter().collect::<BTreeSet<_>>().len(), sent);
    assert!((0..3).all(|partition| read.iter().filter(|number| *number % 3 == partition).is_sorted()));
}

#[test]
fn a_node_that_is_stopped_hands_its_partitions_over_first() {
    let desk = Desk::new();
    // Without the hand-over, its partitions would have no leader for ten minutes.
    let cluster = desk.cluster("--broker-config broker.session.timeout.ms=600000");
    let run = desk
        .start_run(&format!("-b {} --validate --acks all --rate-limit 500 -n 2500", cluster.servers))
        .until_measuring();
    signal(cluster.pid_of(1), Signal::TERM);
    let result = run.ends_with(0).result();
    assert_eq!(
        [&result["total_messages"], &result["integrity"]["lost"], &result["integrity"]["unverified"]],
        [2500, 0, 0]
    );
}

#[test]
fn a_damaged_replica_is_repaired_from_the_others() {
    let desk = Desk::new();
    let cluster = desk.cluster("--broker-config num.partitions=1");
    desk.measure(&format!("-b {} -t t -n 500 --acks all", cluster.servers));
    signal(cluster.pid_of(1), Signal::KILL);
    eventually("the node to end", || (!is_running(cluster.pid_of(1))).then_some(()));
    let partitions = desk.path("cluster/node-1/data/partitions");
    let segment = partitions.join(&crate::harness::names_in(&partitions)[0]).join("00000000000000000000.log");
    let whole = std::fs::read(&segment).unwrap();
    let mut damaged = whole.clone();
    damaged[whole.len() / 2] ^= 1;
    std::fs::write(&segment, damaged).unwrap();
    let mut node = restart(&desk, 1);
    node.until_it_says("is damaged at offset");
    eventually("the repair", || (std::fs::read(&segment).unwrap() == whole).then_some(()));
}

#[test]
fn the_last_replica_in_sync_does_not_lead_with_a_new_disk() {
    let desk = Desk::new();
    let cluster = desk.cluster("--nodes 3 --controllers 1");
    let written = |count| desk.measure(&format!("-b {} -t t -n {count} --acks all", cluster.servers));
    for id in [3, 2, 1] {
        // Node 2 has more than node 3, and all that was acknowledged.
        (id > 1).then(|| written(100));
        signal(cluster.pid_of(id), Signal::TERM);
        eventually("the node to end", || (!is_running(cluster.pid_of(id))).then_some(()));
    }
    std::fs::remove_dir_all(desk.path("cluster/node-1/data")).unwrap();
    let _nodes = [1, 3, 2].map(|id| {
        let mut node = restart(&desk, id);
        node.until_it_says("serves Kafka");
        node
    });
    assert_eq!(clients::offsets(&cluster.servers, "t"), (0, 200));
}

#[test]
fn an_idempotent_producer_outlives_its_topic() {
    let desk = Desk::new();
    let (_broker, address) = desk.broker("");
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &address).set("enable.idempotence", "true");
    let producer: BaseProducer<Acknowledged> = config.create_with_context(Acknowledged::default()).unwrap();
    let mut admin = crate::wire::Client::to(&address);
    for number in 0..2 {
        assert_eq!(admin.create(1, &[]), 0);
        producer
            .send(BaseRecord::<(), _, _>::with_opaque_to("t", number).payload("m"))
            .map_err(|(error, _)| error)
            .unwrap();
        producer.flush(DEADLINE).unwrap();
        let delete = DeleteTopicsRequest::default().with_topic_names(vec![TopicName("t".into())]);
        assert_eq!(admin.call(5, &delete).responses[0].error_code, 0);
    }
    assert_eq!(*producer.context().0.lock(), [0, 1]);
}
