//! The `chronik-bench` binary, as a library for its microbenchmarks.

mod cluster;
mod command;
mod console;
mod driver;
mod failure;
mod interrupt;
pub mod load;
mod output;
mod probe;
mod quorum;
mod run;
mod scenario;
mod values;

pub use command::main;
