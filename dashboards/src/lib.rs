//! Reports drawn from benchmark results: for a terminal, for a pull request, and as one offline page.

mod bins;
mod command_line;
mod diagnosis;
mod html;
mod number;
mod series;
mod side_by_side;
mod steps;
mod sweep;
mod tables;
mod terminal;
mod traffic;
mod workloads;

pub use command_line::command_line;
pub use html::{comparison_page, report_page, sweep_page};
pub use number::{grouped, latency_text};
pub use sweep::sweep_text;
pub use tables::{comparison_markdown, comparison_text, summary_text};
pub use terminal::terminal_report;
