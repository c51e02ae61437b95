//! Pings one broker at a steady pace, on a connection of its own. Some pings also ask where its replicas end: each
//! request that wakes an idle Kafka broker costs it about as much, whatever it asks.

use std::time::Duration;

use chronik_client::{Connector, Error, Pinger, within};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::Notes;
use super::ping_log::PingLog;
use super::replica_lag;

const PERIOD: Duration = Duration::from_millis(50);
const MOST_PINGS_A_SECOND: u32 = 500;
/// A broker that is silent for longer gets no more until it answers.
const MOST_IN_FLIGHT: usize = 100;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// In pings' periods.
const RECONNECT_PAUSE: u32 = 5;

pub(super) fn period(brokers: usize) -> Duration {
    PERIOD.max(Duration::from_secs(brokers as u64) / MOST_PINGS_A_SECOND)
}

/// Shows `enter` the broker's log and the time. It gives the spans that have ended.
fn note<S: IntoIterator<Item = chronik_results::Span>>(
    notes: &Mutex<Notes>,
    id: i32,
    enter: impl FnOnce(&mut PingLog, f64) -> S,
) {
    let mut notes = notes.lock();
    let now_s = notes.now_s();
    let Notes { heartbeat, pings, spans, .. } = &mut *notes;
    let log = pings.get_mut(&id).expect("the log is made first");
    log.excuse(|sent_s| heartbeat.stalled_since(sent_s), now_s);
    enter(log, now_s).into_iter().for_each(|span| spans.add(span));
}

async fn exchange(
    mut pinger: Pinger<'_>,
    (id, period): (i32, Duration),
    replicas: &mut replica_lag::Reader<'_>,
    notes: &Mutex<Notes>,
) -> Result<(), Error> {
    let mut ticks = notes.lock().ticks(period);
    loop {
        tokio::select! {
            biased;
            answer = pinger.answer(), if pinger.in_flight() > 0 => {
                let (found, mut times_s) = (answer?, None);
                note(notes, id, |log, now_s| {
                    times_s = log.oldest_sent_s().zip(Some(now_s));
                    log.answered(now_s)
                });
                if let Some((found, times_s)) = found.zip(times_s) {
                    let Notes { ends, spans, .. } = &mut *notes.lock();
                    replicas.read(found, times_s, ends).into_iter().for_each(|lag| spans.add(lag));
                }
            }
            _ = ticks.tick() => {
                if let Some(tcp) = pinger.tcp_state() {
                    note(notes, id, |log, now_s| log.tcp(tcp.unacknowledged, tcp.resent, now_s));
                }
                if pinger.in_flight() == 0 && pinger.connection().is_login_due() {
                    within(CONNECT_TIMEOUT, pinger.connection().log_in()).await?;
                }
                if pinger.in_flight() < MOST_IN_FLIGHT && !pinger.connection().is_login_due() {
                    let mut reads_ends = false;
                    note(notes, id, |log, now_s| {
                        log.sent(now_s);
                        reads_ends = replicas.asks_at(now_s);
                        None
                    });
                    pinger.send(reads_ends).await?;
                }
            }
        }
    }
}

/// Ends only if the broker refuses the login.
pub(super) async fn keep_pinging(
    connector: &Connector,
    (id, address): (i32, &str),
    period: Duration,
    (mut replicas, topics): (replica_lag::Reader<'_>, &[String]),
    notes: &Mutex<Notes>,
) {
    let period = if replicas.is_wanted() { period.min(replica_lag::PERIOD) } else { period };
    let wanted = replicas.partitions(topics);
    notes.lock().pings.insert(id, PingLog::new(id, period.as_secs_f64()));
    loop {
        match within(CONNECT_TIMEOUT, connector.connect(address)).await.and_then(|opened| Pinger::new(opened, &wanted))
        {
            Ok(pinger) => {
                note(notes, id, PingLog::connected);
                let outcome = exchange(pinger, (id, period), &mut replicas, notes).await;
                tracing::debug!("pings to broker {id}: {outcome:?}");
                note(notes, id, PingLog::broke);
                sleep(period).await;
            }
            Err(error) if error.is_retriable() => {
                note(notes, id, |log, _| {
                    log.refused();
                    None
                });
                sleep(period * RECONNECT_PAUSE).await;
            }
            Err(_) => return,
        }
    }
}
