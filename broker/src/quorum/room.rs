//! Room for the metadata. What would add to it is refused while there is none, and what has to be written waits.

use std::io;
use std::path::Path;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::transport::MAX_FRAME_BYTES;
use crate::metadata::Refusal;

/// A follower takes a snapshot of twice this size, so what arrives until the next snapshot still fits.
const MAX_SNAPSHOT_BYTES: u64 = MAX_FRAME_BYTES as u64 / 2;
const LEAST_FREE_BYTES: u64 = 1 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Whether the metadata may grow. `snapshot_bytes` is the size of the newest snapshot.
pub(super) fn check(dir: &Path, snapshot_bytes: u64) -> Result<(), Refusal> {
    let free_bytes = rustix::fs::statvfs(dir).ok().filter(|volume| volume.f_blocks > 0);
    // Blocks that are kept for root are free to root.
    let free_bytes = free_bytes.map(|volume| match rustix::process::geteuid().is_root() {
        true => volume.f_bfree.saturating_mul(volume.f_frsize),
        false => volume.f_bavail.saturating_mul(volume.f_frsize),
    });
    decide(free_bytes, snapshot_bytes)
}

fn decide(free_bytes: Option<u64>, snapshot_bytes: u64) -> Result<(), Refusal> {
    if free_bytes.is_some_and(|bytes| bytes < LEAST_FREE_BYTES) {
        let message = "the controller's disk is full; free some space, or delete topics";
        Err(Refusal::new(ResponseError::KafkaStorageError, message))
    } else if snapshot_bytes > MAX_SNAPSHOT_BYTES {
        let message = "the metadata is over 128 MiB; delete some, and it may grow again after the next snapshot";
        Err(Refusal::new(ResponseError::PolicyViolation, message))
    } else {
        Ok(())
    }
}

pub(super) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Repeats `write` for as long as the disk is full. Raft would stop at an error, and the node with it.
pub(super) fn wait_for<T>(what: &str, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut has_waited = false;
    loop {
        match write() {
            Err(error) if is_full(&error) => {
                if !std::mem::replace(&mut has_waited, true) {
                    tracing::error!("cannot write {what}: {error}; it is tried until there is room");
                }
                std::thread::sleep(RETRY_PAUSE);
            }
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_needs_free_space_and_a_snapshot_that_can_be_sent() {
        let code = |(free_bytes, snapshot_bytes)| decide(free_bytes, snapshot_bytes).err().map(|refusal| refusal.code);
        let cases = [(Some(1 << 30), 1 << 20), (None, 0), (Some(4096), 0), (Some(1 << 30), 129 << 20)];
        assert_eq!(cases.map(code), [None, None, Some(56), Some(44)]);
    }

    #[test]
    fn only_a_full_disk_is_waited_out() {
        let mut errors = vec![io::ErrorKind::PermissionDenied, io::ErrorKind::StorageFull];
        let outcome = wait_for("it", || Err::<(), _>(errors.pop().unwrap().into()));
        assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }
}
