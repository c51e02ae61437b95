//! One member of a share group. It owns no partition, and gets whatever records the brokers hand it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::handle::ShareHandle;
use crate::driver::membership::{Presence, Standing};
use crate::driver::rdkafka::errors;
use crate::driver::reading::{Consumer, Edge, Fetches, Next, Notice, Reader, Record};
use crate::driver::{ClientError, ControlClient};

pub(crate) struct ShareConsumer {
    pub(super) handle: ShareHandle,
    pub(super) presence: Presence,
    pub(super) control: ControlClient,
    pub(super) topic: String,
    pub(super) is_reading: AtomicBool,
}

impl Consumer for ShareConsumer {
    fn topic(&self) -> &str {
        &self.topic
    }

    fn partitions(&self) -> Option<Vec<i32>> {
        Some(Vec::new())
    }

    fn set_reading(&self, is_reading: bool) {
        self.is_reading.store(is_reading, Relaxed);
    }

    async fn poll(&self, timeout: Duration, reader: &mut impl Reader) -> bool {
        if !self.is_reading.load(Relaxed) || self.presence.standing() != Some(Standing::Member) {
            std::thread::sleep(timeout);
            return false;
        }
        let deliveries = match self.handle.poll(timeout) {
            Ok(Some(deliveries)) => deliveries,
            Ok(None) => return false,
            Err(failed) => {
                tracing::debug!("librdkafka: {}", failed.text);
                if failed.is_fatal || errors::is_fatal(failed.code) {
                    reader.note(Notice::Refused(errors::client_error(failed.code).with_words(failed.text)));
                }
                return false;
            }
        };
        reader.fetched();
        for delivery in deliveries.iter() {
            // One that dies leaves the rest of its records to the others.
            if !reader.arrive() || self.presence.standing().is_none() && self.follow_presence() == Standing::Dead {
                break;
            }
            let next = match delivery.parts() {
                Ok((partition, offset, payload)) => {
                    let record =
                        Record { partition, offset, payload, is_damaged: false, is_redelivered: delivery.is_repeat() };
                    reader.take(record, || delivery.broker())
                }
                Err(code) => {
                    reader.note(Notice::Unreadable(errors::client_error(code)));
                    Next::Go
                }
            };
            if (if next == Next::Later { reader.resume().await } else { next }) == Next::Stop {
                break;
            }
        }
        true
    }

    fn maintain(&self) {
        self.follow_presence();
    }

    fn take_fetches(&self) -> Fetches {
        self.handle.signals().take_fetches()
    }

    fn store_positions(&self) {}

    async fn edges(&self, partitions: &[i32], edge: Edge, timeout: Duration) -> Result<Vec<i64>, ClientError> {
        self.control.edges(&self.topic, partitions, edge, timeout).await
    }
}

impl ShareConsumer {
    fn follow_presence(&self) -> Standing {
        self.presence.follow(|standing| match standing {
            Standing::Member => drop(self.handle.subscribe(&self.topic)),
            Standing::Outside => self.handle.unsubscribe(),
            Standing::Dead => self.handle.signals().sockets.set_cut(true),
        })
    }
}
