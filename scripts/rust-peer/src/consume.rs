//! The consumers. Each reads one partition from its start, and prints how much it has read.

use std::time::Duration;

use crate::Outcome;

const POLL: Duration = Duration::from_secs(10);

pub struct Backlog<'a> {
    pub servers: &'a str,
    pub topic: &'a str,
    pub count: usize,
    pub fetch_bytes: i32,
}

#[derive(Default, serde::Serialize)]
struct Counts {
    records: usize,
    bytes: usize,
}

impl Counts {
    fn add<'a>(&mut self, values: impl Iterator<Item = &'a Option<bytes::Bytes>>) {
        for value in values {
            self.records += 1;
            self.bytes += value.as_ref().map_or(0, bytes::Bytes::len);
        }
    }
}

pub async fn run(client: &str, backlog: &Backlog<'_>) -> Outcome {
    let mut counts = Counts::default();
    let read = async {
        match client {
            "kacrab" => with_kacrab(backlog, &mut counts).await,
            "krafka" => with_krafka(backlog, &mut counts).await,
            "partitionline" => with_partitionline(backlog, &mut counts).await,
            _ => Err(format!("there is no client {client}").into()),
        }
    };
    tokio::time::timeout(Duration::from_secs(100), read).await??;
    println!("{}", serde_json::to_string(&counts)?);
    Ok(())
}

async fn with_kacrab(backlog: &Backlog<'_>, counts: &mut Counts) -> Outcome {
    let mut consumer = kacrab::consumer::Consumer::from_map([
        ("bootstrap.servers", backlog.servers),
        ("auto.offset.reset", "earliest"),
        ("enable.auto.commit", "false"),
        ("max.partition.fetch.bytes", &backlog.fetch_bytes.to_string()),
        ("max.poll.records", "1000000"),
        ("receive.buffer.bytes", "-1"),
        ("check.crcs", "false"),
        ("enable.metrics.push", "false"),
    ])
    .await?;
    consumer.assign([kacrab::common::TopicPartition::new(backlog.topic, 0)])?;
    while counts.records < backlog.count {
        counts.add(consumer.poll(POLL).await?.iter().map(|record| &record.value));
    }
    Ok(())
}

async fn with_krafka(backlog: &Backlog<'_>, counts: &mut Counts) -> Outcome {
    let kafka = krafka::Kafka::builder(backlog.servers).connect().await?;
    let consumer = kafka
        .consumer_without_group()
        .auto_offset_reset(krafka::consumer::AutoOffsetReset::Earliest)
        .max_partition_fetch_bytes(backlog.fetch_bytes)
        .max_poll_records(100_000)
        .max_buffered_records(100_000)
        .metrics_push(false)
        .build()
        .await?;
    consumer.assign(backlog.topic, vec![0]).await?;
    while counts.records < backlog.count {
        counts.add(consumer.poll(POLL).await?.iter().map(|record| &record.value));
    }
    Ok(())
}

async fn with_partitionline(backlog: &Backlog<'_>, counts: &mut Counts) -> Outcome {
    let mut config = partitionline::ConsumerConfig::bootstrap(backlog.servers.split(','));
    config.max_partition_fetch_bytes = backlog.fetch_bytes;
    config.max_poll_records = None;
    let mut consumer = partitionline::Consumer::new(config).await?;
    consumer.assign(backlog.topic, 0, 0).await?;
    while counts.records < backlog.count {
        counts.add(consumer.fetch().await?.iter().map(|record| &record.value));
    }
    Ok(())
}
