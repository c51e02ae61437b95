//! Tests of the binary: real processes, real sockets, and a real client.

mod bad_input;
mod clients;
mod comparing;
mod control_plane;
mod durability;
mod faults;
mod foreign_broker;
mod harness;
mod known_truth;
mod lifecycle;
mod many_runs;
mod modes;
mod native_driver;
mod outputs;
mod protocol;
mod proxy;
mod scenario_files;
mod scenarios;
mod stand_in;
mod stored_data;
mod topic_admin;
mod wire;
mod workload_files;
