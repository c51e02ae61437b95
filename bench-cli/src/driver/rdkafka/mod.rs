//! The driver on librdkafka.

mod admin;
mod churn;
mod consumer_handle;
mod errors;
mod group;
mod group_search;
mod handle;
mod lines;
mod login;
mod lookout;
mod member;
mod producer;
mod settings;
mod signals;

use chronik_results::Workload;

pub(crate) use admin::{Admin, Creation, TopicState};
pub(crate) use churn::Churn;
pub(crate) use group_search::{GroupSearch, search_groups};
pub(crate) use login::log_in;
pub(crate) use settings::{check_setting, check_together, client_version};

use super::{Access, Carrier, Driver, Settings, Shape};
use crate::failure::Outcome;

pub(crate) struct Rdkafka<'a>(pub(crate) &'a Access);

impl Driver for Rdkafka<'_> {
    type Group = group::Group;

    fn producer_settings(workload: &Workload, given: &Settings) -> Settings {
        settings::producer_settings(workload, given)
    }

    fn consumer_settings(workload: &Workload, given: &Settings) -> Settings {
        settings::consumer_settings(workload, given)
    }

    fn producer<'pool>(&self, workload: &Workload, shape: &Shape) -> Outcome<Box<dyn Carrier<'pool> + 'pool>> {
        Ok(Box::new(producer::Producer::connect(self.0, workload, shape)?))
    }

    fn group(&self, workload: &Workload, id: &str, shape: &Shape, size: usize) -> Outcome<Self::Group> {
        group::Group::start(self.0, workload, id, shape, size)
    }
}
