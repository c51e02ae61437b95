//! Reports drawn from benchmark results.

mod number;
mod terminal;

pub use number::{grouped, latency_text};
pub use terminal::terminal_report;
