//! `chronik-bench quorum`: see or change the controller quorum.

use std::time::Duration;

use chronik_dashboards::{grouped, latency_text};
use clap::{Args, Subcommand, value_parser};

use crate::config::{ClientFlags, DEFAULT_SERVER, servers_from_environment};
use crate::driver::ControlClient;
use crate::failure::Outcome;
use crate::output::Output;
use crate::quorum::{Description, Quorum};
use crate::{console, interrupt, values};

#[derive(Args)]
#[group(id = "quorum")]
pub(super) struct Flags {
    #[command(subcommand)]
    verb: Verb,
    /// Any broker, as host:port,… [env: KAFKA_BOOTSTRAP_SERVERS] [default: localhost:9092]
    #[arg(short, long, global = true, alias = "bootstrap-server", value_name = "SERVERS", value_parser = values::servers)]
    bootstrap_servers: Option<String>,
    #[command(flatten)]
    client: ClientFlags,
    /// How to print the quorum: table or json
    #[arg(long, global = true, default_value = "table", value_name = "FORMAT", action = clap::ArgAction::Set,
        value_parser = |text: &str| values::choice(text, &[("table", false), ("json", true)]))]
    format: bool,
}

#[derive(Args)]
#[group(id = "node", required = true, multiple = false)]
struct Node {
    /// The node's id
    #[arg(value_parser = value_parser!(i32).range(0..))]
    id: Option<i32>,
    /// The same as ID
    #[arg(long, value_name = "ID", value_parser = value_parser!(i32).range(0..))]
    node_id: Option<i32>,
}

impl Node {
    fn id(&self) -> i32 {
        self.id.or(self.node_id).expect("one of them is required")
    }
}

#[derive(Subcommand)]
enum Verb {
    /// Show the leader, the voters and the learners
    Describe,
    /// Give a running node a vote, once it has caught up
    Add {
        #[command(flatten)]
        node: Node,
        /// How long the node may take to join and catch up
        #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::duration)]
        timeout: Duration,
        /// For Apache Kafka: the node's controller listener, such as CONTROLLER://host:9093
        #[arg(long, value_name = "ADDRESS", value_parser = listener)]
        listener: Option<(String, String, u16)>,
    },
    /// Take a node's vote away. A leader hands over first
    Remove(Node),
    /// Make a voter the leader
    MoveLeader(Node),
}

/// The flags for the client may follow the verb too.
pub(super) fn with_global_flags(command: clap::Command) -> clap::Command {
    command.mut_args(|flag| flag.global(true))
}

fn listener(text: &str) -> Result<(String, String, u16), String> {
    let (name, address) = text.split_once("://").unwrap_or(("CONTROLLER", text));
    let parts =
        address.rsplit_once(':').and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
    let (host, port) = parts.ok_or("give NAME://host:port")?;
    Ok((name.to_owned(), host.to_owned(), port))
}

fn table(quorum: &Description) -> String {
    let Description { leader, term, committed, voters, learners } = quorum;
    let mut text = format!("Node {leader} leads term {term}, with {committed} entries committed.\n\n");
    let mut row = |[node, role, lag, heard, address]: [&str; 5]| {
        text += format!("{node:>6}  {role:<8}{lag:>10}{heard:>16}  {address}").trim_end();
        text.push('\n');
    };
    row(["Node", "Role", "Lag", "Last heard", "Address"]);
    for (members, role) in [(voters, "voter"), (learners, "learner")] {
        for member in members {
            let lag = member.lag.map_or("-".to_owned(), |lag| grouped(lag as u64));
            let heard =
                member.silent_ms.map_or("never".to_owned(), |ms| format!("{} ago", latency_text(ms as u64 * 1000)));
            let (role, heard) = if member.id == *leader && role == "voter" { ("leader", "-") } else { (role, &*heard) };
            row([&member.id.to_string(), role, &lag, heard, member.address.as_deref().unwrap_or_default()]);
        }
    }
    text
}

pub(super) fn run(flags: Flags) -> Outcome {
    let client = flags.client.read()?;
    let servers = match flags.bootstrap_servers.or(client.servers.clone()) {
        Some(servers) => servers,
        None => servers_from_environment()?.unwrap_or(DEFAULT_SERVER.to_owned()),
    };
    // So that a token command ends with this one.
    interrupt::listen()?;
    let (control, _thread) = ControlClient::start(&servers, &client.access()?, &client.common)?;
    control.reach()?;
    let described = control.set_up(async {
        let quorum = Quorum(control.client.clone());
        match &flags.verb {
            Verb::Describe => {}
            Verb::Add { node, timeout, listener } => {
                let wait = humantime::format_duration(*timeout);
                console::say(format_args!("Waiting up to {wait} for node {} to catch up", node.id()));
                quorum.add(node.id(), listener.as_ref(), *timeout).await?;
                console::say(format_args!("Node {} is a voter.", node.id()));
            }
            Verb::Remove(node) => {
                quorum.remove(node.id()).await?;
                console::say(format_args!("Node {} is no voter any more.", node.id()));
            }
            Verb::MoveLeader(node) => quorum.move_leader(node.id()).await?,
        }
        quorum.describe().await
    })?;
    Output::Stdout.deliver(&if flags.format {
        format!("{:#}\n", serde_json::json!(described))
    } else {
        table(&described)
    })
}
