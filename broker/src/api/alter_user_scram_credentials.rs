//! AlterUserScramCredentials. A salted password goes no further than this node: only keys made from it are stored.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse};
use kafka_protocol::protocol::StrBytes;

use super::broker::CONTROLLER_TIMEOUT;
use super::limits::{self, Allowance};
use super::{Broker, Call, Serve, verdict};
use crate::metadata::controller::Command;
use crate::metadata::{Operation, Refusal, ScramMechanism};
use crate::security::credential;

/// Kafka's.
const ITERATIONS: RangeInclusive<i32> = 4096..=16_384;
const SALT_BYTES: RangeInclusive<usize> = 1..=1024;

/// A user, a mechanism's code, and the new credential if it is not a deletion.
type Change = (StrBytes, i8, Option<ScramCredentialUpsertion>);

fn command((user, code, new): &Change) -> Result<Command, Refusal> {
    let unacceptable = |message| Refusal::new(ResponseError::UnacceptableCredential, message);
    if !(1..=limits::TEXT_BYTES).contains(&user.len()) {
        return Err(unacceptable("a user has a name of 1 to 32,767 bytes"));
    }
    let mechanism = ScramMechanism::BOTH.into_iter().find(|mechanism| *mechanism as i8 == *code);
    let mechanism = mechanism.ok_or(ResponseError::UnsupportedSaslMechanism)?;
    let keys = new.as_ref().map(|new| {
        if !ITERATIONS.contains(&new.iterations) || !SALT_BYTES.contains(&new.salt.len()) {
            return Err(unacceptable("a credential has 4,096 to 16,384 iterations, and a salt of up to 1,024 bytes"));
        }
        let keys = credential(mechanism, &new.salt, new.iterations as u32, &new.salted_password);
        keys.map(Arc::new).ok_or_else(|| unacceptable("the salted password does not have the mechanism's length"))
    });
    Ok(Command::SetScram(user.to_string(), mechanism, keys.transpose()?))
}

impl Serve for AlterUserScramCredentialsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    async fn serve(self, broker: &Broker, call: &Call) -> AlterUserScramCredentialsResponse {
        let deletions = self.deletions.into_iter().map(|old| (old.name, old.mechanism, None));
        let changes =
            deletions.chain(self.upsertions.into_iter().map(|new| (new.name.clone(), new.mechanism, Some(new))));
        let wanted = limits::once_each(Vec::<Change>::from_iter(changes), |(user, ..)| user.clone());
        let (admitted, mut allowance) = (broker.check_cluster(call, Operation::Alter), Allowance(limits::CHANGES));
        let commands = wanted.iter().map(|(change, is_once)| {
            admitted.clone()?;
            is_once.clone().map_err(|twice| Refusal::new(ResponseError::DuplicateResource, twice.message))?;
            allowance.take(1).and_then(|()| command(change))
        });
        let outcomes = broker.change_each(Vec::from_iter(commands), CONTROLLER_TIMEOUT).await;
        let results = wanted.into_iter().zip(outcomes).map(|(((user, ..), _), outcome)| {
            let (code, message) = verdict(outcome);
            AlterUserScramCredentialsResult::default().with_user(user).with_error_code(code).with_error_message(message)
        });
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
}
