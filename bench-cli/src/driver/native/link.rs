//! One client's connection to one broker. Nothing here blocks.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::net::TcpStream;

use chronik_wire::Malformed;
use chronik_wire::frame::Header;
use kafka_protocol::messages::ApiKey;

const PREFIX_BYTES: usize = 4;
/// What comes before a response's body: its length and its correlation id.
pub(super) const RESPONSE_HEAD_BYTES: usize = 8;
const READ_BYTES: usize = 16 << 10;
/// A buffer grows by at most this much, or its own size, beyond the bytes that have arrived.
const TRUSTED_BYTES: usize = 4 << 20;

/// Responses as they arrive. Its memory is used again and again.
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
    pub(super) fn fill(&mut self, link: &Link) -> io::Result<bool> {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        let missing = self.stated_bytes().map_or(0, |stated| stated.saturating_sub(self.bytes.len()));
        self.bytes.reserve(missing.min(TRUSTED_BYTES.max(self.bytes.len())).max(READ_BYTES));
        match rustix::io::read(link.socket()?, rustix::buffer::spare_capacity(&mut self.bytes)).map_err(io::Error::from)
        {
            Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the broker closed the connection")),
            read => unless_blocked(read).map(|count| count > 0),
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

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<usize> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
        outcome => outcome,
    }
}

#[derive(Debug)]
pub(super) enum State {
    /// Not to be dialled before this time.
    Down {
        until_ns: u64,
    },
    Dialling,
    Up {
        socket: TcpStream,
        version: i16,
    },
}

#[derive(Debug)]
pub(super) struct Link {
    pub(super) broker: i32,
    pub(super) address: String,
    pub(super) state: State,
    /// Whether the last wait ended with something to read, or with the connection's end.
    pub(super) is_readable: bool,
    /// The socket took less than it was offered, and has not said since that it has room.
    pub(super) is_full: bool,
    /// The scout is asking this broker for the routes.
    pub(super) is_asked: bool,
    /// Connections that have broken or been refused since the last one was made.
    pub(super) failures: u32,
    correlation_id: i32,
}

impl Link {
    pub(super) fn new(broker: i32, address: String) -> Self {
        let state = State::Down { until_ns: 0 };
        Self {
            broker,
            address,
            state,
            is_readable: false,
            is_full: false,
            is_asked: false,
            failures: 0,
            correlation_id: 0,
        }
    }

    pub(super) fn socket(&self) -> io::Result<&TcpStream> {
        match &self.state {
            State::Up { socket, .. } => Ok(socket),
            _ => Err(ErrorKind::NotConnected.into()),
        }
    }

    /// `None` while it is down.
    pub(super) fn version(&self) -> Option<i16> {
        if let State::Up { version, .. } = self.state { Some(version) } else { None }
    }

    pub(super) fn next_header(&mut self, api: ApiKey) -> Header {
        self.correlation_id = self.correlation_id.wrapping_add(1) & i32::MAX;
        Header { api, version: self.version().unwrap_or(0), correlation_id: self.correlation_id }
    }

    /// Writes once, and tells how many bytes went.
    pub(super) fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let written = unless_blocked(self.socket()?.write_vectored(slices))?;
        self.is_full = written < slices.iter().map(|slice| slice.len()).sum();
        Ok(written)
    }
}
