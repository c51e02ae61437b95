//! AddRaftVoter. The node has told the leader its address by joining, so the listeners are not read.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{AddRaftVoterRequest, AddRaftVoterResponse};

use super::describe_quorum::voter_change;
use super::{Broker, Call, Serve, millis, verdict};
use crate::metadata::Operation;
use crate::quorum::VoterAction;

impl Serve for AddRaftVoterRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    async fn serve(self, broker: &Broker, call: &Call) -> AddRaftVoterResponse {
        let add = async {
            broker.check_cluster(call, Operation::Alter)?;
            let change = voter_change(
                broker,
                VoterAction::Add,
                self.cluster_id.as_deref(),
                self.voter_id,
                self.voter_directory_id,
            )?;
            broker.change_voters(change, millis(self.timeout_ms)).await
        };
        let (code, message) = verdict(add.await);
        AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
    }
}
