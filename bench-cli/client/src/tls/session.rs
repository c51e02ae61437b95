//! One connection's TLS. OpenSSL works on memory, so that many records share one system call.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice, Read, Write};
use std::mem;
use std::net::TcpStream;

use openssl::ssl::{self, ErrorCode, SslStream};
use tokio::io::Interest;

use super::{Tls, explain};
use crate::Refusal;
use crate::transport::{Received, receive, unless_blocked};

/// The most plain bytes in a record.
const RECORD_BYTES: usize = 16 << 10;
/// About the most that is read or written with one system call. It stays in the processor's cache.
const CHUNK_BYTES: usize = 256 << 10;

/// A thread's connections use these by turns, so that an idle one holds no buffer.
#[derive(Default)]
struct Buffers {
    plain: Vec<u8>,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
}

thread_local! {
    static BUFFERS: RefCell<Buffers> = RefCell::new(Buffers { plain: vec![0; RECORD_BYTES], ..Buffers::default() });
}

/// What OpenSSL takes for the socket.
#[derive(Debug, Default)]
struct Ciphertext {
    incoming: io::Cursor<Vec<u8>>,
    outgoing: Vec<u8>,
}

impl Read for Ciphertext {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        match self.incoming.read(room)? {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            count => Ok(count),
        }
    }
}

impl Write for Ciphertext {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Session {
    stream: SslStream<Ciphertext>,
    host: String,
    /// How much of the outgoing ciphertext the socket has taken.
    sent_bytes: usize,
    /// For each record that it has not taken whole: where that ends, and its plain bytes.
    unsent: VecDeque<(usize, usize)>,
}

impl Session {
    pub(crate) fn new(tls: &Tls, host: &str) -> Result<Self, Refusal> {
        let stream = SslStream::new(tls.for_host(host)?, Ciphertext::default());
        let stream = stream.map_err(|errors| Refusal::Handshake(super::reason(&errors)))?;
        Ok(Self { stream, host: host.to_owned(), sent_bytes: 0, unsent: VecDeque::new() })
    }

    fn explain(&self, error: ssl::Error) -> io::Error {
        explain(error, self.stream.ssl(), &self.host)
    }

    /// Goes on as far as it can. Gives what to wait for, and `None` once the handshake is done.
    pub(crate) fn shake_hands(&mut self, socket: &TcpStream) -> io::Result<Option<Interest>> {
        loop {
            let shaken = self.stream.connect();
            // Even after an error, so that the server gets the alert.
            let flushed = self.flush(socket);
            let is_done = match shaken {
                Err(error) if error.code() != ErrorCode::WANT_READ => return Err(self.explain(error)),
                shaken => flushed.map(|_| shaken.is_ok())?,
            };
            if !self.stream.get_ref().outgoing.is_empty() {
                return Ok(Some(Interest::WRITABLE));
            }
            if is_done {
                return Ok(None);
            }
            let incoming = self.stream.get_mut().incoming.get_mut();
            incoming.reserve(RECORD_BYTES);
            if receive(socket, incoming)?.bytes == 0 {
                return Ok(Some(Interest::READABLE));
            }
        }
    }

    /// Reads the socket once, and decrypts every record that is whole then.
    pub(crate) fn read(&mut self, socket: &TcpStream, bytes: &mut Vec<u8>) -> io::Result<Received> {
        BUFFERS.with_borrow_mut(|Buffers { plain, incoming, .. }| {
            incoming.clear();
            incoming.reserve(CHUNK_BYTES);
            // What came along with the end of the handshake.
            mem::take(&mut self.stream.get_mut().incoming).read_to_end(incoming)?;
            let received = receive(socket, incoming)?;
            self.stream.get_mut().incoming = io::Cursor::new(mem::take(incoming));
            let before = bytes.len();
            let end = loop {
                match self.stream.ssl_read(plain) {
                    Ok(count) => bytes.extend_from_slice(&plain[..count]),
                    Err(error) => break error,
                }
            };
            *incoming = mem::take(&mut self.stream.get_mut().incoming).into_inner();
            match bytes.len() - before {
                // An answer that came just before the end counts, and the next read finds the end.
                0 if end.code() != ErrorCode::WANT_READ => Err(self.explain(end)),
                _ => Ok(received),
            }
        })
    }

    /// Counts only the records that the socket has taken whole: the other side can read no others.
    pub(crate) fn write(&mut self, socket: &TcpStream, mut slices: &mut [IoSlice<'_>]) -> io::Result<usize> {
        let mut written = self.flush(socket)?;
        IoSlice::advance_slices(&mut slices, written);
        while self.stream.get_ref().outgoing.is_empty() && !slices.is_empty() {
            BUFFERS.with_borrow_mut(|buffers| {
                self.stream.get_mut().outgoing = mem::take(&mut buffers.outgoing);
                while !slices.is_empty() && self.stream.get_ref().outgoing.len() < CHUNK_BYTES {
                    self.encrypt_record(&mut slices, &mut buffers.plain)?;
                }
                written += self.flush(socket)?;
                if self.stream.get_ref().outgoing.is_empty() {
                    buffers.outgoing = mem::take(&mut self.stream.get_mut().outgoing);
                }
                io::Result::Ok(())
            })?;
        }
        Ok(written)
    }

    /// Small slices are gathered in `plain`, as each record has a cost of its own.
    fn encrypt_record(&mut self, slices: &mut &mut [IoSlice<'_>], plain: &mut [u8]) -> io::Result<()> {
        let record = match slices[0].get(..RECORD_BYTES) {
            Some(record) => record,
            None => {
                let length = (&mut *plain).write_vectored(slices)?;
                &plain[..length]
            }
        };
        let count = self.stream.ssl_write(record).map_err(|error| self.explain(error))?;
        self.unsent.push_back((self.stream.get_ref().outgoing.len(), count));
        IoSlice::advance_slices(slices, count);
        Ok(())
    }

    /// Writes once, and gives the plain bytes of the records that this completed.
    fn flush(&mut self, mut socket: &TcpStream) -> io::Result<usize> {
        let (outgoing, mut completed) = (&mut self.stream.get_mut().outgoing, 0);
        if outgoing.is_empty() {
            return Ok(0);
        }
        self.sent_bytes += unless_blocked(socket.write(&outgoing[self.sent_bytes..]))?;
        while let Some((_, plain_bytes)) = self.unsent.pop_front_if(|(end, _)| *end <= self.sent_bytes) {
            completed += plain_bytes;
        }
        if self.sent_bytes == outgoing.len() {
            outgoing.clear();
            self.sent_bytes = 0;
        }
        Ok(completed)
    }
}
