//! ListTransactions: the transactional ids that this node coordinates.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse, TransactionalId};

use super::{Broker, Call, Serve, code, text};
use crate::ids::wall_clock_ms;
use crate::metadata::{Image, Operation};
use crate::security::Resource;

/// With two that Kafka never stores.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

impl Serve for ListTransactionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=1;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(self, broker: &Broker, call: &Call) -> ListTransactionsResponse {
        let (all, permissions, now_ms) = (broker.transactions.list(), broker.permissions(call), wall_clock_ms());
        let states: HashSet<_> = self.state_filters.iter().map(|state| state.as_str()).collect();
        let producers: HashSet<_> = self.producer_id_filters.iter().map(|id| id.0).collect();
        let wanted = all.iter().flatten().filter(|(id, transaction)| {
            (states.is_empty() || states.contains(transaction.state.as_str()))
                && (producers.is_empty() || producers.contains(&transaction.producer.id))
                && (self.duration_filter < 0 || now_ms - transaction.began_at_ms.unwrap_or(-1) > self.duration_filter)
                && permissions.allows(Operation::Describe, Resource::TransactionalId(id))
        });
        let listed = wanted.map(|(id, transaction)| {
            TransactionState::default()
                .with_transactional_id(TransactionalId(text(id)))
                .with_producer_id(transaction.producer.id.into())
                .with_transaction_state(transaction.state.as_str().into())
        });
        let unknown = self.state_filters.iter().filter(|state| !STATES.contains(&state.as_str()));
        ListTransactionsResponse::default()
            .with_error_code(code(&all))
            .with_unknown_state_filters(unknown.cloned().collect())
            .with_transaction_states(listed.collect())
    }
}
