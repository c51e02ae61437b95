//! The `chronik-bench` binary, as a library for its microbenchmarks.

mod cluster;
mod command;
mod config;
mod console;
mod driver;
mod failure;
mod interrupt;
pub mod load;
mod observe;
mod output;
mod plan;
mod quorum;
mod run;
mod scenario;
mod threads;
mod values;

pub use command::main;
