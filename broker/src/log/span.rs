//! Batches that go from their file to a socket without being read.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::DiskFile;
use crate::ids::Offset;

/// It outlives retention and compaction, which only unlink files.
pub(crate) struct Span {
    pub(super) file: Arc<dyn DiskFile>,
    pub(super) position: u64,
    pub(crate) size_bytes: usize,
    /// The offset after its last batch.
    pub(crate) end: Offset,
}

impl Span {
    /// Gives the socket what it has room for, and keeps the rest.
    pub(crate) fn send_some(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        match self.file.send(socket, self.position, self.size_bytes)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            sent => (self.position, self.size_bytes) = (self.position + sent as u64, self.size_bytes - sent),
        }
        Ok(())
    }
}
