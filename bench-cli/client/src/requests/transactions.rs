//! A transactional producer's requests to its coordinator, in the versions of Kafka's `transaction.version` 1.

use chronik_wire::batch::Producer;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, TransactionalId};

use super::topic_name;
use crate::{Client, Error, checked};

fn transactional_id(id: &str) -> TransactionalId {
    TransactionalId(id.to_owned().into())
}

impl Client {
    /// Aborts what the id has open, and gives its next epoch. With the `current` one, asking twice gives the same.
    pub async fn init_transactions(
        &self,
        coordinator: &str,
        id: &str,
        timeout_ms: i32,
        current: Option<Producer>,
    ) -> Result<Producer, Error> {
        let (known, first_version) = current.map_or((Producer::NONE, 0), |current| (current, 3));
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(transactional_id(id)))
            .with_transaction_timeout_ms(timeout_ms)
            .with_producer_id(known.id.into())
            .with_producer_epoch(known.epoch);
        let response = self.call(coordinator, &request, first_version..=4).await?;
        checked(response.error_code, None)?;
        Ok(Producer { id: response.producer_id.0, epoch: response.producer_epoch, base_sequence: 0 })
    }

    pub async fn add_to_transaction(
        &self,
        coordinator: &str,
        (id, producer): (&str, Producer),
        topic: &str,
        partitions: &[i32],
    ) -> Result<(), Error> {
        let topic =
            AddPartitionsToTxnTopic::default().with_name(topic_name(topic)).with_partitions(partitions.to_vec());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(transactional_id(id))
            .with_v3_and_below_producer_id(producer.id.into())
            .with_v3_and_below_producer_epoch(producer.epoch)
            .with_v3_and_below_topics(vec![topic]);
        let topics = self.call(coordinator, &request, 0..=3).await?.results_by_topic_v3_and_below;
        let codes = topics.iter().flat_map(|topic| &topic.results_by_partition).map(|one| one.partition_error_code);
        // That one only says that another partition has the cause.
        codes
            .filter(|code| *code != ResponseError::OperationNotAttempted.code())
            .try_for_each(|code| checked(code, None))
    }

    /// It is sent at most once, unlike other requests: a copy that came late could end the next transaction.
    pub async fn end_transaction(
        &self,
        coordinator: &str,
        (id, producer): (&str, Producer),
        is_commit: bool,
    ) -> Result<(), Error> {
        let request = EndTxnRequest::default()
            .with_transactional_id(transactional_id(id))
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch)
            .with_committed(is_commit);
        checked(self.call_without_retry(coordinator, &request, 0..=3).await?.error_code, None)
    }
}
