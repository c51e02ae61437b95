//! What one part of a run tells those that watch it.

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Event {
    /// A line for the user.
    Notice(String),
    /// A scenario's step has begun. `is_fault` if it may cause an election.
    Step { at_s: f64, title: String, node: Option<i32>, is_fault: bool },
    /// A step has ended this node, and its silence is no gap in the counters.
    NodeEnded(i32),
}
