//! The transaction coordinator's decisions. Time and requests come in as arguments, and records for the
//! coordinator's log go out. Nothing here does I/O or reads a clock.

mod state;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use state::{Ending, ProducerEpoch, Request, Transaction};
pub(crate) use table::{Table, Write};
