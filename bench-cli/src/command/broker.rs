//! `chronik-bench broker`: one node.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use chronik_broker::NodeError;
use chronik_broker::config::{Config, read_properties};
use clap::Args;
use tokio::sync::oneshot;

use crate::failure::{Exit, Failure, Outcome};
use crate::interrupt;
use crate::values;

#[derive(Args)]
#[group(id = "broker")]
pub(super) struct Flags {
    /// A properties file; flags override it
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    config: Option<PathBuf>,
    /// A setting; repeatable
    #[arg(long, alias = "override", value_name = "KEY=VALUE", value_parser = values::setting)]
    broker_config: Vec<(String, String)>,
    /// Sets `node.id` [default: 1]
    #[arg(long, value_name = "ID")]
    node_id: Option<String>,
    /// Sets `log.dirs` [default: chronik-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Sets `listeners`, such as PLAINTEXT://127.0.0.1:9092
    #[arg(long, value_name = "LIST")]
    listeners: Option<String>,
    /// End at once when stdin closes, which it does when the process that started this one dies
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
}

pub(super) fn run(flags: Flags) -> Outcome {
    let mut settings = flags.file.or(flags.config).map(|path| read_properties(&path)).transpose()?.unwrap_or_default();
    settings.extend(flags.broker_config);
    let named = [("node.id", flags.node_id), ("log.dirs", flags.data_dir), ("listeners", flags.listeners)];
    settings.extend(named.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    let config = Config::new(&settings)?;

    interrupt::listen()?;
    let (stop, stopping) = oneshot::channel::<()>();
    thread::spawn(move || {
        while !interrupt::has_come() {
            thread::sleep(Duration::from_millis(50));
        }
        drop(stop);
    });
    if flags.exit_with_stdin {
        // A node that a scenario has paused would not see its stdin close.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::CONT));
        thread::spawn(|| {
            let _ = io::copy(&mut io::stdin().by_ref(), &mut io::sink());
            signal_hook::low_level::exit(Exit::Interrupted as i32);
        });
    }
    let named = settings.iter().rfind(|(name, _)| name == "log.dirs");
    chronik_broker::run(config, stopping).map_err(|error| {
        let remedy = remedy(&error, named.map(|(_, folder)| Path::new(folder)));
        Failure::could_not_run(error, remedy)
    })
}

fn remedy(error: &NodeError, data_dir: Option<&Path>) -> String {
    let (cause, otherwise) = match error {
        NodeError::Listen { .. } => return "Stop what uses that address, or change `listeners`.".to_owned(),
        NodeError::DataDir(cause) => (cause, "Give `log.dirs` a directory that is this node's alone."),
        NodeError::Stopped(cause) => (cause, "Put that right, and start the node again."),
    };
    let folder = data_dir.map_or("the data directory".to_owned(), |folder| folder.display().to_string());
    match cause.kind() {
        io::ErrorKind::InvalidData => format!(
            "Restore {folder} from a copy, or move it away and start again.\n\
             An empty node copies what the other nodes hold; what only this one had is lost.\n\
             If it was a voter, `chronik-bench quorum remove ID` and then `quorum add ID` give it its vote again."
        ),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            format!("Free some space on the disk that holds {folder}, and start again.")
        }
        io::ErrorKind::Unsupported => "Start it with the release that wrote its data.".to_owned(),
        _ => otherwise.to_owned(),
    }
}
