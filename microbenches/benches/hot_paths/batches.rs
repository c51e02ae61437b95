//! Record batches: building one, checking it as a leader does, and reading its records.

use std::hint::black_box;

use chronik_wire::batch::{Batch, Builder, Producer};
use criterion::{BenchmarkId, Criterion, Throughput};

const BATCH_BYTES: usize = 16 << 10;

/// A batch of about 16 KiB, and how many records it has.
pub(crate) fn batch_of(message_bytes: usize) -> (Vec<u8>, u64) {
    let (mut builder, payload, count) = (Builder::default(), vec![7; message_bytes], BATCH_BYTES / message_bytes);
    for _ in 0..count {
        builder.push(0, Some(b"0123456789abcdef"), Some(&payload));
    }
    (builder.finish(Producer::NONE), count as u64)
}

pub(crate) fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("batch");
    for size in [100, 1024] {
        let (bytes, count) = batch_of(size);
        let batch = || Batch::read(black_box(&bytes)).unwrap();
        group.throughput(Throughput::Elements(count));
        group.bench_function(BenchmarkId::new("encode", size), |b| b.iter(|| batch_of(black_box(size))));
        group.bench_function(BenchmarkId::new("check", size), |b| b.iter(|| batch().check().unwrap()));
        group.bench_function(BenchmarkId::new("decode", size), |b| {
            b.iter(|| batch().records().unwrap().map(black_box).count())
        });
    }
}
