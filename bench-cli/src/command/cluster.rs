//! `chronik-bench cluster`: a local cluster, until Ctrl-C.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use clap::Args;
use serde_json::json;

use crate::cluster::builtin::{Builtin, Layout};
use crate::cluster::{Cluster, Node, Scratch, Spec};
use crate::config::LocalFlags;
use crate::failure::{Exit, Failure, Outcome};
use crate::output::replace_file;
use crate::{console, interrupt};

const DEFAULT_BASE_PORT: u16 = 9092;
const LAYOUT_FILE: &str = "layout.json";
const READY_FILE: &str = "cluster.json";
/// The nodes of a cluster that was killed hold their ports until they have ended too.
const PORT_TIMEOUT: Duration = Duration::from_secs(5);
/// The largest message that a run may send, with its framing.
const MESSAGE_MAX_BYTES: u64 = (64 << 20) + 1024;

#[derive(Args)]
#[group(id = "cluster")]
pub(super) struct Flags {
    #[command(flatten)]
    local: LocalFlags,
    /// Kafka ports count up from here; 0 takes free ones [default: 9092, or what --data-dir had]
    #[arg(long, value_name = "PORT")]
    base_port: Option<u16>,
}

pub(super) fn run(flags: Flags) -> Outcome {
    flags.local.spec()?;
    interrupt::listen()?;
    let outcome = match flags.local.data_dir.clone() {
        Some(folder) => in_kept_folder(flags, &folder),
        None => in_scratch_folder(&flags),
    };
    // Ctrl-C is how this command ends, also while it starts.
    outcome.or_else(|failure| if failure.exit == Exit::Interrupted { Ok(()) } else { Err(failure) })
}

fn spec(flags: &Flags) -> Outcome<Spec> {
    let mut spec = flags.local.spec()?;
    spec.default_to("message.max.bytes", MESSAGE_MAX_BYTES);
    Ok(spec)
}

fn in_scratch_folder(flags: &Flags) -> Outcome {
    let (mut spec, base_port) = (spec(flags)?, flags.base_port.unwrap_or(DEFAULT_BASE_PORT));
    Layout::new(&spec, base_port)?;
    let scratch = Scratch::create(None)?;
    spec.limit_disk(scratch.budget_bytes());
    let in_memory = if scratch.is_in_memory() { ", which is in memory," } else { "" };
    let fate =
        format!("Data is in {}{in_memory} and is removed at the end; --data-dir keeps it.", scratch.path().display());
    let outcome =
        Builtin::start_new(&spec, scratch.path(), base_port).and_then(|cluster| serve(&cluster, scratch.path(), &fate));
    outcome.map_err(|failure| match failure.exit {
        Exit::CouldNotRun => Failure {
            remedy: format!("{}\nThe nodes' logs are kept in {}.", failure.remedy, scratch.keep_logs().display()),
            ..failure
        },
        _ => failure,
    })
}

fn unusable(folder: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::bad_input(format!("cannot use --data-dir {}: {cause}", folder.display()), "Give another folder.")
}

/// The layout of the cluster that lives in `folder`. Where none does, nothing may be in its way.
fn stored_layout(folder: &Path) -> Outcome<Option<Layout>> {
    match fs::read(folder.join(LAYOUT_FILE)) {
        Ok(text) => Layout::from_json(&text).map(Some).map_err(|why| unusable(folder, format!("{LAYOUT_FILE}: {why}"))),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(unusable(folder, error)),
        Err(_) => {
            let names =
                fs::read_dir(folder).map_err(|error| unusable(folder, error))?.flatten().map(|entry| entry.file_name());
            let is_node = |name: &str| name.strip_prefix("node-").is_some_and(|id| id.parse::<u16>().is_ok());
            match names.filter_map(|name| name.into_string().ok()).find(|name| name == READY_FILE || is_node(name)) {
                Some(name) => Err(unusable(
                    folder,
                    format!("it holds a `{name}` that would be overwritten, and no {LAYOUT_FILE}"),
                )),
                None => Ok(None),
            }
        }
    }
}

fn in_kept_folder(mut flags: Flags, folder: &Path) -> Outcome {
    let open = || {
        fs::create_dir_all(folder)?;
        Ok((std::path::absolute(folder)?, File::open(folder)?))
    };
    let (folder, lock) = open().map_err(|error: io::Error| unusable(folder, error))?;
    lock.try_lock().map_err(|_| unusable(&folder, "another `chronik-bench cluster` is using it"))?;
    let layout = match stored_layout(&folder)? {
        None => Layout::new(&spec(&flags)?, flags.base_port.unwrap_or(DEFAULT_BASE_PORT))?,
        Some(layout) => {
            let (brokers, controllers) = layout.counts();
            if (*flags.local.nodes.get_or_insert(brokers), *flags.local.controllers.get_or_insert(controllers))
                != (brokers, controllers)
            {
                let cause =
                    format!("{} holds a cluster of --nodes {brokers} --controllers {controllers}", folder.display());
                return Err(Failure::bad_input(cause, "Leave those flags out, or give another --data-dir."));
            }
            // It names processes that are gone, and whoever waits for it would be misled.
            let _ = fs::remove_file(folder.join(READY_FILE));
            let take_ports = || layout.clone().counting_from(flags.base_port.unwrap_or(0));
            interrupt::retry(PORT_TIMEOUT, || Ok(take_ports().ok()))?.map_or_else(take_ports, Ok)?
        }
    };
    let text = serde_json::to_string_pretty(&layout).expect("every key is a string") + "\n";
    replace_file(&folder.join(LAYOUT_FILE), text.as_bytes()).map_err(|error| unusable(&folder, error))?;
    let cluster = Builtin::start_with(&spec(&flags)?, &folder, layout)?;
    let outcome = serve(&cluster, &folder, &format!("Data is kept in {}.", folder.display()));
    let _ = fs::remove_file(folder.join(READY_FILE));
    cluster.shut_down();
    outcome
}

fn serve(cluster: &Builtin, folder: &Path, fate: &str) -> Outcome {
    let (servers, mut nodes, mut text) = (cluster.bootstrap_servers(), Vec::new(), String::new());
    for Node { id, pid, kafka_address: kafka, .. } in cluster.nodes() {
        let (pid, metrics) = pid.zip(cluster.metrics_address(id)).expect("each node is a process with metrics");
        let role = kafka.as_ref().map_or("controller".to_owned(), |address| format!("Kafka at {address}"));
        text += &format!("  node {id}: {role}, metrics at http://{metrics}/metrics, pid {pid}\n");
        nodes.push(json!({ "id": id, "pid": pid, "kafka": kafka, "metrics": metrics }));
    }
    let ready = format!("{:#}\n", json!({ "bootstrap_servers": servers, "nodes": nodes }));
    replace_file(&folder.join(READY_FILE), ready.as_bytes()).map_err(|error| unusable(folder, error))?;
    let _ = console::print(&format!("Serving at {servers}\n{text}{fate}\nCtrl-C stops the cluster.\n"));
    while !interrupt::has_come() {
        std::thread::sleep(Duration::from_millis(50));
        cluster.new_deaths().iter().for_each(|death| console::say(format_args!("{death}; it stays down")));
        if !cluster.nodes().iter().any(|node| cluster.is_running(node.id)) && !interrupt::has_come() {
            return Err(Failure::could_not_run("every node has ended", "Each node's folder holds its node.log."));
        }
    }
    Ok(())
}
