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
mod run;

pub use command::main;
