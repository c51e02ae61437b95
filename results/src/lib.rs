//! The result of a benchmark run, and its files. Everything after a run reads only [`RunResult`].

mod control_plane;
mod csv_row;
mod latency;
mod run;
mod workload;

pub use control_plane::{ControlPlane, Event, EventKind};
pub use csv_row::{inert, to_csv};
pub use latency::{Latencies, Latency, Micros, decode_histogram, encode_histogram, new_histogram, percentile};
pub use run::{
    Host, Integrity, Interval, NodeUsage, Resources, RunResult, SCHEMA_VERSION, SlowSecond, Target, TargetKind, Tool,
    Usage, Warning,
};
pub use workload::{Acks, Compression, KeyPattern, LocalCluster, Mode, PayloadPattern, Workload};
