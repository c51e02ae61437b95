//! One client's connection. Requests are begun as they arrive, and answered in order.
//!
//! Only the oldest unanswered request may build a response, and nothing is read while the client
//! is not taking what has been built. So a slow client holds little memory, and stalls only itself.
//! Nothing is read from one that is over its quota either.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use chronik_wire::Malformed;
use chronik_wire::frame::Frames;
use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::api::{self, Broker, PendingResponse, Response, Session};
use crate::security::Stream;

const MAX_WAITING: usize = 1024;
/// Small responses are gathered up to this size, and go out in one write.
const GATHERED_BYTES: usize = 64 << 10;
/// Requests that are kept whole while they wait.
const MAX_WAITING_BYTES: usize = 8 << 20;
/// A request larger than this takes its size out of the room that all connections share.
const LARGE_BYTES: usize = 2 << 20;
/// How long it may keep that room while it arrives.
const LARGE_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// For a TLS handshake, and again for the first login.
pub(super) const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// The largest request before that login.
const STRANGER_BYTES: usize = 16 << 10;
/// After this much work, other connections get their turn.
const LONGEST_TURN: Duration = Duration::from_millis(1);

/// Reads the rest of a large request, once there is room for it.
async fn read_large(
    stream: &mut Stream,
    frames: &mut Frames,
    room: &Semaphore,
    size: usize,
) -> Result<BytesMut, Malformed> {
    let _taken = room.acquire_many(size as u32).await.map_err(Malformed::because)?;
    let late = |_| Malformed(format!("a request of {size} bytes did not arrive within 30 s"));
    let frame = timeout(LARGE_REQUEST_TIMEOUT, frames.next(stream)).await.map_err(late)?.map_err(Malformed::because)?;
    frames.shrink();
    Ok(frame)
}

/// Serves until the client goes away. An error is a request that cannot be answered.
pub(super) async fn serve(
    mut stream: Stream,
    mut session: Session,
    broker: &Arc<Broker>,
    room: &Semaphore,
) -> Result<(), Malformed> {
    let (max_idle, mut active_at) = (broker.config.max_idle, Instant::now());
    let login_deadline = active_at + LOGIN_TIMEOUT;
    let idle_deadline = |session: &Session, active_at: Instant| match session.is_stranger() {
        true => login_deadline.min(active_at + max_idle),
        false => active_at + max_idle,
    };
    let mut idle = std::pin::pin!(sleep_until(idle_deadline(&session, active_at)));
    let mut frames = Frames::new(broker.config.request_max_bytes);
    let mut waiting: VecDeque<(PendingResponse, usize)> = VecDeque::new();
    let (mut out, mut waiting_bytes) = (Response::default(), 0);
    let has_room = |count: usize, bytes: usize| count < MAX_WAITING && bytes < MAX_WAITING_BYTES;
    let may_begin = |session: &Session| !session.is_refused() && session.muted_until().is_none();
    let (mut is_open, mut read_at, mut busy_for) = (true, active_at, Duration::ZERO);
    loop {
        let mut has_more = true;
        while has_more
            && out.size_bytes() < GATHERED_BYTES
            && has_room(waiting.len(), waiting_bytes)
            && busy_for < LONGEST_TURN
            && may_begin(&session)
        {
            if session.is_stranger() && (frames.stated_bytes() > Some(STRANGER_BYTES) || active_at > login_deadline) {
                return Err(Malformed::because("it has not logged in, and sends too much or takes too long"));
            }
            let frame = match (frames.take()?, frames.stated_bytes()) {
                (Some(frame), _) => frame,
                (None, Some(size)) if size > LARGE_BYTES && out.bytes.is_empty() && waiting.is_empty() => {
                    let frame =
                        read_large(&mut stream, &mut frames, room, size.min(broker.config.queued_max_bytes)).await?;
                    read_at = Instant::now();
                    frame
                }
                (None, _) => {
                    has_more = false;
                    continue;
                }
            };
            active_at = Instant::now();
            let (start, held_bytes) = (out.bytes.len(), api::held_bytes(&frame));
            let later = api::handle(broker, &mut session, (frame, read_at), &mut out.bytes).await?.or_else(|| {
                let is_out_of_turn = !waiting.is_empty() && out.bytes.len() > start;
                is_out_of_turn.then(|| std::future::ready(Ok(out.bytes.split_off(start).into())).boxed())
            });
            if let Some(later) = later {
                waiting_bytes += held_bytes;
                waiting.push_back((later, held_bytes));
            }
            busy_for += active_at.elapsed();
        }
        if !out.bytes.is_empty() {
            let unread = |_| Malformed::because("it has stopped reading its responses");
            if timeout_at(idle_deadline(&session, Instant::now()), out.send(&mut stream))
                .await
                .map_err(unread)?
                .is_err()
            {
                return Ok(());
            }
            active_at = Instant::now();
            if out.bytes.capacity() > GATHERED_BYTES {
                broker.buffer_pool.keep(std::mem::take(&mut out.bytes));
            }
        }
        if session.is_refused() && waiting.is_empty() {
            return Err(Malformed::because("its login was refused"));
        } else if busy_for >= LONGEST_TURN {
            busy_for = Duration::ZERO;
            tokio::task::yield_now().await;
        }
        let muted_until = session.muted_until();
        let has_room = has_room(waiting.len(), waiting_bytes) && muted_until.is_none() && !session.is_refused();
        // A large request is read whole, after all that came before it has been answered.
        let is_large = frames.stated_bytes().is_some_and(|size| size > LARGE_BYTES);
        if has_room && (has_more || (is_large && waiting.is_empty())) {
            continue;
        }
        // One that waits for an answer is not idle, unless its client has gone.
        let is_unoccupied = is_open == waiting.is_empty();
        let oldest = async {
            match waiting.front_mut() {
                Some((oldest, _)) => Some(oldest.await),
                None => None,
            }
        };
        tokio::select! {
            biased;
            Some(response) = oldest => {
                let mut ready = Some(response);
                while let Some(response) = ready {
                    out.append(response?);
                    waiting_bytes -= waiting.pop_front().map_or(0, |(_, held_bytes)| held_bytes);
                    let next = waiting.front_mut().filter(|_| out.size_bytes() < GATHERED_BYTES);
                    ready = next.and_then(|(next, _)| next.now_or_never());
                }
            }
            read = frames.fill(&mut stream), if is_open && has_room && !is_large => match read {
                // A client that has shut its sending side may still be listening.
                Ok(more) => (is_open, read_at) = (more, Instant::now()),
                Err(_) => return Ok(()),
            },
            () = async { sleep_until(muted_until.unwrap_or(read_at)).await }, if muted_until.is_some() => {
                // The wait is the quota's, and no part of a request's time in the queue.
                read_at = Instant::now();
            }
            () = &mut idle, if is_unoccupied => match idle_deadline(&session, active_at) {
                deadline if Instant::now() < deadline => idle.as_mut().reset(deadline),
                _ => return Ok(()),
            },
            else => return Ok(()),
        }
    }
}
