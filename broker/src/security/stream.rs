//! A connection, plain or with TLS.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use rustix::net::SendFlags;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufStream, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

/// OpenSSL reads and writes one record at a time, so a buffer lets several share a system call.
pub(super) type TlsStream = SslStream<BufStream<TcpStream>>;

pub(crate) enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream>),
}

impl Stream {
    pub(crate) async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes).await?;
        self.flush().await
    }

    /// Sends `bytes`, and then lets `send_some` write to the socket itself until it says that it is done.
    pub(crate) async fn send_before_file(
        &mut self,
        mut bytes: &[u8],
        mut send_some: impl FnMut(BorrowedFd<'_>) -> io::Result<bool>,
    ) -> io::Result<()> {
        let Self::Plain(socket) = self else { return Err(io::Error::other("a file cannot be sent past TLS")) };
        while !bytes.is_empty() {
            // They wait for the file's, and need no packet of their own.
            let send = || Ok(rustix::net::send(&*socket, bytes, SendFlags::MORE | SendFlags::NOSIGNAL)?);
            bytes = &bytes[socket.async_io(Interest::WRITABLE, send).await?..];
        }
        while !socket.async_io(Interest::WRITABLE, || send_some(socket.as_fd())).await? {}
        Ok(())
    }

    /// A socket is polled by the runtime that accepted it, until another takes it over.
    pub(crate) fn move_to_this_runtime(&mut self) -> io::Result<()> {
        let socket = match self {
            Self::Plain(socket) => socket,
            Self::Tls(tls) => tls.get_mut().get_mut(),
        };
        *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
        Ok(())
    }
}

macro_rules! forward {
    ($stream:ident.$method:ident($($argument:expr),*)) => {
        match $stream.get_mut() {
            Stream::Plain(socket) => Pin::new(socket).$method($($argument),*),
            Stream::Tls(tls) => Pin::new(&mut **tls).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_read(context, into))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        forward!(self.poll_write(context, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(context))
    }
}
