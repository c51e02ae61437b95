//! Handles on the broker's insides, for the microbenchmarks and the fuzzer.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use chronik_client::sasl::Mechanism;
use chronik_wire::batch;
use uuid::Uuid;

use crate::config::{Address, SaslSettings};
use crate::ids::{NodeId, Offset, TopicId};
use crate::log::{Log, ReadLimit, RealDisk, Storage, find_time};
use crate::metadata::controller::{Command, NewTopic, Placement, Policy, decide};
use crate::metadata::{
    Acl, Image, Operation, PatternType, Permission, Record, Registration, ResourceType, ScramMechanism, Subject,
    Verdict,
};
use crate::quorum::{decode_any, load_image, save_image};
use crate::security::{Login, credential};

const SEGMENT_BYTES: u64 = 16 << 20;
const KEPT_SEGMENTS: usize = 4;
const TOPIC_PARTITIONS: u32 = 10;

/// A partition's log on a real disk, which keeps its newest few segments.
pub struct LogRig(Log);

impl LogRig {
    pub fn new(dir: &Path) -> Self {
        Self(Log::new(Storage::new(Arc::new(RealDisk::new(16))), dir.join("log")))
    }

    /// Opens what is in `dir`, and reads all of it.
    pub fn recover(dir: &Path) -> io::Result<()> {
        let (mut log, mut bytes) =
            (Log::recover(Storage::new(Arc::new(RealDisk::new(16))), dir.to_owned())?, Vec::new());
        log.read(log.start(), ReadLimit { end: log.end(), max_bytes: 1 << 20, at_least_one: true }, &mut bytes)?;
        find_time(0, log.start()..log.end(), |timestamp, from| log.batch_at_time(timestamp, from)).map(drop)
    }

    pub fn append(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        let log = &mut self.0;
        batch::assign(bytes, log.end().0, 0);
        log.append(bytes, SEGMENT_BYTES)?;
        let oldest = log.segments().next().filter(|_| log.segments().count() > KEPT_SEGMENTS);
        oldest.map_or(Ok(()), |oldest| log.remove_below(oldest.end, log.end()).map(drop))
    }

    /// Reads from the record that is `place` after the log's start, counted round and round.
    pub fn read(&mut self, place: i64, max_bytes: usize, out: &mut Vec<u8>) -> io::Result<()> {
        let (start, end) = (self.0.start().0, self.0.end());
        self.0.read(Offset(start + place % (end.0 - start)), ReadLimit { end, max_bytes, at_least_one: true }, out)
    }
}

/// The history of a cluster of three, as its controller decided it.
#[derive(Default)]
pub struct MetadataRig {
    image: Image,
    entries: Vec<Vec<Record>>,
}

impl MetadataRig {
    /// In topics of ten partitions with three replicas.
    pub fn with_partitions(partitions: u32) -> Self {
        let mut rig = Self::default();
        for id in (1..=3).map(NodeId) {
            let (address, incarnation) = (Address::loopback(1), Uuid::new_v4());
            let (kafka, internal, metrics) = (Some(address.clone()), address.clone(), address);
            rig.carry_out(&Command::Register(Registration { id, incarnation, kafka, internal, metrics }));
            rig.carry_out(&Command::SetActive(id, rig.image.node(id).expect("it has registered").epoch, true));
        }
        for number in 0..partitions / TOPIC_PARTITIONS {
            rig.carry_out(&Command::CreateTopic(NewTopic {
                id: TopicId(Uuid::new_v4()),
                name: format!("topic-{number}"),
                placement: Placement::Spread { partitions: TOPIC_PARTITIONS, replication: 3 },
                configs: Default::default(),
                validate_only: false,
            }));
        }
        rig
    }

    fn carry_out(&mut self, command: &Command) {
        let records = decide(&self.image, command, Policy { restore_preferred_leaders: true }).expect("it is valid");
        self.image.apply(&records);
        self.entries.push(records);
    }

    /// Replays the history from nothing, and gives the number of partitions.
    pub fn replay(&self) -> usize {
        let mut image = Image::default();
        for records in &self.entries {
            image.apply(records);
        }
        image.partition_count()
    }

    pub fn write_snapshot(&self, dir: &Path, index: u64) -> io::Result<()> {
        save_image(dir, &self.image, index)
    }

    /// Gives the number of partitions.
    pub fn load_snapshot(dir: &Path) -> io::Result<usize> {
        Ok(load_image(dir)?.partition_count())
    }
}

/// ACLs that each let one user write to one topic. A tenth of them are on `topic-0`.
pub struct AclRig(Image);

impl AclRig {
    pub fn with_acls(count: usize) -> Self {
        let mut image = Image::default();
        for number in 0..count {
            let acl = Acl {
                resource_type: ResourceType::Topic,
                pattern_type: PatternType::Literal,
                name: format!("topic-{}", if number % 10 == 0 { 0 } else { number }),
                principal: format!("User:user-{number}"),
                host: "*".to_owned(),
                operation: Operation::Write,
                permission: Permission::Allow,
            };
            image.apply(&[Record::Acl(Arc::new(acl))]);
        }
        Self(image)
    }

    pub fn may_write(&self, principal: &str, topic: &str) -> bool {
        let who = Subject { principal, host: "127.0.0.1" };
        self.0.acls.judge(who, Operation::Write, ResourceType::Topic, topic) == Verdict::Allowed
    }
}

/// Sends a stranger's messages to a login by each mechanism, and tells whether one got in. The user `al` exists, with
/// secrets that nobody knows.
pub fn stranger_logs_in(messages: &[&[u8]]) -> bool {
    let mut image = Image::default();
    for (mechanism, key_bytes) in ScramMechanism::BOTH.into_iter().zip([32, 64]) {
        let stored = credential(mechanism, b"salt", 4096, &Uuid::new_v4().as_bytes().repeat(key_bytes / 16));
        image.apply(&[Record::Scram("al".into(), mechanism, stored.map(Arc::new))]);
    }
    let mechanisms = vec![Mechanism::Plain, Mechanism::ScramSha256, Mechanism::ScramSha512];
    let passwords = [("al".to_owned(), Uuid::new_v4().to_string().into())].into();
    let settings = Arc::new(SaslSettings { mechanisms, passwords, session_lifetime: None });
    settings.mechanisms.iter().any(|mechanism| {
        let (mut login, mut nonce) = (Login::new(Arc::clone(&settings)), String::new());
        login.begin(mechanism.name()).expect("it is offered");
        for message in messages {
            // `$` stands for the nonce of the last answer, which a fuzzer could not guess.
            let message = Vec::from_iter(message.split(|byte| *byte == b'$')).join(nonce.as_bytes());
            let answer = login.step(&message, &image, Instant::now()).unwrap_or_default();
            nonce = answer.split(',').next().unwrap_or_default().to_owned();
        }
        login.has_succeeded_once()
    })
}

/// Decodes the bytes as a frame from another node, and as metadata records. Gives the number of those.
pub fn decode_from_peer(bytes: &[u8]) -> usize {
    decode_any(bytes).len()
}
