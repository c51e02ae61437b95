//! One binary for all microbenchmarks, which keeps link time down.

mod batches;
mod generator;
mod local_node;
mod node;
mod security;
mod storage;

use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};

criterion_group! {
    name = hot_paths;
    config = Criterion::default().warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2)).nresamples(10_000);
    targets = batches::batches, batches::prepared, batches::codecs, storage::log, storage::metadata, generator::bench, node::bench,
        node::transactions, security::tls, security::acls
}
criterion_main!(hot_paths);
