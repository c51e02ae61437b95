//! How often a `--metrics-url` is read.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::harness::{Desk, warns};
use crate::stand_in::StandIn;

/// A run beside an exporter that takes `cost` over each reading, and has a new term in each. Also gives their number.
fn measure(cost: Duration, flags: &str) -> (Value, u64) {
    let (listener, readings) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicU64::new(0)));
    let (address, count) = (listener.local_addr().unwrap(), Arc::clone(&readings));
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 1024]);
            let term = count.fetch_add(1, Relaxed);
            thread::sleep(cost);
            let _ = write!(stream, "HTTP/1.0 200 OK\r\n\r\nkafka_server_raftmetrics_current_epoch {term}\n");
        }
    });
    let broker = StandIn::start(Default::default());
    let result = Desk::new().measure(&format!("-b {} --rate-limit 10 --metrics-url {address} {flags}", broker.address));
    (result, readings.load(Relaxed))
}

#[test]
fn a_slow_exporter_is_read_at_the_ends_of_the_window_only() {
    let (result, readings) = measure(Duration::from_millis(800), "-w 2 -d 4");
    // The first reading finds out what there is, and the term that began in the warm-up does not count.
    assert!(readings == 3 && result["control_plane"]["elections"] == 1, "{readings}: {}", result["control_plane"]);
    assert!(warns(&result, "slow_scrape"));
}

#[test]
fn a_given_interval_holds_whatever_a_reading_costs() {
    let (result, readings) = measure(Duration::ZERO, "-w 2 -d 3 --metrics-interval 1h");
    assert!(readings == 3 && result["control_plane"]["elections"] == 1 && !warns(&result, "slow_scrape"));
    let (result, _) = measure(Duration::from_millis(300), "-d 2 --metrics-interval 1s");
    assert!(result["warnings"].to_string().contains("Raise --metrics-interval"));
}

#[test]
fn an_interval_of_0_is_five_readings_a_second_at_most() {
    let began = std::time::Instant::now();
    let (_, readings) = measure(Duration::ZERO, "-d 2 --metrics-interval 0");
    assert!(readings as f64 <= 3.0 + 5.0 * began.elapsed().as_secs_f64(), "{readings}");
}
