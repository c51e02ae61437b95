//! Record batches: building one, checking it as a leader does, reading its records, and each codec.

use std::hint::black_box;

use chronik_bench::load::Pool;
use chronik_results::PayloadPattern;
use chronik_wire::batch::{Batch, Builder, PreparedRecords, Producer};
use chronik_wire::codec::Codec;
use criterion::{BenchmarkId, Criterion, Throughput};

const BATCH_BYTES: usize = 16 << 10;

/// Text, as the generator makes it, for a batch of about 16 KiB.
pub(crate) fn payloads(message_bytes: usize) -> Vec<Vec<u8>> {
    let pool = Pool::new(PayloadPattern::Text, message_bytes);
    pool.cycle().take(BATCH_BYTES / message_bytes).map(<[u8]>::to_vec).collect()
}

pub(crate) fn batch_of(payloads: &[Vec<u8>], codec: Codec) -> Vec<u8> {
    let mut builder = Builder::compressed(codec);
    for payload in payloads {
        builder.push(0, Some(b"0123456789abcdef"), Some(payload));
    }
    builder.finish(Producer::NONE)
}

pub(crate) fn batches(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("batch");
    for size in [100, 1024] {
        let payloads = payloads(size);
        let bytes = batch_of(&payloads, Codec::None);
        let batch = || Batch::read(black_box(&bytes)).unwrap();
        group.throughput(Throughput::Elements(payloads.len() as u64));
        group.bench_function(BenchmarkId::new("encode", size), |b| {
            b.iter(|| batch_of(black_box(&payloads), Codec::None))
        });
        let mut builder = Builder::default();
        group.bench_function(BenchmarkId::new("encode_in_place", size), |b| {
            b.iter(|| {
                builder.clear();
                for payload in black_box(&payloads) {
                    builder.push(0, Some(b"0123456789abcdef"), Some(payload));
                }
                builder.seal(Producer::NONE);
                black_box(builder.sealed());
            })
        });
        group.bench_function(BenchmarkId::new("check", size), |b| b.iter(|| batch().check(0).unwrap()));
        group.bench_function(BenchmarkId::new("decode", size), |b| {
            b.iter(|| batch().open(0).unwrap().records().map(black_box).count())
        });
    }
}

/// A batch of 1 MB without keys: encoded for each send, and from prepared records, which need only a header.
pub(crate) fn prepared(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("large_batch");
    for size in [100, 1024] {
        let (pool, count) = (Pool::new(PayloadPattern::Random, size), 1_000_000 / size);
        let (prepared, mut builder) = (PreparedRecords::new(1, count, pool.cycle(), None), Builder::default());
        let mut payloads = pool.cycle();
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(BenchmarkId::new("encode", size), |b| {
            b.iter(|| {
                builder.clear();
                for payload in payloads.by_ref().take(count) {
                    builder.push(0, None, Some(payload));
                }
                builder.seal(Producer::NONE);
                black_box(builder.sealed());
            })
        });
        group.bench_function(BenchmarkId::new("prepared", size), |b| {
            b.iter(|| prepared.header(black_box((0, count)), black_box(0), Producer::NONE, false))
        });
    }
}

pub(crate) fn codecs(criterion: &mut Criterion) {
    let (mut group, plain) = (criterion.benchmark_group("codec"), batch_of(&payloads(256), Codec::None));
    group.throughput(Throughput::Bytes(plain.len() as u64));
    for codec in Codec::ALL.into_iter().filter(|codec| *codec != Codec::None) {
        let (name, mut packed, mut out) = (format!("{codec:?}").to_lowercase(), Vec::new(), Vec::new());
        codec.compress(&plain, &mut packed);
        group.bench_function(BenchmarkId::new("compress", &name), |b| {
            b.iter(|| {
                out.clear();
                codec.compress(black_box(&plain), &mut out);
            })
        });
        group.bench_function(BenchmarkId::new("inflate", &name), |b| {
            b.iter(|| codec.inflate(black_box(&packed), plain.len()).unwrap())
        });
    }
}
