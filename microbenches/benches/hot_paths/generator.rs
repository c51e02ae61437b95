//! What the generator does for each message besides sending it.

use std::hint::black_box;
use std::sync::mpsc;

use chronik_bench::load::{Keys, Kind, Pacer, Recorder};
use chronik_results::KeyPattern;
use criterion::{Criterion, Throughput};

pub(crate) fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("generator");
    group.throughput(Throughput::Elements(1));
    for (name, rate) in [("pacer/closed", 0), ("pacer/open", 1_000_000)] {
        let mut pacer = Pacer::new(0, rate, 0);
        group.bench_function(name, |b| b.iter(|| pacer.next(black_box(u64::MAX - 1), u64::MAX)));
    }
    let mut keys = Keys::new(KeyPattern::Random, black_box(3));
    group.bench_function("key", |b| b.iter(|| keys.draw()));

    // A million messages to the second, with latencies of up to 16 ms.
    let (sender, slices) = mpsc::channel();
    let (mut recorder, mut now_ns) = (Recorder::new(0, Kind::Ack, 0, sender), 1u64 << 24);
    drop(slices);
    group.bench_function("recorder", |b| {
        b.iter(|| {
            now_ns += 1000;
            recorder.advance(now_ns);
            recorder.time(Kind::Ack, now_ns - (now_ns.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40), || (None, None));
            recorder.succeed(black_box(256));
        })
    });
}
