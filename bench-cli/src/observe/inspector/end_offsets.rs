//! How much the logs of the run's topics grew, by their leaders' end offsets before and after it.

use std::collections::BTreeMap;
use std::time::Duration;

use chronik_client::{Client, Error, within};
use chronik_results::EndOffsets;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use kafka_protocol::ResponseError;
use tokio::time::{Instant, sleep};

const LEAST_TIMEOUT: Duration = Duration::from_millis(1500);
const TIMEOUT_PER_PARTITION: Duration = Duration::from_micros(100);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const BROKERS_AT_ONCE: usize = 16;

/// By topic and partition: its end, and its leader.
pub(super) type Ends = BTreeMap<(u32, i32), (i64, i32)>;

pub(super) struct Reader<'a> {
    client: &'a Client,
    topics: &'a [String],
    timeout: Duration,
}

fn growth(before: &Ends, after: &Ends, acknowledged: Option<u64>) -> EndOffsets {
    let mut found = EndOffsets::default();
    found.acknowledged = acknowledged;
    for (key, (end, leader)) in after {
        let appended = end.saturating_sub(before.get(key).map_or(0, |(start, _)| *start)).max(0) as u64;
        found.appended = found.appended.saturating_add(appended);
        if appended > found.busiest_appended {
            (found.busiest_topic, found.busiest_partition) = *key;
            (found.busiest_leader, found.busiest_appended) = (Some(*leader), appended);
        }
    }
    found
}

impl<'a> Reader<'a> {
    pub(super) fn new(client: &'a Client, topics: &'a [String], partitions: usize) -> Self {
        Self { client, topics, timeout: LEAST_TIMEOUT + TIMEOUT_PER_PARTITION * partitions as u32 }
    }

    async fn read(&self) -> Result<Ends, Error> {
        let (metadata, mut by_leader) = (self.client.metadata(Some(self.topics)).await?, BTreeMap::<_, Vec<_>>::new());
        for (name, topic) in self.topics.iter().zip(0..) {
            for (partition, found) in &metadata.topic(name)?.partitions {
                by_leader.entry(found.leader).or_default().push((topic, *partition));
            }
        }
        let metadata = &metadata;
        let each = by_leader.into_iter().map(|(leader, keys): (i32, Vec<(u32, i32)>)| async move {
            let address = metadata.brokers.get(&leader).ok_or(ResponseError::LeaderNotAvailable)?;
            let wanted: Vec<_> =
                keys.iter().map(|(topic, partition)| (self.topics[*topic as usize].as_str(), *partition)).collect();
            let ends = self.client.log_ends(address, &wanted).await?;
            keys.into_iter().zip(ends).map(|(key, end)| Ok((key, (end?, leader)))).collect::<Result<Vec<_>, Error>>()
        });
        let all: Vec<Vec<_>> =
            stream::iter(each.collect::<Vec<_>>()).buffer_unordered(BROKERS_AT_ONCE).try_collect().await?;
        Ok(all.into_iter().flatten().collect())
    }

    /// Reads until `is_final` holds or the time is up, and gives the last reading.
    async fn settled(&self, is_final: impl Fn(&Ends) -> bool) -> Option<Ends> {
        let (deadline, mut last) = (Instant::now() + self.timeout, None);
        while Instant::now() < deadline {
            match within(deadline - Instant::now(), self.read()).await {
                Ok(ends) if is_final(&ends) => return Some(ends),
                Ok(ends) => last = Some(ends),
                Err(error) if error.is_retriable() => {}
                Err(_) => break,
            }
            sleep(RETRY_PAUSE).await;
        }
        last
    }

    pub(super) async fn before(&self) -> Option<Ends> {
        self.settled(|_| true).await
    }

    /// A broker may tell its high watermark, which trails an `acks=1` write, so a shortfall has to last.
    pub(super) async fn growth_since(&self, before: &Ends, acknowledged: Option<u64>) -> Option<EndOffsets> {
        let after = self.settled(|after| Some(growth(before, after, None).appended) >= acknowledged).await?;
        Some(growth(before, &after, acknowledged))
    }
}
