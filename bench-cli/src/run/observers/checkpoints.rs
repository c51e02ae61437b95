//! Saves the result so far each minute, so that a long run that is killed leaves one.

use std::time::Duration;

use super::{Observer, Second};
use crate::run::Outputs;
use crate::run::result::add_totals;

const PERIOD_S: u64 = 60;

pub(super) struct Checkpoints<'a>(pub(super) &'a Outputs);

impl Observer for Checkpoints<'_> {
    fn second(&mut self, second: &Second<'_>) {
        if second.totals.seconds.is_multiple_of(PERIOD_S) {
            let mut partial = (second.observed)();
            add_totals(&mut partial, second.totals, Duration::from_secs(second.totals.seconds));
            partial.derive_headline();
            self.0.checkpoint(&partial);
        }
    }
}
