//! One client's connection to one broker. Nothing here blocks.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::os::fd::BorrowedFd;

use chronik_client::{Connection, Error, Transport};
use chronik_wire::Malformed;
use chronik_wire::frame::Header;
use kafka_protocol::messages::ApiKey;
use tokio::sync::oneshot;

use crate::driver::event_loop::Readiness;

const PREFIX_BYTES: usize = 4;
/// What comes before a response's body: its length and its correlation id.
pub(super) const RESPONSE_HEAD_BYTES: usize = 8;
const READ_BYTES: usize = 16 << 10;
/// A buffer grows by at most this much, or its own size, beyond the bytes that have arrived.
const TRUSTED_BYTES: usize = 4 << 20;
const MOST_SPARE_BUFFERS: usize = 16;

thread_local! {
    /// A thread's links use these by turns, so that one with no answer under way holds no memory.
    static SPARE_BUFFERS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Responses as they arrive.
#[derive(Debug, Default)]
pub(super) struct Inbox {
    bytes: Vec<u8>,
    taken: usize,
}

impl Inbox {
    /// Of the next frame, with its prefix.
    fn stated_bytes(&self) -> Option<usize> {
        self.bytes[self.taken..].first_chunk().map(|prefix| PREFIX_BYTES + u32::from_be_bytes(*prefix) as usize)
    }

    /// Reads once. True if anything came.
    pub(super) fn fill(&mut self, link: &mut Link) -> io::Result<bool> {
        if self.bytes.capacity() == 0 {
            self.bytes = SPARE_BUFFERS.with_borrow_mut(Vec::pop).unwrap_or_default();
        }
        self.bytes.drain(..std::mem::take(&mut self.taken));
        let missing = self.stated_bytes().map_or(0, |stated| stated.saturating_sub(self.bytes.len()));
        self.bytes.reserve(missing.min(TRUSTED_BYTES.max(self.bytes.len())).max(READ_BYTES));
        let received = link.transport()?.read(&mut self.bytes)?;
        // The end of a connection takes a read of its own, and is not told again.
        link.is_readable = !received.is_drained || (link.is_closed && received.bytes > 0);
        Ok(received.bytes > 0)
    }

    /// Gives its memory back, unless part of a response is in it.
    pub(super) fn release(&mut self) {
        if self.taken == self.bytes.len() {
            let mut bytes = std::mem::take(self).bytes;
            bytes.clear();
            SPARE_BUFFERS.with_borrow_mut(|spare| spare.extend((spare.len() < MOST_SPARE_BUFFERS).then_some(bytes)));
        }
    }

    /// The next whole response's correlation id, and what follows that.
    pub(super) fn take(&mut self) -> io::Result<Option<(i32, &[u8])>> {
        let Some(frame) = self.stated_bytes().and_then(|stated| self.bytes[self.taken..].get(..stated)) else {
            return Ok(None);
        };
        self.taken += frame.len();
        let (id, body) = frame[PREFIX_BYTES..].split_first_chunk().ok_or_else(|| garbled("an answer is empty"))?;
        Ok(Some((i32::from_be_bytes(*id), body)))
    }
}

pub(super) fn garbled(why: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, Malformed::because(why))
}

pub(super) enum State {
    /// Not to be dialled before this time.
    Down { until_ns: u64 },
    /// The control thread makes the connection, or logs in again on it.
    Connecting(oneshot::Receiver<Result<Box<Connection>, Error>>),
    /// With the id of the event loop that watches it, or 0.
    Up { connection: Box<Connection>, version: i16, watched_by: u64 },
}

pub(super) struct Link {
    pub(super) broker: i32,
    pub(super) address: String,
    pub(super) state: State,
    /// There may be something to read, or the connection's end.
    pub(super) is_readable: bool,
    is_closed: bool,
    /// The socket took less than it was offered, and has not said since that it has room.
    pub(super) is_full: bool,
    /// Connections that have broken or been refused since the last one was made.
    pub(super) failures: u32,
    /// When the control thread was last given the link.
    pub(super) dialled_ns: Option<u64>,
    correlation_id: i32,
}

impl Link {
    pub(super) fn new(broker: i32, address: String) -> Self {
        Self {
            broker,
            address,
            state: State::Down { until_ns: 0 },
            is_readable: false,
            is_closed: false,
            is_full: false,
            failures: 0,
            dialled_ns: None,
            correlation_id: 0,
        }
    }

    fn transport(&mut self) -> io::Result<&mut Transport> {
        match &mut self.state {
            State::Up { connection, .. } => Ok(connection.transport()),
            _ => Err(ErrorKind::NotConnected.into()),
        }
    }

    /// Leaves the link down.
    pub(super) fn take_state(&mut self) -> State {
        (self.is_readable, self.is_closed, self.is_full) = (false, false, false);
        std::mem::replace(&mut self.state, State::Down { until_ns: 0 })
    }

    /// News of a socket that the link no longer has, or has not had watched yet, does not count.
    pub(super) fn note(&mut self, readiness: Readiness) {
        if let State::Up { watched_by: 1.., .. } = self.state {
            self.is_readable |= readiness.is_readable;
            self.is_closed |= readiness.is_closed;
            self.is_full &= !readiness.is_writable;
        }
    }

    /// `None` while it is down.
    pub(super) fn version(&self) -> Option<i16> {
        if let State::Up { version, .. } = self.state { Some(version) } else { None }
    }

    /// Then it takes no new request until it has logged in again.
    #[inline]
    pub(super) fn is_login_due(&self) -> bool {
        matches!(&self.state, State::Up { connection, .. } if connection.is_login_due())
    }

    pub(super) fn next_header(&mut self, api: ApiKey) -> Header {
        self.correlation_id = self.correlation_id.wrapping_add(1) & i32::MAX;
        Header { api, version: self.version().unwrap_or(0), correlation_id: self.correlation_id }
    }

    /// Tells how many bytes went. The next call has to begin with the rest.
    pub(super) fn write(&mut self, slices: &mut [IoSlice<'_>]) -> io::Result<usize> {
        self.write_with_file(slices, None)
    }

    pub(super) fn takes_files(&mut self) -> bool {
        self.transport().is_ok_and(|transport| transport.takes_files())
    }

    /// Likewise, with a part of a file after the slices.
    pub(super) fn write_with_file(
        &mut self,
        slices: &mut [IoSlice<'_>],
        from_file: Option<(BorrowedFd<'_>, Range<usize>)>,
    ) -> io::Result<usize> {
        let mut offered = slices.iter().map(|slice| slice.len()).sum();
        let written = match from_file {
            None => self.transport()?.write(slices)?,
            Some((file, part)) => {
                offered += part.len();
                self.transport()?.write_file(slices, file, part)?
            }
        };
        self.is_full = written < offered;
        Ok(written)
    }
}
