//! RemoveRaftVoter.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::{RemoveRaftVoterRequest, RemoveRaftVoterResponse};

use super::describe_quorum::voter_change;
use super::{Broker, Call, Serve, verdict};
use crate::metadata::Operation;
use crate::quorum::VoterAction;

impl Serve for RemoveRaftVoterRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    async fn serve(self, broker: &Broker, call: &Call) -> RemoveRaftVoterResponse {
        let remove = async {
            broker.check_cluster(call, Operation::Alter)?;
            let change = voter_change(
                broker,
                VoterAction::Remove,
                self.cluster_id.as_deref(),
                self.voter_id,
                self.voter_directory_id,
            )?;
            broker.change_voters(change, Duration::ZERO).await
        };
        let (code, message) = verdict(remove.await);
        RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
    }
}
