//! One client's connection. Requests are begun as they arrive, and answered in order.
//!
//! Only the oldest unanswered request may build a response, and nothing is read while the client
//! is not taking what has been built. So a slow client holds little memory, and stalls only itself.

use std::collections::VecDeque;
use std::sync::Arc;

use chronik_wire::Malformed;
use chronik_wire::frame::Frames;
use futures_util::FutureExt;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::api::{self, Broker, Later};

const MAX_WAITING: usize = 1024;
/// Small responses are gathered up to this size, and go out in one write.
const GATHERED_BYTES: usize = 64 << 10;
/// Requests that are kept whole while they wait.
const MAX_WAITING_BYTES: usize = 8 << 20;

/// Serves until the client goes away. An error is a request that cannot be answered.
pub(super) async fn serve(mut stream: TcpStream, broker: &Arc<Broker>) -> Result<(), Malformed> {
    let mut frames = Frames::new(broker.config.request_max_bytes);
    let mut waiting: VecDeque<(Later, usize)> = VecDeque::new();
    let (mut out, mut waiting_bytes) = (Vec::new(), 0);
    let has_room = |count: usize, bytes: usize| count < MAX_WAITING && bytes < MAX_WAITING_BYTES;
    let mut is_open = true;
    loop {
        let mut has_more = true;
        while has_more && out.len() < GATHERED_BYTES && has_room(waiting.len(), waiting_bytes) {
            let Some(frame) = frames.take()? else {
                has_more = false;
                continue;
            };
            let (start, held_bytes) = (out.len(), api::held_bytes(&frame));
            let later = api::handle(broker, frame, &mut out).await?.or_else(|| {
                let is_out_of_turn = !waiting.is_empty() && out.len() > start;
                is_out_of_turn.then(|| std::future::ready(Ok(out.split_off(start))).boxed())
            });
            if let Some(later) = later {
                waiting_bytes += held_bytes;
                waiting.push_back((later, held_bytes));
            }
        }
        if !out.is_empty() {
            if stream.write_all(&out).await.is_err() {
                return Ok(());
            }
            out.clear();
            out.shrink_to(GATHERED_BYTES);
        }
        let has_room = has_room(waiting.len(), waiting_bytes);
        if has_more && has_room {
            continue;
        }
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
                    if out.is_empty() { out = response? } else { out.extend(response?) }
                    waiting_bytes -= waiting.pop_front().map_or(0, |(_, held_bytes)| held_bytes);
                    let next = waiting.front_mut().filter(|_| out.len() < GATHERED_BYTES);
                    ready = next.and_then(|(next, _)| next.now_or_never());
                }
            }
            read = frames.fill(&mut stream), if is_open && has_room => match read {
                // A client that has shut its sending side may still be listening.
                Ok(more) => is_open = more,
                Err(_) => return Ok(()),
            },
            else => return Ok(()),
        }
    }
}
