//! A socket that never blocks, plain or with TLS.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::Error;
use crate::tls::{Session, Tls};

/// It belongs to no runtime, and holds back nothing that it has received. So a caller may poll its descriptor.
#[derive(Debug)]
pub struct Transport {
    socket: TcpStream,
    tls: Option<Box<Session>>,
}

/// What one read has brought.
#[derive(Debug, Clone, Copy)]
pub struct Received {
    /// From the socket. With TLS they may be only part of a record, which yields nothing yet.
    pub bytes: usize,
    /// The socket gave less than there was room for, so it holds no more.
    pub is_drained: bool,
}

pub(crate) fn unless_blocked(outcome: io::Result<usize>) -> io::Result<usize> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
        outcome => outcome,
    }
}

pub(crate) fn closed() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the other side closed the connection")
}

/// Reads once, into the spare capacity of `bytes`.
pub(crate) fn receive(socket: &TcpStream, bytes: &mut Vec<u8>) -> io::Result<Received> {
    match rustix::io::read(socket, rustix::buffer::spare_capacity(bytes)) {
        Ok(0) => Err(closed()),
        read => unless_blocked(read.map_err(io::Error::from))
            .map(|count| Received { bytes: count, is_drained: bytes.len() < bytes.capacity() }),
    }
}

/// Of `host:port`, without the brackets of an IPv6 address.
pub(crate) fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

pub(crate) async fn connect_tcp(address: &str) -> Result<tokio::net::TcpStream, Error> {
    let found: Vec<_> = tokio::net::lookup_host(address).await.map_err(|_| Error::UnknownHost)?.collect();
    let socket = tokio::net::TcpStream::connect(&found[..]).await.map_err(Error::Connect)?;
    socket.set_nodelay(true).map_err(Error::Connect)?;
    Ok(socket)
}

impl Transport {
    pub(crate) async fn open(address: &str, tls: Option<&Tls>) -> Result<Self, Error> {
        let socket = connect_tcp(address).await?.into_std().map_err(Error::Connect)?;
        let Some(tls) = tls else { return Ok(Self { socket, tls: None }) };
        let mut session = Box::new(Session::new(tls, host_of(address))?);
        while let Some(interest) = session.shake_hands(&socket)? {
            ready(&socket, interest).await?;
        }
        Ok(Self { socket, tls: Some(session) })
    }

    /// Reads once, and appends to `bytes`, which has to have spare capacity.
    #[inline]
    pub fn read(&mut self, bytes: &mut Vec<u8>) -> io::Result<Received> {
        match &mut self.tls {
            None => receive(&self.socket, bytes),
            Some(session) => session.read(&self.socket, bytes),
        }
    }

    /// Tells how many bytes the socket has taken. The next call has to begin with the rest.
    #[inline]
    pub fn write(&mut self, slices: &mut [IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.tls {
            None => unless_blocked((&self.socket).write_vectored(slices)),
            Some(session) => session.write(&self.socket, slices),
        }
    }

    /// Whether `write_file` can be used. TLS has to see the bytes.
    pub fn takes_files(&self) -> bool {
        self.tls.is_none()
    }

    /// Like `write`, with a part of a file after the slices. The kernel sends that without copying it.
    pub fn write_file(
        &mut self,
        slices: &[IoSlice<'_>],
        file: BorrowedFd<'_>,
        part: Range<usize>,
    ) -> io::Result<usize> {
        assert!(self.takes_files(), "a file cannot be sent past TLS");
        let (offered, mut written) = (slices.iter().map(|slice| slice.len()).sum::<usize>(), 0);
        if offered > 0 {
            let flags = SendFlags::MORE | SendFlags::NOSIGNAL;
            let sent = sendmsg(&self.socket, slices, &mut SendAncillaryBuffer::default(), flags);
            written = unless_blocked(sent.map_err(io::Error::from))?;
        }
        // A signal can cut a call short too, and then no event would tell that the socket has room.
        while (offered..offered + part.len()).contains(&written) {
            let start = part.start + written - offered;
            match rustix::fs::sendfile(&self.socket, file, Some(&mut (start as u64)), part.end - start) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(sent) => written += sent,
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(written)
    }

    pub(crate) async fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        loop {
            bytes = &bytes[self.write(&mut [IoSlice::new(bytes)])?..];
            if bytes.is_empty() {
                return Ok(());
            }
            ready(&self.socket, Interest::WRITABLE).await?;
        }
    }

    /// Waits until `bytes` holds at least `count`. Its memory grows only with what arrives.
    pub(crate) async fn read_at_least(&mut self, bytes: &mut Vec<u8>, count: usize) -> io::Result<()> {
        const LEAST_ROOM_BYTES: usize = 4 << 10;
        while bytes.len() < count {
            ready(&self.socket, Interest::READABLE).await?;
            bytes.reserve(LEAST_ROOM_BYTES);
            self.read(bytes)?;
        }
        Ok(())
    }
}

impl AsFd for Transport {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[allow(
    deprecated,
    reason = "it is unsound only for a descriptor that may be closed meanwhile, and this one is borrowed"
)]
async fn ready(socket: &TcpStream, interest: Interest) -> io::Result<()> {
    AsyncFd::with_interest(socket.as_fd(), interest)?.ready(interest).await.map(drop)
}
