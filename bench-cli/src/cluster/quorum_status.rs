//! Each node's status as the quorum's leader describes it, for clusters that offer only the Kafka protocol.

use std::time::{Duration, Instant};

use chronik_client::Client;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::Mutex;

use super::NodeStatus;
use crate::quorum::{Description, describe_request};

/// One answer serves all nodes that are asked about within this time.
const FRESH: Duration = Duration::from_millis(20);
/// A follower's fetch waits at the leader for half a second. Of one that has been silent for much longer, the
/// leader has only old news.
const IN_TOUCH_MS: i64 = 2000;

struct Answer {
    asked_at: Instant,
    came_at: Instant,
    quorum: Option<Description>,
}

#[derive(Default)]
struct Last {
    answer: Option<Answer>,
    highest_term: i32,
}

pub(super) struct QuorumStatus {
    client: Client,
    last: Mutex<Last>,
}

fn status_in(quorum: &Description, asked_at: Instant, id: i32) -> NodeStatus {
    let mut members = quorum.voters.iter().chain(&quorum.learners).filter(|member| member.id == id);
    let member = members.find(|one| one.silent_ms.is_some_and(|ms| ms < IN_TOUCH_MS));
    let silence = member.and_then(|member| member.silent_ms).map(|ms| Duration::from_millis(ms as u64));
    let lag = member.and_then(|member| member.lag).filter(|_| quorum.committed >= 0);
    NodeStatus {
        is_serving: lag.is_some(),
        leader: Some(quorum.leader).filter(|id| *id >= 0),
        term: quorum.term.try_into().ok(),
        applied_index: lag.map(|lag| quorum.committed - lag - 1),
        heard_at: silence.and_then(|silence| asked_at.checked_sub(silence)),
        ..NodeStatus::default()
    }
}

/// Asks at all of `addresses`. A controller answers only if it leads, and a broker passes the request on.
async fn describe(client: &Client, addresses: &[String], least_term: i32) -> Option<Description> {
    let ask =
        async |address: &String| Description::of(&client.call(address, &describe_request(), 0..=2).await.ok()?).ok();
    let (mut answers, mut found) = (FuturesUnordered::from_iter(addresses.iter().map(ask)), None);
    // A request that is given up costs its connection, so the others get a moment after the first answer.
    while let Ok(Some(answer)) =
        tokio::time::timeout(if found.is_some() { FRESH } else { Duration::MAX }, answers.next()).await
    {
        found = found.or(answer.filter(|quorum| quorum.term >= least_term));
    }
    found
}

impl QuorumStatus {
    pub(super) fn new(client: Client) -> Self {
        Self { client, last: Mutex::default() }
    }

    /// The one that gave the last answer.
    pub(super) fn leader(&self) -> Option<i32> {
        Some(self.last.try_lock().ok()?.answer.as_ref()?.quorum.as_ref()?.leader)
    }

    /// `None` while no leader answers at `addresses`.
    pub(super) async fn of(&self, id: i32, addresses: &[String]) -> Option<NodeStatus> {
        let mut last = self.last.lock().await;
        if last.answer.as_ref().is_none_or(|answer| answer.came_at.elapsed() > FRESH) {
            // If this reading is given up, the next must not rely on the one before.
            last.answer = None;
            let asked_at = Instant::now();
            // A leader that was paused or cut off does not know at once that it has been replaced.
            let quorum = describe(&self.client, addresses, last.highest_term).await;
            last.highest_term = quorum.as_ref().map_or(last.highest_term, |quorum| quorum.term);
            last.answer = Some(Answer { asked_at, came_at: Instant::now(), quorum });
        }
        let answer = last.answer.as_ref()?;
        Some(status_in(answer.quorum.as_ref()?, answer.asked_at, id))
    }
}
