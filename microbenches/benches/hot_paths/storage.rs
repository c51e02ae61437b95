//! Logs and snapshots on the real disk, and replaying metadata.

use chronik_broker::rigs::{LogRig, MetadataRig};
use chronik_wire::codec::Codec;
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use tempfile::TempDir;

use crate::batches::{batch_of, payloads};

/// A prime, so that reads land all over the log.
const STRIDE: i64 = 7919;

/// Beside the build, which is on a real disk more often than `/tmp` is.
pub(crate) fn folder() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub(crate) fn log(criterion: &mut Criterion) {
    let (mut group, folder) = (criterion.benchmark_group("log"), folder());
    let (mut log, mut batch) = (LogRig::new(folder.path()), batch_of(&payloads(256), Codec::None));
    (0..1000).for_each(|_| log.append(&mut batch).unwrap());
    group.throughput(Throughput::Bytes(batch.len() as u64));
    group.bench_function("append", |b| b.iter(|| log.append(&mut batch).unwrap()));
    let (mut place, mut out) = (0, Vec::new());
    group.bench_function("read", |b| {
        b.iter(|| {
            place += STRIDE;
            out.clear();
            log.read(place, batch.len(), &mut out).unwrap();
            assert_eq!(out.len(), batch.len());
        })
    });
}

pub(crate) fn metadata(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("metadata");
    group.sampling_mode(SamplingMode::Flat).sample_size(30);
    for partitions in [1000, 100_000] {
        let (cluster, folder, mut index) = (MetadataRig::with_partitions(partitions), folder(), 1);
        let (dir, id) = (folder.path(), |name| BenchmarkId::new(name, partitions));
        cluster.write_snapshot(dir, index).unwrap();
        group.throughput(Throughput::Elements(partitions.into()));
        group.bench_function(id("replay"), |b| b.iter(|| assert_eq!(cluster.replay(), partitions as usize)));
        group.bench_function(id("snapshot_write"), |b| {
            b.iter(|| {
                index += 1;
                cluster.write_snapshot(dir, index).unwrap();
            })
        });
        group.bench_function(id("snapshot_load"), |b| {
            b.iter(|| assert_eq!(MetadataRig::load_snapshot(dir).unwrap(), partitions as usize))
        });
    }
}
