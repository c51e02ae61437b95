//! One client's connection. Requests are begun as they arrive, and answered in order.
//!
//! Only the oldest unanswered request may build a response, and nothing is read while the client
//! is not taking what has been built. So a slow client holds little memory, and stalls only itself.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use chronik_wire::Malformed;
use chronik_wire::frame::Frames;
use futures_util::FutureExt;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};

use crate::api::{self, Broker, PendingResponse, Response};

const MAX_WAITING: usize = 1024;
/// Small responses are gathered up to this size, and go out in one write.
const GATHERED_BYTES: usize = 64 << 10;
/// Requests that are kept whole while they wait.
const MAX_WAITING_BYTES: usize = 8 << 20;
/// A request larger than this takes its size out of the room that all connections share.
const LARGE_BYTES: usize = 2 << 20;
/// How long it may keep that room while it arrives.
const LARGE_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Reads the rest of a large request, once there is room for it.
async fn read_large(
    stream: &mut TcpStream,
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
    mut stream: TcpStream,
    peer: IpAddr,
    broker: &Arc<Broker>,
    room: &Semaphore,
) -> Result<(), Malformed> {
    let (max_idle, mut active_at) = (broker.config.max_idle, Instant::now());
    let mut idle = std::pin::pin!(sleep_until(active_at + max_idle));
    let mut frames = Frames::new(broker.config.request_max_bytes);
    let mut waiting: VecDeque<(PendingResponse, usize)> = VecDeque::new();
    let (mut out, mut waiting_bytes) = (Response::default(), 0);
    let has_room = |count: usize, bytes: usize| count < MAX_WAITING && bytes < MAX_WAITING_BYTES;
    let (mut is_open, mut read_at) = (true, active_at);
    loop {
        let mut has_more = true;
        while has_more && out.size_bytes() < GATHERED_BYTES && has_room(waiting.len(), waiting_bytes) {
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
            let later = api::handle(broker, peer, (frame, read_at), &mut out.bytes).await?.or_else(|| {
                let is_out_of_turn = !waiting.is_empty() && out.bytes.len() > start;
                is_out_of_turn.then(|| std::future::ready(Ok(out.bytes.split_off(start).into())).boxed())
            });
            if let Some(later) = later {
                waiting_bytes += held_bytes;
                waiting.push_back((later, held_bytes));
            }
        }
        if !out.bytes.is_empty() {
            let unread = |_| Malformed::because("it has stopped reading its responses");
            if timeout(max_idle, out.send(&mut stream)).await.map_err(unread)?.is_err() {
                return Ok(());
            }
            active_at = Instant::now();
            if out.bytes.capacity() > GATHERED_BYTES {
                broker.buffer_pool.keep(std::mem::take(&mut out.bytes));
            }
        }
        let has_room = has_room(waiting.len(), waiting_bytes);
        // A large request is read whole, after all that came before it has been answered.
        let is_large = frames.stated_bytes().is_some_and(|size| size > LARGE_BYTES);
        if (has_more && has_room) || (is_large && waiting.is_empty()) {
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
            () = &mut idle, if is_unoccupied => match active_at.elapsed() < max_idle {
                true => idle.as_mut().reset(active_at + max_idle),
                false => return Ok(()),
            },
            else => return Ok(()),
        }
    }
}
