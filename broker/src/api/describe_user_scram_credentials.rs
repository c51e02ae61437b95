//! DescribeUserScramCredentials. It tells the mechanisms and their iterations, and no key.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse};

use super::{Broker, Call, Serve, limits, text, verdict};
use crate::metadata::{Image, Operation, Refusal, ScramMechanism};

fn describe(image: &Image, user: &str) -> Result<Vec<CredentialInfo>, Refusal> {
    let infos = ScramMechanism::BOTH.into_iter().filter_map(|mechanism| {
        let iterations = image.credential(user, mechanism)?.iterations as i32;
        Some(CredentialInfo::default().with_mechanism(mechanism as i8).with_iterations(iterations))
    });
    let unknown = || Refusal::new(ResponseError::ResourceNotFound, "the user has no credential");
    Some(Vec::from_iter(infos)).filter(|infos| !infos.is_empty()).ok_or_else(unknown)
}

impl Serve for DescribeUserScramCredentialsRequest {
    const SERVED: RangeInclusive<i16> = 0..=0;

    fn is_heavy(&self, _: &Image) -> bool {
        true
    }

    async fn serve(self, broker: &Broker, call: &Call) -> DescribeUserScramCredentialsResponse {
        let admitted = broker.check_cluster(call, Operation::Describe);
        broker.catch_up().await;
        let (image, mut users) =
            (broker.replicas.image(), Vec::from_iter(self.users.into_iter().flatten().map(|user| user.name)));
        if users.is_empty() && admitted.is_ok() {
            users.extend(image.credentials().map(|(user, ..)| text(user)));
            users.dedup();
        }
        let results = limits::once_each(users, Clone::clone).into_iter().map(|(user, is_once)| {
            let is_once = is_once.map_err(|twice| Refusal::new(ResponseError::DuplicateResource, twice.message));
            let result = match admitted.clone().and(is_once).and_then(|()| describe(&image, &user)) {
                Ok(infos) => {
                    DescribeUserScramCredentialsResult::default().with_error_message(None).with_credential_infos(infos)
                }
                Err(refusal) => DescribeUserScramCredentialsResult::default()
                    .with_error_code(refusal.code)
                    .with_error_message(Some(text(refusal))),
            };
            // Kafka leaves the names out of a denial.
            result.with_user(if admitted.is_ok() { user } else { text("") })
        });
        let response = DescribeUserScramCredentialsResponse::default().with_results(results.collect());
        let (code, message) = verdict(admitted);
        response.with_error_code(code).with_error_message(message)
    }
}
