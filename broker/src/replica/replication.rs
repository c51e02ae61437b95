//! One partition's steps of replication, on the leader and on a follower. They take and return
//! messages; `follower_session` and `fetcher` carry those over the network.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chronik_wire::batch;

use super::leadership::{Progress, Review};
use super::messages::{Action, Position, Update, Watermarks};
use super::partition::{Link, Partition, Role};
use crate::file_format::damaged;
use crate::ids::{BrokerEpoch, NodeId, Offset};
use crate::log::{Log, ReadLimit, Span};
use crate::metadata::Image;
use crate::metadata::controller::InSyncChange;

/// What a follower must do before it can go on from its position, if anything. The logs agree up
/// to the follower's end if the leader has its last epoch, at least that far.
fn repair(log: &Log, position: Position) -> Option<Action> {
    match position.last_epoch.map(|last| (last, log.end_of_epoch(last))) {
        None if position.end == log.start() => None,
        Some((last, Some((epoch, end)))) if position.end >= log.start() => {
            (epoch != last || end < position.end).then_some(Action::Truncate { epoch, end })
        }
        _ => Some(Action::RestartAt(log.start())),
    }
}

impl Partition {
    /// On the leader: a follower says where it is. False if this node does not lead that epoch or
    /// know that follower, which it may do a moment later.
    pub(super) fn record_position(
        &self,
        link: &Link,
        broker_epoch: BrokerEpoch,
        position: Position,
        now: Instant,
    ) -> bool {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let asked = state.asked();
        let Role::Leader(leading) = &mut state.role else { return false };
        if leading.leadership.epoch() != position.leader_epoch || !leading.leadership.has_follower(link.follower) {
            return false;
        }
        if !leading.links.iter().any(|known| known.as_ptr() == Arc::as_ptr(&link.changed)) {
            leading.links.retain(|known| known.strong_count() > 0);
            leading.links.push(Arc::downgrade(&link.changed));
        }
        if repair(&state.log, position).is_none() {
            let progress = Progress { written: position.end, flushed: position.flushed };
            let is_outside = leading.leadership.report(link.follower, broker_epoch, progress, asked, now);
            if is_outside && position.end >= state.high_watermark {
                self.around.to_review.mark(self.id);
            }
            self.commit(state);
        }
        true
    }

    /// On the leader: what a follower at `position` needs next. Its records are appended to `out`.
    pub(super) fn answer(&self, position: Position, max_bytes: usize, out: &mut Vec<u8>) -> io::Result<Option<Update>> {
        let mut state = self.state.lock();
        if !matches!(&state.role, Role::Leader(leading) if leading.leadership.epoch() == position.leader_epoch) {
            return Ok(None);
        }
        let action = match repair(&state.log, position) {
            Some(repair) => repair,
            None => {
                let (before, end) = (out.len(), state.log.end());
                state.log.read(position.end, ReadLimit { end, max_bytes, at_least_one: true }, out)?;
                // The follower's end may lie within offsets that compaction has made one filler of.
                if let Ok(first) = batch::Header::read(&out[before..])
                    && first.is_empty()
                    && first.base_offset < position.end.0
                {
                    out[before..before + first.size_bytes]
                        .copy_from_slice(&batch::filler(position.end.0..first.next_offset(), &first));
                }
                let watermarks = Watermarks { high_watermark: state.high_watermark, flush_to: state.flush_to };
                Action::Append { records_bytes: out.len() - before, watermarks }
            }
        };
        Ok(Some(Update { leader_epoch: position.leader_epoch, action }))
    }

    /// Likewise, if the follower needs only many records of this leadership, which can go from their file unread.
    ///
    /// They are sent without the lock, so this log may have been cut back and rewritten by then. Whatever has
    /// replaced them is of another epoch, and `obey` refuses that.
    pub(super) fn answer_with_span(&self, position: Position, max_bytes: usize) -> Option<(Update, Span)> {
        let (mut state, leader_epoch) = (self.state.lock(), position.leader_epoch);
        let leads = matches!(&state.role, Role::Leader(leading) if leading.leadership.epoch() == leader_epoch);
        if !leads || position.last_epoch != Some(leader_epoch) || repair(&state.log, position).is_some() {
            return None;
        }
        let end = state.log.end();
        let span = state.log.span(position.end, ReadLimit { end, max_bytes, at_least_one: true })?;
        let watermarks = Watermarks { high_watermark: state.high_watermark, flush_to: state.flush_to };
        Some((Update { leader_epoch, action: Action::Append { records_bytes: span.size_bytes, watermarks } }, span))
    }

    /// On the leader: the change to the in-sync set that the controller should be asked for.
    pub(super) fn review(&self, image: &Image, max_lag: Duration, now: Instant) -> Option<InSyncChange> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let asked = state.asked();
        let Role::Leader(leading) = &mut state.role else { return None };
        leading.writers.retain(|(_, writer, _)| !writer.is_closed());
        // It was the last in sync. Now that another has all that is committed, that one's log may be whole.
        if state.log.lacks_start() && leading.leadership.in_sync_count() > 1 {
            return Some(leading.leadership.step_aside(self.id, self.around.me));
        }
        let promised = Progress { written: state.high_watermark, flushed: leading.promised_flushed };
        let is_active = |id, broker_epoch| image.is_active_as(id, broker_epoch);
        leading.leadership.review(self.id, Review { asked, promised, max_lag, now, is_active: &is_active })
    }

    /// Where this replica is, if it follows `node`.
    pub(super) fn position_under(&self, node: NodeId) -> Option<Position> {
        let state = self.state.lock();
        let log = &state.log;
        match state.role {
            // No log can go on from here, so the leader answers with its own start.
            Role::Follower { leader, epoch, .. } if leader == node && state.wants_copy => {
                Some(Position { leader_epoch: epoch, end: Offset(-1), last_epoch: None, flushed: Offset(-1) })
            }
            Role::Follower { leader, epoch, .. } if leader == node => Some(Position {
                leader_epoch: epoch,
                end: log.end(),
                last_epoch: log.last_epoch(),
                flushed: log.flushed(),
            }),
            _ => None,
        }
    }

    /// On a follower: does what the leader says, unless it is no longer the leader.
    pub(super) fn obey(self: &Arc<Self>, update: Update, records: &[u8]) -> io::Result<()> {
        batch::split(records).try_for_each(|batch| batch?.check_crc()).map_err(damaged)?;
        let mut guard = self.state.lock();
        let state = &mut *guard;
        if !matches!(state.role, Role::Follower { epoch, .. } if epoch == update.leader_epoch) {
            return Ok(());
        }
        let end_before = state.log.end();
        match update.action {
            Action::Append { watermarks, .. } => {
                let epochs = state.log.last_epoch().map_or(i32::MIN, |last| last.0)..=update.leader_epoch.0;
                if batch::split(records).flatten().any(|batch| !epochs.contains(&batch.header.leader_epoch)) {
                    return Err(damaged("the leader's log has changed while it was being sent"));
                }
                if !records.is_empty() {
                    self.append(state, records)?;
                }
                state.high_watermark = state.high_watermark.max(watermarks.high_watermark);
                state.flush_to = state.flush_to.max(watermarks.flush_to);
                self.flush_if_wanted(state);
            }
            Action::Truncate { epoch, end } => {
                let own_end = state.log.end_of_epoch(epoch).map_or(state.log.start(), |(_, end)| end);
                state.log.truncate(end.min(own_end))?;
                tracing::info!(
                    "{}: cut back from offset {end_before} to {} to match the leader",
                    self.name,
                    state.log.end()
                );
            }
            // The leader has no more of the start than this replica.
            Action::RestartAt(offset) if state.wants_copy && offset >= state.log.start() => {
                state.log.mark_start(state.log.start());
                state.wants_copy = false;
            }
            Action::RestartAt(offset) => {
                state.log.restart_at(offset)?;
                state.wants_copy = false;
                tracing::info!(
                    "{}: the leader cannot continue from offset {end_before}; starting at {offset}",
                    self.name
                );
            }
        }
        state.high_watermark = state.high_watermark.clamp(state.log.start(), state.log.end());
        Ok(())
    }
}
