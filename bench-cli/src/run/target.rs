//! Reaching the cluster, and getting the topic ready.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use chronik_results::{Acks, Compression, Mode, RunResult, TargetKind, Warning, Workload};

use crate::driver::rdkafka::{Admin, Creation, TopicState};
use crate::driver::{Access, Shape, native};
use crate::failure::{Failure, Outcome};
use crate::interrupt;

const REACH_PATIENCE: Duration = Duration::from_secs(10);
/// For every partition to have a leader.
const TOPIC_PATIENCE: Duration = Duration::from_secs(60);
/// Kafka calls a topic unknown until the creation that it has begun is done.
const CREATION_PATIENCE: Duration = Duration::from_secs(5);

/// How many brokers the cluster has.
pub(super) fn reach(admin: &Admin, servers: &str, topic: &str) -> Outcome<u32> {
    // Short waits keep Ctrl-C prompt, and longer ones let a distant cluster answer.
    let (began, mut patience) = (Instant::now(), Duration::from_millis(500));
    let brokers = interrupt::retry(REACH_PATIENCE, || {
        patience += Duration::from_millis(500);
        Ok(admin.count_brokers(topic, patience.min(REACH_PATIENCE.saturating_sub(began.elapsed()))))
    })?;
    brokers.ok_or_else(|| {
        let cause = format!("no broker answered at {servers} within 10 s ({})", why_silent(servers));
        Failure::could_not_run(
            cause,
            "Start one with `chronik-bench cluster`, or give --nodes 3 in place of an address.",
        )
    })
}

fn why_silent(servers: &str) -> String {
    let first = servers.split(',').next().unwrap_or_default();
    let Ok(addresses) = first.to_socket_addrs() else { return "the host name is unknown".to_owned() };
    let mut errors = Vec::new();
    for address in addresses.take(2) {
        match TcpStream::connect_timeout(&address, Duration::from_millis(500)) {
            Ok(_) => return "it takes connections, but does not answer in plaintext Kafka; for TLS or SASL, give a --client-config".to_owned(),
            Err(error) => errors.push((address.is_ipv4(), error.kind().to_string())),
        }
    }
    errors.into_iter().max().map_or_else(|| "the host has no address".to_owned(), |(_, error)| error)
}

pub(super) struct Topic {
    pub(super) shape: Shape,
    /// The controller told this run that it created the topic.
    is_ours: bool,
}

/// A client retries such a write until it times out, and would never tell why. Only our broker is known to
/// refuse it: Kafka 4 caps the setting at the number of replicas.
pub(super) fn check_in_sync(draft: &RunResult) -> Outcome {
    let workload = &draft.workload;
    let needed = draft.target.settings.get("min.insync.replicas").and_then(|count| count.parse::<u16>().ok());
    let needed = needed.filter(|_| draft.target.settings.contains_key("log.flush.before.ack"));
    match needed.zip(workload.replication_factor) {
        Some((needed, has)) if needed > has && workload.acks == Acks::All && !workload.producer_settings.is_empty() => {
            Err(Failure::could_not_run(
                format!(
                    "every write to topic `{}` would get NOT_ENOUGH_REPLICAS: it has {has}, and min.insync.replicas is {needed}",
                    workload.topic
                ),
                "Use a topic with more replicas, a lower min.insync.replicas, or --acks 1.",
            ))
        }
        _ => Ok(()),
    }
}

pub(super) fn codec_warning(workload: &Workload, unusable: &[Compression]) -> Option<Warning> {
    let message = "The broker does not advertise the requests that librdkafka ties this codec to, so messages went \
                   uncompressed. Use --compression gzip or snappy.";
    let is_unused = unusable.contains(&workload.compression) && !workload.producer_settings.is_empty();
    (is_unused && !native::drives(workload)).then(|| Warning::new("not_compressed", message))
}

fn missing(topic: &str, why: &str, remedy: &str) -> Failure {
    Failure::could_not_run(format!("topic `{topic}` does not exist{why}"), remedy)
}

/// Returns once every partition has a leader, and records the topic's real shape.
pub(super) fn prepare_topic(admin: &Admin, access: &Access, name: &str, draft: &mut RunResult) -> Outcome<Topic> {
    let workload = &draft.workload;
    let will_produce = workload.mode != Mode::Consume || draft.target.kind == TargetKind::Local;
    let (mut creation, mut on_demand) = (None, None);
    if interrupt::retry(REACH_PATIENCE, || admin.look_at(name))? == Some(TopicState::Missing) {
        // Only CreateTopics proves whose topic it is, and nothing is deleted without that proof.
        if workload.create_topic {
            creation = Some(admin.create(name)?);
        } else if !will_produce {
            return Err(missing(
                name,
                ", so there is nothing to consume",
                "Fill it first, by a produce run with --create-topic.",
            ));
        } else if workload.delete_topic_after {
            creation = admin.create(name).ok();
        }
        if matches!(creation, None | Some(Creation::Unsupported)) {
            on_demand = Some(Admin::new(access, workload, true)?);
        }
    }
    let began = Instant::now();
    let shape = interrupt::retry(TOPIC_PATIENCE, || match on_demand.as_ref().unwrap_or(admin).look_at(name)? {
        Some(TopicState::Ready(shape)) => Ok(Some(shape)),
        Some(TopicState::Missing) if on_demand.is_some() && began.elapsed() >= CREATION_PATIENCE => {
            Err(match creation {
                None => missing(
                    name,
                    ", and the cluster does not create topics on demand",
                    "Add --create-topic, or name a topic that exists.",
                ),
                Some(_) => Failure::could_not_run(
                    format!(
                        "topic `{name}` does not exist, and this broker does not serve the request behind --create-topic"
                    ),
                    "Create it with the broker's own tools.",
                ),
            })
        }
        _ => Ok(None),
    })?;
    let shape = shape.ok_or_else(|| {
        Failure::could_not_run(
            format!("a partition of topic `{name}` had no leader for 60 s"),
            "Check that the brokers are up.",
        )
    })?;

    let differs = workload.partitions.is_some_and(|asked| asked != shape.partitions)
        || workload.replication_factor.is_some_and(|asked| asked != shape.replication);
    if differs {
        let Shape { partitions, replication, .. } = shape;
        let message = format!(
            "Topic `{name}` has partitions {partitions} and replication {replication}, which is not what was asked for. \
             For another shape, give a new --topic with --create-topic."
        );
        draft.warnings.push(Warning::new("topic_shape", message));
    }
    if !draft.workload.topic_config.is_empty() && creation != Some(Creation::Created) {
        let found = admin.topic_settings(name, REACH_PATIENCE / 2);
        if let Some((setting, _)) =
            draft.workload.topic_config.iter().find(|(setting, value)| found.get(*setting) != Some(value))
        {
            let message = format!(
                "Topic `{name}` was there already, and may not have the `{setting}` that was asked for. Give a new --topic."
            );
            draft.warnings.push(Warning::new("topic_shape", message));
        }
    }
    // Further topics are held against the first.
    draft.workload.partitions = Some(shape.partitions);
    draft.workload.replication_factor = Some(shape.replication);
    Ok(Topic { shape, is_ours: creation == Some(Creation::Created) })
}

impl Topic {
    /// Acts on `--delete-topic-after`. The warning says why the topic is still there.
    pub(super) fn dispose(self, admin: &Admin, workload: &Workload) -> Option<Warning> {
        let why = match (workload.delete_topic_after, self.is_ours) {
            (false, _) => return None,
            (true, true) => admin.delete(&self.shape.name).err()?.cause,
            (true, false) => "this run did not create it".to_owned(),
        };
        Some(Warning::new(
            "topic_kept",
            format!("Topic `{}` was kept: {why}. Delete it with the cluster's own tools.", self.shape.name),
        ))
    }
}
