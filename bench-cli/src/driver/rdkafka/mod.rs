//! The driver on librdkafka.

mod admin;
mod churn;
mod consumer;
mod errors;
mod group;
mod handle;
mod lines;
mod login;
mod lookout;
mod producer;
mod settings;
mod verifier;

pub(crate) use admin::{Admin, Creation, Shape, TopicState};
pub(crate) use churn::Churn;
pub(crate) use consumer::{Pass, consume};
pub(crate) use group::Group;
pub(crate) use login::log_in;
pub(crate) use producer::Producer;
pub(crate) use settings::{
    batch_limit_bytes, check_setting, check_together, client_version, consumer_settings, producer_settings,
};
pub(crate) use verifier::{Subscription, read_back};
