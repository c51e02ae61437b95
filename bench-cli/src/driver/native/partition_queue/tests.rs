//! An idempotent queue against a model of a leader that follows Kafka's rules, over a link that fails.

use chronik_wire::batch;
use chronik_wire::codec::Codec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::load::Ticket;

#[derive(Default)]
struct Leader {
    /// The epoch and sequence of the last five batches, each of one record.
    last: VecDeque<(i16, i32)>,
    log: Vec<u64>,
}

impl Leader {
    fn append(&mut self, batch: &Batch) -> Option<ResponseError> {
        let read = batch::Batch::read(batch.builder.sealed()).unwrap();
        read.check_crc().unwrap();
        let Producer { epoch, base_sequence, .. } = read.header.producer;
        match self.last.back() {
            _ if self.last.contains(&(epoch, base_sequence)) => return None,
            Some((known, _)) if epoch < *known => return Some(ResponseError::InvalidProducerEpoch),
            Some((known, last))
                if base_sequence != if epoch == *known { last.wrapping_add(1) & i32::MAX } else { 0 } =>
            {
                return Some(ResponseError::OutOfOrderSequenceNumber);
            }
            _ => {}
        }
        self.last.push_back((epoch, base_sequence));
        self.last.drain(..self.last.len().saturating_sub(5));
        self.log.push(batch.serial);
        None
    }
}

fn filled(count: u64, producer: Producer) -> PartitionQueue<'static> {
    let mut queue = PartitionQueue::new(producer);
    for serial in 0..count {
        let batch = queue.open.insert(Batch::new(Codec::None));
        batch.builder.push(0, None, None);
        batch.tickets.push(Ticket { due_ns: 0, sent_ns: 0, sequence: 0, partition: 0, count: 1, bytes: 0 });
        batch.serial = serial;
        queue.close();
    }
    queue
}

#[test]
fn without_idempotence_batches_are_not_held_and_retries_are_bounded() {
    let mut queue = filled(9, Producer::NONE);
    let mut sent: Vec<_> = std::iter::from_fn(|| queue.next(0, 0).is_some().then(|| queue.depart(0, None))?).collect();
    assert_eq!(sent.len(), 9);
    let error = Some(ResponseError::NotLeaderOrFollower);
    assert!(matches!(queue.land(sent.remove(0), error, 1), Verdict::Kept(1)));
    let again = queue.depart(1, None).unwrap();
    assert!(matches!(queue.land(again, error, 1), Verdict::Failed(batch, _) if batch.serial == 0));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn whatever_fails_each_acknowledged_batch_is_stored_once_and_in_order(
        events in prop::collection::vec(0..12u8, 0..150),
        base_sequence in prop::sample::select(&[0, i32::MAX - 7][..]),
    ) {
        const COUNT: u64 = 30;
        let (mut queue, mut leader) = (filled(COUNT, Producer { id: 1, epoch: 0, base_sequence }), Leader::default());
        let (mut in_flight, mut acknowledged, mut failed, mut link) = (VecDeque::new(), Vec::new(), 0, 0);
        for event in events.into_iter().chain([0; 200]) {
            while queue.next(link, 0).is_some() {
                in_flight.extend(queue.depart(link, None));
            }
            prop_assert!(in_flight.len() <= 5);
            let Some(batch) = in_flight.pop_front() else { break };
            let error = match event {
                6 => Some(ResponseError::NotLeaderOrFollower),
                7 => Some(ResponseError::MessageTooLarge),
                // It is stored, and the answer is lost.
                8 | 9 => leader.append(&batch).or(Some(ResponseError::NetworkException)),
                _ => leader.append(&batch),
            };
            match queue.land(batch, error, u32::MAX) {
                Verdict::Stored(batch) => acknowledged.push(batch.serial),
                Verdict::Failed(..) => failed += 1,
                Verdict::Kept(_) => {}
            }
            link += usize::from(event == 10);
            failed += (event == 11).then(|| queue.give_up()).flatten().map_or(0, |_| 1);
        }
        prop_assert_eq!(acknowledged.len() as u64 + failed, COUNT);
        prop_assert!(leader.log.is_sorted_by(|a, b| a < b), "{:?}", leader.log);
        prop_assert!(acknowledged.iter().all(|serial| leader.log.contains(serial)));
    }
}
