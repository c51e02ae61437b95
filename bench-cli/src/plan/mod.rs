//! What a run is to do. It is checked before the run, and nothing changes it afterwards: what a run finds out goes
//! into its result.

mod schedule;
mod stored;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chronik_client::EntryKind;
use chronik_results::{
    Acks, Compression, GroupProtocol, KeyPattern, Like, LocalCluster, MetadataKind, Mode, PayloadPattern,
};
use jiff::Timestamp;
pub(crate) use schedule::{RatePart, Schedule};

pub(crate) const METADATA_KINDS: [(&str, MetadataKind); 5] = [
    (MetadataKind::Topic.as_str(), MetadataKind::Topic),
    (MetadataKind::Acl.as_str(), MetadataKind::Acl),
    (MetadataKind::Quota.as_str(), MetadataKind::Quota),
    (MetadataKind::Scram.as_str(), MetadataKind::Scram),
    (MetadataKind::Config.as_str(), MetadataKind::Config),
];

/// `None` for topics.
pub(crate) fn entry_kind(kind: MetadataKind) -> Option<EntryKind> {
    match kind {
        MetadataKind::Acl => Some(EntryKind::Acl),
        MetadataKind::Quota => Some(EntryKind::Quota),
        MetadataKind::Scram => Some(EntryKind::Scram),
        MetadataKind::Config => Some(EntryKind::Config),
        _ => None,
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Plan {
    /// From a workload file.
    pub(crate) name: Option<String>,
    pub(crate) mode: Mode,
    /// What metadata mode creates and deletes.
    pub(crate) metadata_kind: MetadataKind,
    pub(crate) topics: Topics,
    pub(crate) messages: Messages,
    pub(crate) pace: Pace,
    pub(crate) clients: Clients,
    pub(crate) producers: Producers,
    pub(crate) consumers: Consumers,
    /// Whether each acknowledged message is read back and checked.
    pub(crate) validate: bool,
    pub(crate) max_failures: Option<u64>,
    /// Without its secrets.
    pub(crate) local_cluster: Option<LocalCluster>,
    /// The name of a built-in scenario, or the path of a file.
    pub(crate) scenario: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Topics {
    /// With several topics, the start of each one's name.
    pub(crate) name: String,
    pub(crate) count: u32,
    /// What is asked for, of each topic. `None` is the cluster's choice.
    pub(crate) partitions: Option<u32>,
    pub(crate) replication_factor: Option<u16>,
    /// For topics that the run creates.
    pub(crate) config: BTreeMap<String, String>,
    pub(crate) create: bool,
    pub(crate) delete_after: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Messages {
    /// The mean, where sizes vary.
    pub(crate) size_bytes: u64,
    /// Each size in bytes with its weight. Empty if all messages have one size.
    pub(crate) size_distribution: Vec<(u64, u64)>,
    pub(crate) key_pattern: KeyPattern,
    /// How many different keys there are, if that is bounded.
    pub(crate) keys: Option<u64>,
    /// With the Zipf pattern.
    pub(crate) zipf_exponent: Option<f64>,
    pub(crate) headers: Option<Headers>,
    pub(crate) payload_pattern: PayloadPattern,
    /// The path of a file with one payload on each line, and the size of the longest.
    pub(crate) payload_lines: Option<(String, u64)>,
    pub(crate) payload_file: Option<String>,
    /// The share of each payload that is random, with zeros after it.
    pub(crate) random_share: Option<f64>,
    /// How many different payloads there are.
    pub(crate) payload_pool: Option<u64>,
}

/// On each record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Headers {
    pub(crate) count: u32,
    pub(crate) value_bytes: u64,
}

/// A transaction ends at whichever limit comes first. It has at least one.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Transactions {
    pub(crate) size: Option<u64>,
    pub(crate) time: Option<Duration>,
    pub(crate) abort_share: f64,
    /// The `transactional.id` of the client's settings. It is never used as it is: the run's own ids start with it.
    pub(crate) id_prefix: Option<String>,
}

/// How a group's partitions are dealt to its members.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Assignor {
    Range,
    RoundRobin,
    CooperativeSticky,
    Uniform,
}

impl Assignor {
    /// As `--assignor` and librdkafka spell it.
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
            Self::CooperativeSticky => "cooperative-sticky",
            Self::Uniform => "uniform",
        }
    }
}

/// How fast and for how long. Rate, count and concurrency are those of all shards together.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Pace {
    /// Messages a second; 0 is a closed loop. Under a schedule, its mean.
    pub(crate) rate_limit: u64,
    pub(crate) schedule: Option<Arc<Schedule>>,
    /// Messages or metadata operations in flight. In `consume`, the most consumers for a topic.
    pub(crate) concurrency: u64,
    /// 0 is no limit.
    pub(crate) message_count: u64,
    /// Zero is until interrupted, or until `message_count`.
    pub(crate) duration: Duration,
    pub(crate) warmup: Duration,
    /// When the warm-up begins.
    pub(crate) start_at: Option<Timestamp>,
    pub(crate) shard: Option<Shard>,
}

/// This process's part of a run on many machines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shard {
    /// From 0.
    pub(crate) index: u32,
    pub(crate) count: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum DriverKind {
    #[default]
    Rdkafka,
    Native,
}

/// What holds for every client. Its times are Kafka settings, which count milliseconds.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Clients {
    pub(crate) driver: DriverKind,
    pub(crate) like: Option<Like>,
    pub(crate) request_timeout_ms: u64,
    /// The path of `--client-config`.
    pub(crate) config_file: Option<String>,
    /// The `-X` settings that are no secrets.
    pub(crate) overrides: BTreeMap<String, String>,
    /// What the file and `-X` gave for every client, under librdkafka's names and without secrets.
    pub(crate) settings: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Producers {
    pub(crate) per_topic: u16,
    pub(crate) acks: Acks,
    pub(crate) idempotent: bool,
    pub(crate) compression: Compression,
    pub(crate) linger_ms: u64,
    pub(crate) batch_bytes: u64,
    pub(crate) message_timeout_ms: u64,
    pub(crate) transactions: Option<Transactions>,
    /// What the driver is told. Empty where the mode sends nothing.
    pub(crate) settings: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Consumers {
    /// Groups that each read all of a topic, if the run reads back.
    pub(crate) subscriptions: u16,
    pub(crate) per_subscription: u16,
    /// `None` is a fresh group for the run.
    pub(crate) group: Option<String>,
    /// The `group.id` of a client's file. It is never joined: a fresh group's name starts with it.
    pub(crate) group_prefix: Option<String>,
    /// Consumers are dealt their partitions, and join no group.
    pub(crate) assign: bool,
    /// If one was asked for, in which case the consumers are librdkafka's.
    pub(crate) protocol: Option<GroupProtocol>,
    pub(crate) assignor: Option<Assignor>,
    /// What each record costs a consumer.
    pub(crate) delay: Duration,
    /// How many more members each group has ready, for a scenario to add.
    pub(crate) spares: usize,
    /// Whether a scenario may kill members.
    pub(crate) can_be_killed: bool,
    pub(crate) auto_commit: bool,
    /// Consumers wait until this much has been written; 0 is none.
    pub(crate) backlog_bytes: u64,
    /// The share of the backlog that has to be read before the duration begins to count.
    pub(crate) backlog_drain: Option<f64>,
    /// What the driver is told. Empty where the mode reads nothing.
    pub(crate) settings: BTreeMap<String, String>,
}

impl Plan {
    /// Whether the run reads back what it sends, and so stamps each payload.
    pub(crate) fn reads_back(&self) -> bool {
        self.mode == Mode::RoundTrip || (self.mode == Mode::Produce && self.validate)
    }

    pub(crate) fn is_native(&self) -> bool {
        self.clients.driver == DriverKind::Native
    }

    pub(crate) fn has_native_consumers(&self) -> bool {
        self.is_native() && self.consumers.protocol.is_none()
    }

    pub(crate) fn has_share_group(&self) -> bool {
        self.consumers.protocol == Some(GroupProtocol::Share)
    }

    /// In `consume`, the consumers of a topic. Only a share group has work for more than one to a partition.
    pub(crate) fn consume_group_size(&self, partitions: u64) -> u64 {
        if self.has_share_group() { self.pace.concurrency } else { self.pace.concurrency.min(partitions) }
    }
}

impl Topics {
    /// The name of each topic that carries the load.
    pub(crate) fn names(&self) -> Vec<String> {
        match self.count {
            0 | 1 => vec![self.name.clone()],
            count => (0..count).map(|number| format!("{}-{number}", self.name)).collect(),
        }
    }
}

impl Messages {
    pub(crate) fn largest_bytes(&self) -> u64 {
        let longest_line = self.payload_lines.iter().map(|(_, bytes)| *bytes);
        self.size_distribution.iter().map(|(bytes, _)| *bytes).chain(longest_line).fold(self.size_bytes, u64::max)
    }

    /// At most what the headers add to a record.
    pub(crate) fn header_bytes(&self) -> u64 {
        const NAME_AND_LENGTHS_BYTES: u64 = 16;
        self.headers.map_or(0, |headers| u64::from(headers.count) * (NAME_AND_LENGTHS_BYTES + headers.value_bytes))
    }
}

impl Pace {
    /// The measured window, if it has a length.
    pub(crate) fn window(&self) -> Option<Duration> {
        Some(self.duration).filter(|duration| !duration.is_zero())
    }

    /// How long after the window's start a message is due. They are numbered from 0, over all shards. `None` in a
    /// closed loop.
    pub(crate) fn offset_ns(&self, number: u64) -> Option<u64> {
        match &self.schedule {
            Some(schedule) => Some(schedule.offset_ns(number)),
            None => (u128::from(number) * 1_000_000_000).checked_div(self.rate_limit.into()).map(|ns| ns as u64),
        }
    }

    pub(crate) fn shard_count(&self) -> u64 {
        self.shard.map_or(1, |shard| shard.count.into())
    }
}

impl DriverKind {
    /// As `--driver` takes it, and as a result stores it.
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Rdkafka => "rdkafka",
            Self::Native => "native",
        }
    }
}

impl Clients {
    pub(crate) fn has_tls(&self) -> bool {
        self.settings.get("security.protocol").is_some_and(|protocol| protocol.to_lowercase().ends_with("ssl"))
    }
}
