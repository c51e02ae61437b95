//! Response frames on their way out: bytes in memory, and between them records that are still in their files.

use std::io;
use std::os::fd::AsFd;

use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use crate::log::Span;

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
}

impl From<Vec<u8>> for Response {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, inserts: Vec::new() }
    }
}

impl Response {
    pub(crate) fn size_bytes(&self) -> usize {
        self.bytes.len() + self.inserts.iter().map(|insert| insert.span.size_bytes).sum::<usize>()
    }

    pub(crate) fn append(&mut self, next: Self) {
        let start = self.bytes.len();
        self.inserts.extend(next.inserts.into_iter().map(|insert| Insert { at: start + insert.at, ..insert }));
        if start == 0 { self.bytes = next.bytes } else { self.bytes.extend(next.bytes) }
    }

    /// Leaves it empty, with its memory.
    pub(crate) async fn send(&mut self, stream: &mut TcpStream) -> io::Result<()> {
        let mut sent = 0;
        for mut insert in self.inserts.drain(..) {
            stream.write_all(&self.bytes[sent..insert.at]).await?;
            sent = insert.at;
            while insert.span.size_bytes > 0 {
                stream.async_io(Interest::WRITABLE, || insert.span.send_some(stream.as_fd())).await?;
            }
        }
        stream.write_all(&self.bytes[sent..]).await?;
        self.bytes.clear();
        Ok(())
    }
}
