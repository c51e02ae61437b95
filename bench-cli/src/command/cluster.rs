//! `chronik-bench cluster`: a local cluster, until Ctrl-C.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use clap::{Args, Parser};
use serde_json::json;

use super::Cli;
use crate::cluster::local::{Layout, Local};
use crate::cluster::security::{CLIENT_FILE, LIBRDKAFKA_FILE, Security};
use crate::cluster::{Cluster, Node, Scratch, Spec, used_bytes};
use crate::config::LocalFlags;
use crate::failure::{Exit, Failure, Outcome};
use crate::output::replace_file;
use crate::run::{abandon_warm_up, warm_up};
use crate::{console, interrupt};

const DEFAULT_BASE_PORT: u16 = 9092;
const LAYOUT_FILE: &str = "layout.json";
const READY_FILE: &str = "cluster.json";
/// The nodes of a cluster that was killed hold their ports until they have ended too.
const PORT_TIMEOUT: Duration = Duration::from_secs(5);
/// The largest message that a run may send, with its framing.
const MESSAGE_MAX_BYTES: u64 = (64 << 20) + 1024;
/// The load that warms Kafka, which knows nothing of the runs to come.
const WARM_UP: [&str; 5] =
    ["chronik-bench", "--mode=round-trip", "--topic=chronik-bench-warm-up", "--create-topic", "--partitions=6"];
const BUDGET_PERIOD: Duration = Duration::from_secs(2);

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
    let spec = flags.local.spec()?;
    interrupt::listen()?;
    let outcome = spec.install().and_then(|()| match flags.local.data_dir.clone() {
        Some(folder) => in_kept_folder(flags, &folder),
        None => in_scratch_folder(&flags),
    });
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
    let node_budget_bytes = spec.limit_disk(scratch.budget_bytes());
    // Kafka can only be told a limit for each partition, and the topics are not known.
    let budget_bytes = spec.kafka.as_ref().map(|_| node_budget_bytes.saturating_mul(spec.brokers.into()));
    let in_memory = if scratch.is_in_memory() { ", which is in memory," } else { "" };
    let fate =
        format!("Data is in {}{in_memory} and is removed at the end; --data-dir keeps it.", scratch.path().display());
    let outcome = Local::start_new(&spec, scratch.path(), base_port)
        .and_then(|cluster| serve(&cluster, &spec, scratch.path(), &fate, budget_bytes));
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

/// A cluster that had logins is not opened to everyone by a forgotten flag, and no file of the user's is replaced.
fn check_security(flags: &Flags, folder: &Path, holds_cluster: bool) -> Outcome {
    let own_files = [CLIENT_FILE, LIBRDKAFKA_FILE].map(|name| folder.join(name));
    match (flags.local.security, Security::kept_in(folder)) {
        (None, Some(kept)) if holds_cluster => {
            let remedy = format!("Give it again, or remove {} to open the cluster to everyone.", kept.display());
            Err(Failure::bad_input(format!("{} holds a cluster with --security", folder.display()), remedy))
        }
        (Some(_), kept) if kept.is_none() || !holds_cluster => {
            match kept.into_iter().chain(own_files).find(|path| path.exists()) {
                Some(path) => Err(Failure::bad_input(
                    format!("--security would overwrite {}", path.display()),
                    "Move it away, or give another --data-dir.",
                )),
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

fn in_kept_folder(mut flags: Flags, folder: &Path) -> Outcome {
    let open = || {
        fs::create_dir_all(folder)?;
        Ok((std::path::absolute(folder)?, File::open(folder)?))
    };
    let (folder, lock) = open().map_err(|error: io::Error| unusable(folder, error))?;
    lock.try_lock().map_err(|_| unusable(&folder, "another `chronik-bench cluster` is using it"))?;
    let stored = stored_layout(&folder)?;
    check_security(&flags, &folder, stored.is_some())?;
    let layout = match stored {
        None => Layout::new(&spec(&flags)?, flags.base_port.unwrap_or(DEFAULT_BASE_PORT))?,
        Some(layout) => {
            if layout.kafka_cluster_id.is_some() != flags.local.kafka.is_some() {
                let (software, remedy) = match flags.local.kafka {
                    Some(_) => ("our own broker", "Leave out --kafka, or give another --data-dir."),
                    None => ("Apache Kafka", "Add --kafka with its version, or give another --data-dir."),
                };
                return Err(Failure::bad_input(format!("{} holds a cluster of {software}", folder.display()), remedy));
            }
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
    let mut spec = spec(&flags)?;
    spec.security
        .iter_mut()
        .try_for_each(|security| security.keep_credentials_of(&folder))
        .map_err(|error| unusable(&folder, error))?;
    let cluster = Local::start_with(&spec, &folder, layout)?;
    let outcome = serve(&cluster, &spec, &folder, &format!("Data is kept in {}.", folder.display()), None);
    let _ = fs::remove_file(folder.join(READY_FILE));
    cluster.shut_down();
    outcome
}

/// Gives the seconds that it took, on Kafka.
fn warm(cluster: &Local, spec: &Spec, client_file: Option<&Path>) -> Outcome<Option<f64>> {
    let Some(kafka) = &spec.kafka else { return Ok(None) };
    let target = format!("--bootstrap-servers={}", cluster.bootstrap_servers());
    let mut flags = Cli::parse_from(WARM_UP.into_iter().chain([target.as_str()])).run;
    flags.client.client_config = client_file.map(Path::to_owned);
    let (benchmark, _) = flags.prepare()?.benchmark()?;
    let warmed = warm_up(&benchmark, cluster, u64::MAX, kafka.warmup);
    if warmed.is_err() {
        abandon_warm_up(&benchmark, cluster)?;
    }
    warmed.map(|(seconds, _)| Some(seconds))
}

/// The content of the ready file, and the lines that say the same.
fn describe(cluster: &Local, warmed_s: Option<f64>, client_file: Option<&Path>) -> (String, String) {
    let (servers, mut nodes, mut listeners) = (cluster.bootstrap_servers(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    let mut text = format!("Serving at {servers}\n");
    for Node { id, pid, kafka_address: kafka, .. } in cluster.nodes() {
        let (pid, metrics) = (pid.expect("each node is a process"), cluster.metrics_address(id));
        let role = kafka.as_ref().map_or("controller".to_owned(), |address| format!("Kafka at {address}"));
        let metrics_text =
            metrics.as_ref().map_or(String::new(), |address| format!(", metrics at http://{address}/metrics"));
        text += &format!("  node {id}: {role}{metrics_text}, pid {pid}\n");
        nodes.push(json!({ "id": id, "pid": pid, "kafka": kafka, "metrics": metrics }));
        cluster
            .further_listeners(id)
            .into_iter()
            .for_each(|(name, address)| listeners.entry(name).or_default().push(address));
    }
    let listeners: BTreeMap<_, _> =
        listeners.into_iter().map(|(name, addresses)| (name, addresses.join(","))).collect();
    text.extend(listeners.iter().map(|(name, servers)| format!("  listener {name}: {servers}\n")));
    text.extend(
        client_file.map(|file| {
            format!("Clients get in with {}, and kcat with {LIBRDKAFKA_FILE} beside it.\n", file.display())
        }),
    );
    let client_config = client_file.map(|file| file.display().to_string());
    let ready = json!({ "client_config": client_config, "bootstrap_servers": servers, "nodes": nodes, "listeners": listeners, "software": cluster.software(), "warmed_s": warmed_s });
    (format!("{ready:#}\n"), text)
}

/// The cluster ends if its files pass `budget_bytes`.
fn serve(cluster: &Local, spec: &Spec, folder: &Path, fate: &str, budget_bytes: Option<u64>) -> Outcome {
    cluster.ignored_settings()?.iter().for_each(|warning| console::say(format_args!("warning: {}", warning.message)));
    if let Some(security) = &spec.security {
        security.write_client_files(folder, &cluster.bootstrap_servers()).map_err(|error| unusable(folder, error))?;
    }
    let client_file = spec.security.as_ref().map(|_| folder.join(CLIENT_FILE));
    let (ready, text) = describe(cluster, warm(cluster, spec, client_file.as_deref())?, client_file.as_deref());
    replace_file(&folder.join(READY_FILE), ready.as_bytes()).map_err(|error| unusable(folder, error))?;
    let _ = console::print(&format!("{text}{fate}\nCtrl-C stops the cluster.\n"));
    let mut measured_at = Instant::now();
    while !interrupt::has_come() {
        std::thread::sleep(Duration::from_millis(50));
        if let Some(budget_bytes) = budget_bytes.filter(|_| measured_at.elapsed() > BUDGET_PERIOD) {
            if used_bytes(folder) > budget_bytes {
                let cause = format!("the nodes' files have passed the disk budget of {} MiB", budget_bytes >> 20);
                let remedy =
                    "Give a --data-dir, which has no budget, or a lower --broker-config log.retention.bytes=BYTES.";
                return Err(Failure::could_not_run(cause, remedy));
            }
            measured_at = Instant::now();
        }
        cluster.new_deaths().iter().for_each(|death| console::say(format_args!("{death}; it stays down")));
        if !cluster.nodes().iter().any(|node| cluster.is_running(node.id)) && !interrupt::has_come() {
            return Err(Failure::could_not_run("every node has ended", "Each node's folder holds its node.log."));
        }
    }
    Ok(())
}
