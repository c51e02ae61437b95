//! The OpenMessaging Benchmark's driver files, as client settings.

use std::path::Path;

use chronik_results::{Warning, WarningCode};

use crate::config::client_settings::{Client, Section, properties};
use crate::config::yaml::{Document, text_of};
use crate::failure::Outcome;
use crate::values::{count, switch};

/// For a transactional driver whose file does not say.
const DEFAULT_TRANSACTION_SIZE: u64 = 100;

impl Client {
    pub(in crate::config) fn take_driver(&mut self, document: &Document<'_>, path: &Path) -> Outcome {
        let uses_transactions = match document.entries.get("useTransactions").filter(|value| !value.is_null()) {
            Some(value) => text_of(value)
                .and_then(|text| switch(&text))
                .map_err(|why| document.mistake("useTransactions", &why))?,
            None => false,
        };
        let mut is_transactional = uses_transactions;
        // In the order of their keys: `commonConfig` comes before what overrides it.
        for (key, value) in document.entries.iter().filter(|(_, value)| !value.is_null()) {
            let text =
                text_of(value).map_err(|_| document.mistake(key, "give `|`, and then one name=value on each line"))?;
            match key.as_str() {
                "name" => {}
                "driverClass" if ["transaction", ".tx."].iter().any(|mark| text.to_lowercase().contains(mark)) => {
                    is_transactional = true;
                }
                "useTransactions" => {}
                "requestsPerTransaction" | "batchSize" if key != "batchSize" || uses_transactions => {
                    self.flags.transaction_size = Some(count(&text).map_err(|why| document.mistake(key, &why))?)
                }
                "maxConcurrentTransactions" => {
                    self.ignore(key, "Each producer has one transaction open at a time: give --producers.");
                }
                "driverClass" if ["kafka", "redpanda", "kop"].iter().any(|kind| text.to_lowercase().contains(kind)) => {
                }
                "driverClass" => return Err(document.mistake(key, "give the file of a Kafka driver")),
                "reset" if switch(&text) == Ok(false) => {}
                "reset" => self.ignore(key, "No topic is deleted but by --delete-topic-after."),
                "replicationFactor" => {
                    self.flags.replication_factor = Some(count(&text).map_err(|why| document.mistake(key, &why))?)
                }
                "topicConfig" => self.flags.topic_config = properties(text.as_bytes(), path)?,
                "commonConfig" => self.take_properties(text.as_bytes(), Section::Common, path)?,
                "producerConfig" => self.take_properties(text.as_bytes(), Section::Producer, path)?,
                "consumerConfig" => self.take_properties(text.as_bytes(), Section::Consumer, path)?,
                _ => self.ignore(
                    key,
                    "A driver file has `commonConfig`, `producerConfig`, `consumerConfig` and `topicConfig`.",
                ),
            }
        }
        if is_transactional && self.flags.transaction_size.is_none() {
            self.flags.transaction_size = Some(DEFAULT_TRANSACTION_SIZE);
            let message = "The driver file gives no size, so a transaction holds 100 messages, unless --transaction-size or --transaction-time is given.";
            self.warnings.push(Warning::of(WarningCode::DefaultsDiffer, message));
        }
        self.flags.create_topic = self.flags.replication_factor.is_some();
        Ok(())
    }
}
