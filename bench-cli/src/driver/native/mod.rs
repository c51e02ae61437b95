//! The driver that speaks the protocol itself.
//!
//! Each client is one thread with sockets of its own. Whatever could block it, such as connecting or asking for
//! leaders, is done by the run's one `Scout`.

mod batch;
mod compression_estimate;
mod cursor;
mod fetcher;
mod group;
mod lane;
mod link;
mod network;
mod offsets;
mod partitioner;
mod pipeline;
mod producer;
mod records;
mod scout;
mod settings;
mod spares;

use chronik_results::Workload;
use tokio::runtime::Runtime;

pub(crate) use settings::{check, takes};

use super::{Carrier, Driver, Settings, Shape};
use crate::failure::Outcome;
use crate::probe::no_thread;
use scout::Scout;

pub(crate) const NAME: &str = "native";
const MS: u64 = 1_000_000;

pub(crate) fn drives(workload: &Workload) -> bool {
    workload.driver == NAME
}

pub(crate) struct Native {
    scout: Scout,
    runtime: Option<Runtime>,
}

impl Native {
    pub(crate) fn start(servers: &str, workload: &Workload) -> Outcome<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("scout").enable_all().build().map_err(no_thread)?;
        let client_id = settings::client_id(&workload.client_settings);
        Ok(Self { scout: Scout::new(runtime.handle().clone(), servers, client_id), runtime: Some(runtime) })
    }
}

impl Drop for Native {
    /// A name lookup that hangs must not hold up the end.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Driver for Native {
    type Group = group::Group;

    fn producer_settings(workload: &Workload, given: &Settings) -> Settings {
        settings::for_producer(workload, given)
    }

    fn consumer_settings(workload: &Workload, given: &Settings) -> Settings {
        settings::for_consumer(workload, given)
    }

    fn producer<'pool>(&self, workload: &Workload, shape: &Shape) -> Outcome<Box<dyn Carrier<'pool> + 'pool>> {
        Ok(Box::new(producer::Producer::connect(&self.scout, workload, shape)?))
    }

    fn group(&self, workload: &Workload, id: &str, shape: &Shape, size: usize) -> Outcome<Self::Group> {
        group::Group::assign(&self.scout, workload, id, shape, size)
    }
}
