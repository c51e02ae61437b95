//! A plan as a result stores it.

use chronik_results::{MetadataKind, Workload};

use super::Plan;

impl Plan {
    pub(crate) fn to_workload(&self) -> Workload {
        let mut stored = Workload::default();
        stored.name = self.name.clone();
        stored.mode = self.mode;
        stored.metadata_kind = Some(self.metadata_kind).filter(|kind| *kind != MetadataKind::Topic);
        stored.validate = self.validate;
        stored.max_failures = self.max_failures;
        stored.local_cluster = self.local_cluster.clone();
        stored.scenario = self.scenario.clone();
        stored.topic = self.topics.name.clone();
        stored.topics = self.topics.count;
        stored.partitions = self.topics.partitions;
        stored.replication_factor = self.topics.replication_factor;
        stored.topic_config = self.topics.config.clone();
        stored.create_topic = self.topics.create;
        stored.delete_topic_after = self.topics.delete_after;
        stored.message_size = self.messages.size_bytes;
        stored.size_distribution = self.messages.size_distribution.clone();
        stored.key_pattern = self.messages.key_pattern;
        stored.payload_pattern = self.messages.payload_pattern;
        stored.payload_file = self.messages.payload_file.clone();
        stored.random_share = self.messages.random_share;
        stored.payload_pool = self.messages.payload_pool;
        stored.concurrency = self.pace.concurrency;
        stored.rate_limit = self.pace.rate_limit;
        stored.message_count = self.pace.message_count;
        stored.start_at = self.pace.start_at;
        stored.duration_s = self.pace.duration.as_secs_f64();
        stored.warmup_s = self.pace.warmup.as_secs_f64();
        stored.shard = self.pace.shard.map(|shard| shard.index);
        stored.shards = self.pace.shard.map(|shard| shard.count);
        stored.producers = self.producers.per_topic;
        stored.acks = self.producers.acks;
        stored.idempotent = self.producers.idempotent;
        stored.compression = self.producers.compression;
        stored.linger_ms = self.producers.linger_ms;
        stored.batch_size = self.producers.batch_bytes;
        stored.message_timeout_ms = self.producers.message_timeout_ms;
        stored.producer_settings = self.producers.settings.clone();
        stored.driver = self.clients.driver.name().to_owned();
        stored.like = self.clients.like;
        stored.request_timeout_ms = self.clients.request_timeout_ms;
        stored.client_config = self.clients.config_file.clone();
        stored.client_overrides = self.clients.overrides.clone();
        stored.client_settings = self.clients.settings.clone();
        stored.subscriptions = self.consumers.subscriptions;
        stored.consumers = self.consumers.per_subscription;
        stored.consumer_group = self.consumers.group.clone();
        stored.group_prefix = self.consumers.group_prefix.clone();
        stored.assign = self.consumers.assign;
        stored.auto_commit = self.consumers.auto_commit;
        stored.backlog_bytes = self.consumers.backlog_bytes;
        stored.backlog_drain = self.consumers.backlog_drain;
        stored.consumer_settings = self.consumers.settings.clone();
        self.store_optional(&mut stored);
        stored
    }

    /// Each of these is `None` in a run that does not use it.
    fn store_optional(&self, stored: &mut Workload) {
        let (messages, transactions) = (&self.messages, self.producers.transactions.as_ref());
        stored.rate_schedule = self.pace.schedule.as_ref().map(ToString::to_string);
        stored.keys = messages.keys;
        stored.zipf_exponent = messages.zipf_exponent;
        stored.headers = messages.headers.map(|headers| headers.count);
        stored.header_size = messages.headers.map(|headers| headers.value_bytes);
        stored.payload_lines = messages.payload_lines.as_ref().map(|(path, _)| path.clone());
        stored.transaction_size = transactions.and_then(|all| all.size);
        stored.transaction_time_s = transactions.and_then(|all| all.time).map(|time| time.as_secs_f64());
        stored.abort_share = transactions.map(|all| all.abort_share).filter(|share| *share > 0.0);
        stored.group_protocol = self.consumers.protocol;
        stored.assignor = self.consumers.assignor.map(|assignor| assignor.name().to_owned());
        stored.consumer_delay_s = Some(self.consumers.delay.as_secs_f64()).filter(|seconds| *seconds > 0.0);
    }
}
