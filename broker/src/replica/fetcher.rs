//! The follower's end of a replication connection: it copies every partition that one leader has
//! for this node.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use chronik_wire::frame::{self, Frames};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::Replicas;
use super::feed::SILENCE_LIMIT;
use super::messages::{self, Action, Changed, Fetch};
use crate::ids::{NodeEpoch, NodeId, PartitionId};
use crate::quorum::{Purpose, Quorum};
use crate::sealed::damaged;

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_secs(1);

pub(super) struct Fetcher {
    pub(super) replicas: Arc<Replicas>,
    pub(super) quorum: Quorum,
    pub(super) life: NodeEpoch,
    pub(super) leader: NodeId,
    pub(super) changed: Arc<Changed>,
}

impl Fetcher {
    /// Runs for as long as the node does.
    pub(super) async fn run(self) {
        let mut followed = HashSet::new();
        loop {
            if followed.is_empty() {
                self.changed.wait().await;
            }
            let Err(error) = self.follow(&mut followed).await;
            tracing::debug!("the connection to leader {} ended: {error}", self.leader);
            sleep(RECONNECT_PAUSE).await;
            self.changed.move_to(&mut followed);
            followed.retain(|id| self.replicas.get(*id).is_some_and(|own| own.position_under(self.leader).is_some()));
        }
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let address = self.replicas.image().node(self.leader).map(|node| node.registration.internal.clone());
        let address = address.ok_or(io::ErrorKind::NotFound)?;
        timeout(SILENCE_LIMIT, self.quorum.dial(self.leader, &address, Purpose::Replication(self.life))).await?
    }

    async fn follow(&self, followed: &mut HashSet<PartitionId>) -> io::Result<std::convert::Infallible> {
        let mut stream = self.connect().await?;
        let (mut frames, mut out) = (Frames::new(usize::MAX), Vec::new());
        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // A partition that cannot be written rests until the next tick, and the others go on.
        let mut resting = HashSet::new();
        let mut to_report: Vec<_> = followed.iter().copied().collect();
        let (mut is_ready, mut silent_ticks) = (true, 0);
        loop {
            self.changed.move_to(&mut to_report);
            if is_ready || !to_report.is_empty() {
                let positions = to_report.drain(..).map(|id| {
                    let own = self.replicas.get(id).filter(|_| !resting.contains(&id));
                    let position = own.and_then(|own| own.position_under(self.leader));
                    match position.is_some() || resting.contains(&id) {
                        true => followed.insert(id),
                        false => followed.remove(&id),
                    };
                    (id, position)
                });
                let fetch = Fetch { positions: positions.collect(), is_ready: std::mem::take(&mut is_ready) };
                out.clear();
                frame::write(&mut out, |out| postcard::to_io(&fetch, out).map(drop)).map_err(io::Error::other)?;
                timeout(SILENCE_LIMIT, stream.write_all(&out)).await??;
            }
            tokio::select! {
                biased;
                _ = tick.tick() => {
                    to_report.extend(resting.drain());
                    silent_ticks += 1;
                    if TICK * silent_ticks > SILENCE_LIMIT {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                }
                frame = frames.next(&mut stream) => {
                    self.apply(&frame?, &mut to_report, &mut resting)?;
                    (is_ready, silent_ticks) = (true, 0);
                }
                () = self.changed.wait() => {}
            }
        }
    }

    fn apply(
        &self,
        frame: &[u8],
        to_report: &mut Vec<PartitionId>,
        resting: &mut HashSet<PartitionId>,
    ) -> io::Result<()> {
        let (mut records, updates) = messages::read_answer(frame)?;
        for (id, update) in updates {
            let length = if let Action::Append { records_bytes, .. } = update.action { records_bytes } else { 0 };
            let own_records =
                records.split_off(..length).ok_or_else(|| damaged("the leader's records are cut short"))?;
            if let Some(partition) = self.replicas.get(id)
                && let Err(error) = partition.obey(update, own_records)
            {
                tracing::error!("{}: cannot follow node {}: {error}", partition.name, self.leader);
                resting.insert(id);
            }
            to_report.push(id);
        }
        Ok(())
    }
}
