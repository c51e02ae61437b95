//! The flags that describe a local cluster, for a run and for `cluster`.

use std::path::PathBuf;

use chronik_results::LocalCluster;
use clap::Args;

use crate::cluster::Spec;
use crate::failure::{Failure, Outcome};
use crate::values;

const DEFAULT_NODES: u16 = 3;
const DEFAULT_PARTITIONS: u32 = 3;
const DEFAULT_REPLICATION: u16 = 3;

#[derive(Args, Clone, Default, PartialEq)]
#[group(id = "local")]
#[command(next_help_heading = "Local cluster")]
pub(crate) struct LocalFlags {
    /// Nodes that are broker and controller [default: 3]
    #[arg(long, value_name = "N", value_parser = values::bounded::<u16, 1, 64>)]
    pub(crate) nodes: Option<u16>,
    /// Separate controllers, beside --nodes brokers
    #[arg(long, value_name = "N", value_parser = values::bounded::<u16, 0, 9>)]
    pub(crate) controllers: Option<u16>,
    /// A broker setting; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::setting)]
    pub(crate) broker_config: Vec<(String, String)>,
    /// Another build of chronik-bench to run as the broker
    #[arg(long, value_name = "PATH")]
    pub(crate) broker_bin: Option<PathBuf>,
    /// Where the nodes' data goes. `cluster` keeps it; a run makes and removes a folder of its own there
    #[arg(long, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
}

impl LocalFlags {
    /// For the result, and so without secrets.
    pub(crate) fn describe(&self, spec: &Spec) -> LocalCluster {
        let mut described = LocalCluster::default();
        (described.nodes, described.controllers) = (spec.brokers, spec.controllers);
        described.broker_config = self.broker_config.iter().cloned().collect();
        described.broker_bin = spec.bin.as_ref().map(|bin| bin.display().to_string());
        described.hide_secrets();
        described
    }

    pub(crate) fn spec(&self) -> Outcome<Spec> {
        let (brokers, controllers) = (self.nodes.unwrap_or(DEFAULT_NODES), self.controllers.unwrap_or(0));
        let runnable = |path: &PathBuf| {
            let check = || {
                rustix::fs::access(path, rustix::fs::Access::EXEC_OK)?;
                if path.is_file() { std::path::absolute(path) } else { Err(std::io::Error::other("it is not a file")) }
            };
            check().map_err(|error| {
                Failure::bad_input(
                    format!("cannot run {} as the broker: {error}", path.display()),
                    "Give the path of a `chronik-bench` binary.",
                )
            })
        };
        let bin = self.broker_bin.as_ref().map(runnable).transpose()?;
        let mut spec =
            Spec { brokers, controllers, settings: self.broker_config.clone(), bin, spares: 0, can_be_cut: false };
        spec.default_to("num.partitions", DEFAULT_PARTITIONS);
        spec.default_to("default.replication.factor", brokers.min(DEFAULT_REPLICATION));
        spec.default_to("offsets.topic.replication.factor", brokers.min(DEFAULT_REPLICATION));
        spec.check()?;
        Ok(spec)
    }
}
