//! Response frames on their way out: bytes in memory, and between them records that are still in their files.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use chronik_wire::Malformed;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::log::Span;
use crate::security::Stream;

/// What the large answers of all connections may take together. Those to fetches have a limit of their own.
pub(super) const UNREAD_BYTES: usize = 512 << 20;
const LARGE_BYTES: usize = 1 << 20;

/// Records that belong before `bytes[at]`.
pub(super) struct Insert {
    pub(super) at: usize,
    pub(super) span: Span,
    /// A span keeps its file open for as long as the client takes to read it.
    pub(super) _open_file: OwnedSemaphorePermit,
}

#[derive(Default)]
pub(crate) struct Response {
    pub(crate) bytes: Vec<u8>,
    pub(super) inserts: Vec<Insert>,
    /// Of the room for large answers.
    places: Vec<OwnedSemaphorePermit>,
}

impl From<Vec<u8>> for Response {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

impl Response {
    /// A large one holds its size in `room` until it has been sent, and is refused if there is none.
    pub(super) fn within(bytes: Vec<u8>, room: &Arc<Semaphore>) -> Result<Self, Malformed> {
        let take = || Arc::clone(room).try_acquire_many_owned(bytes.len().min(UNREAD_BYTES) as u32);
        let place = (bytes.len() > LARGE_BYTES).then(take).transpose();
        let place =
            place.map_err(|_| Malformed::because("too many large answers wait for their clients to read them"))?;
        Ok(Self { bytes, places: Vec::from_iter(place), ..Self::default() })
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.bytes.len() + self.inserts.iter().map(|insert| insert.span.size_bytes).sum::<usize>()
    }

    pub(crate) fn append(&mut self, next: Self) {
        let start = self.bytes.len();
        self.places.extend(next.places);
        self.inserts.extend(next.inserts.into_iter().map(|insert| Insert { at: start + insert.at, ..insert }));
        if start == 0 { self.bytes = next.bytes } else { self.bytes.extend(next.bytes) }
    }

    /// Leaves it empty, with its memory.
    pub(crate) async fn send(&mut self, stream: &mut Stream) -> io::Result<()> {
        let mut sent = 0;
        for mut insert in self.inserts.drain(..) {
            let span = &mut insert.span;
            let send_some = |socket: BorrowedFd<'_>| span.send_some(socket).map(|()| span.size_bytes == 0);
            stream.send_before_file(&self.bytes[sent..insert.at], send_some).await?;
            sent = insert.at;
        }
        stream.send(&self.bytes[sent..]).await?;
        self.places.clear();
        self.bytes.clear();
        Ok(())
    }
}
