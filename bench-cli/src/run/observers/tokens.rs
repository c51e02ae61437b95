//! A token that could not be renewed keeps clients out, which looks like the cluster's outage.

use chronik_client::oauth::Tokens;
use chronik_results::{RunResult, Warning, WarningCode};

use super::Observer;

impl Observer for &Tokens {
    fn report(&self, result: &mut RunResult) {
        if let Some(cause) = self.first_failure() {
            let message = format!(
                "A token could not be renewed: {cause}. If the one before it ran out, an outage or a tail in this \
                 result is not the cluster's. Check the source of tokens, and run again."
            );
            result.warnings.push(Warning::of(WarningCode::TokenNotRenewed, message));
        }
    }
}
