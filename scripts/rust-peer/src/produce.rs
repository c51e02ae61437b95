//! The producers. Each sends until it is ended, or until a message fails.

use std::collections::VecDeque;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::Outcome;
use crate::load::{Load, Messages};

/// More than the messages in flight can fill, so that those are the only bound. Kafka allows an idempotent producer 5.
fn requests_in_flight(load: &Load) -> usize {
    if load.has_keys { 5 } else { 100 }
}

pub async fn run(client: &str, load: &Load) -> Outcome {
    match client {
        "kacrab" => with_kacrab(load).await,
        "krafka" => with_krafka(load).await,
        "partitionline" => with_partitionline(load).await,
        _ => Err(format!("there is no client {client}").into()),
    }
}

/// Of the messages that are due together, only the last one's delivery is awaited.
async fn drive<T, E: Error + 'static, F: Future<Output = Result<T, E>>>(
    load: &Load,
    mut send: impl AsyncFnMut(Option<Bytes>, Bytes) -> Outcome<F>,
) -> Outcome {
    let (mut messages, mut deliveries, mut in_flight) = (Messages::of(load)?, VecDeque::<(usize, F)>::new(), 0);
    loop {
        let count = messages.due().await?;
        while let Some((landed, delivery)) = deliveries.pop_front_if(|_| in_flight + count > load.in_flight) {
            delivery.await?;
            in_flight -= landed;
        }
        let mut last = None;
        for _ in 0..count {
            let (key, value) = messages.draw();
            last = Some(send(key, value).await?);
        }
        deliveries.extend(last.map(|delivery| (count, delivery)));
        in_flight += count;
    }
}

async fn with_kacrab(load: &Load) -> Outcome {
    use kacrab::producer::{Producer, ProducerRecord};
    let producer = Producer::from_map([
        ("bootstrap.servers", load.servers.clone()),
        ("acks", if load.has_keys { "all" } else { "1" }.to_owned()),
        ("enable.idempotence", load.has_keys.to_string()),
        ("linger.ms", load.linger_ms.to_string()),
        ("batch.size", load.batch_bytes.to_string()),
        ("max.request.size", load.request_bytes.to_string()),
        ("buffer.memory", (load.buffer_bytes() + if load.has_keys { 200 * load.batch_bytes } else { 0 }).to_string()),
        ("max.in.flight.requests.per.connection", requests_in_flight(load).to_string()),
        ("compression.type", load.codec.clone()),
        ("send.buffer.bytes", "-1".to_owned()),
        ("enable.metrics.push", "false".to_owned()),
    ])
    .await?;
    let topic = Arc::<str>::from(load.topic.as_str());
    // Until a first message has landed, the others would take a slower path.
    producer.send(ProducerRecord::new(Arc::clone(&topic), 0).value("first"))?.await?;
    drive(load, async |key, value| {
        let record = match key {
            Some(key) => ProducerRecord::unassigned(Arc::clone(&topic)).key(key),
            None => ProducerRecord::new(Arc::clone(&topic), 0),
        };
        Ok(producer.send(record.value(value))?)
    })
    .await
}

async fn with_krafka(load: &Load) -> Outcome {
    use krafka::producer::Acks;
    use krafka::{Compression, Kafka, Record};
    let kafka = Kafka::builder(&load.servers).max_in_flight_requests(requests_in_flight(load)).connect().await?;
    let producer = kafka
        .producer()
        .idempotent(load.has_keys)
        .acks(if load.has_keys { Acks::All } else { Acks::Leader })
        .linger(Duration::from_millis(load.linger_ms))
        .batch_size(load.batch_bytes)
        .max_request_size(load.request_bytes)
        .buffer_memory(load.buffer_bytes())
        .compression(match load.codec.as_str() {
            "lz4" => Compression::Lz4,
            "zstd" => Compression::Zstd,
            _ => Compression::None,
        })
        .metrics_push(false)
        .build()
        .await?;
    drive(load, async |key, value| {
        let record = Record::new(&load.topic, value);
        let record = match key {
            Some(key) => record.key(key),
            None => record.partition(0),
        };
        Ok(producer.enqueue(record).await?)
    })
    .await
}

async fn with_partitionline(load: &Load) -> Outcome {
    use partitionline::{Compression, Error, ProduceRecord, Producer, ProducerConfig};
    let mut config = ProducerConfig::bootstrap(load.servers.split(','));
    config.acks = if load.has_keys { -1 } else { 1 };
    config.enable_idempotence = load.has_keys;
    config.linger = Duration::from_millis(load.linger_ms);
    config.batch_records = load.in_flight;
    config.batch_bytes = load.batch_bytes;
    config.max_request_size = load.request_bytes;
    config.buffer_memory = load.buffer_bytes();
    config.connections = 1;
    config.max_in_flight = requests_in_flight(load);
    config.compression = Compression::from_name(&load.codec)?;
    let producer = Producer::new(config).await?;
    let (topic, mut messages) = (Arc::<str>::from(load.topic.as_str()), Messages::of(load)?);
    let mut is_stuck = false;
    loop {
        for _ in 0..messages.due().await? {
            let (key, value) = messages.draw();
            let mut record = ProduceRecord::to(Arc::clone(&topic)).value(value);
            record.partition = key.is_none().then_some(0);
            record.key = key;
            // A message that finds no room is dropped: only those that arrive are counted.
            match producer.try_send(record) {
                Ok(()) => is_stuck = false,
                Err(Error::QueueFull) if is_stuck => tokio::time::sleep(Duration::from_millis(1)).await,
                Err(Error::QueueFull) => {
                    is_stuck = true;
                    tokio::task::yield_now().await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}
