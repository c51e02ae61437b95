//! The records of large batches, made before the clock starts, in a file that a socket can take them from.

use std::fs::File;
use std::io::Write;

use chronik_wire::batch::{PreparedRecords, RecordHeaders, record_bytes};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};

use super::payload::POOL_BYTES;
use crate::plan::Plan;

/// Below this, encoding a batch costs less than the system calls of its own that a prepared one takes.
const LEAST_BYTES: usize = 64 << 10;
const MOST_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(crate) struct Prepared {
    pub(crate) records: PreparedRecords,
    /// In memory, with the same bytes. Without it, they are written like any others.
    pub(crate) file: Option<File>,
    /// A batch with fewer would leave most of the records unused, and repeat the others too soon.
    least_count: usize,
}

fn in_memory_file(bytes: &[u8]) -> Option<File> {
    // A write past `ulimit -f` would end the process.
    if getrlimit(Resource::Fsize).current.is_some_and(|most| most < bytes.len() as u64) {
        return None;
    }
    let mut file = File::from(memfd_create("prepared-records", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(bytes).ok().map(|()| file)
}

impl Prepared {
    /// `None` unless the plan's batches can be large.
    pub(super) fn of<'a>(
        plan: &Plan,
        payloads: impl Iterator<Item = &'a [u8]>,
        headers: Option<&RecordHeaders>,
    ) -> Option<Self> {
        let content_bytes = plan.messages.size_bytes as usize + headers.map_or(0, RecordHeaders::size_bytes);
        let bytes_each = record_bytes(0, None, content_bytes);
        let count = (plan.producers.batch_bytes as usize / bytes_each).min(plan.pace.concurrency as usize).max(1);
        let run_bytes = count * bytes_each;
        if !(LEAST_BYTES..=MOST_BYTES).contains(&run_bytes) {
            return None;
        }
        let records = PreparedRecords::new(POOL_BYTES.div_ceil(run_bytes), count, payloads, headers);
        let file = in_memory_file(records.bytes());
        Some(Self { records, file, least_count: count.div_ceil(2).max(LEAST_BYTES / bytes_each) })
    }

    /// Whether a batch of that many records is to take them from here.
    pub(crate) fn suits(&self, count: usize) -> bool {
        (self.least_count..=self.records.records_in_run()).contains(&count)
    }
}
