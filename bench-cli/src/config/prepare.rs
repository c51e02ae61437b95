//! From a run's flags and the files that they name to a plan.

use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use chronik_results::sweep::SweepPoint;
use chronik_results::{Mode, Warning, WarningCode};

use super::client_settings::{Client, is_secret};
use super::files::read_bytes;
use super::flags::{LoadFlags, LocalFlags, RunFlags};
use super::open_messaging::read_workload;
use super::{metrics_urls, payload_lines, profile};
use crate::cluster::security::Security;
use crate::driver::native::{self, Native};
use crate::driver::rdkafka::{Rdkafka, check_together};
use crate::driver::{Access, ConsumerDriver, ProducerDriver, Settings};
use crate::failure::{Failure, Outcome};
use crate::observe::Endpoint;
use crate::plan::{Plan, Shard};
use crate::run::{Benchmark, Destination, Standby};
use crate::{console, values};

pub(crate) const DEFAULT_SERVER: &str = "localhost:9092";
const DEFAULT_TOPIC: &str = "chronik-bench";
const SERVERS_VARIABLE: &str = "KAFKA_BOOTSTRAP_SERVERS";
const TOPIC_VARIABLE: &str = "KAFKA_TOPIC";

fn from_environment(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

pub(crate) fn servers_from_environment() -> Outcome<Option<String>> {
    from_environment(SERVERS_VARIABLE).map(|text| values::servers(&text)).transpose().map_err(|why| {
        Failure::bad_input(format!("{SERVERS_VARIABLE} is not a list of brokers"), format!("Unset it, or {why}."))
    })
}

fn is_listening(server: &str) -> bool {
    let mut addresses = server.to_socket_addrs().into_iter().flatten();
    addresses.any(|address| TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok())
}

/// A run's flags, with every file read. Commands that run many change `load` and plan again.
#[derive(Clone)]
pub(crate) struct Prepared {
    pub(crate) load: LoadFlags,
    pub(crate) topic: (String, &'static str),
    pub(crate) client: Client,
    /// The external cluster, if there is one, and where the choice came from.
    pub(crate) servers: (Option<String>, &'static str),
    /// For a command whose runs share a warm Kafka cluster.
    pub(crate) standby: Option<Standby>,
    pub(crate) sweep: Option<SweepPoint>,
    stated: profile::Stated,
    flags: RunFlags,
    access: Access,
    payload: Option<Arc<[u8]>>,
    metrics_urls: Vec<Endpoint>,
    warnings: Vec<Warning>,
}

impl RunFlags {
    fn servers(&self, client: &Client) -> Outcome<(Option<String>, &'static str)> {
        Ok(match (&self.bootstrap_servers, self.local != LocalFlags::default()) {
            (Some(_), true) => {
                return Err(Failure::bad_input(
                    "--bootstrap-servers names a running cluster, and --nodes, --controllers, --broker-config, --broker-bin, --kafka, --security and --data-dir start one",
                    "Give one or the other.",
                ));
            }
            (Some(servers), false) => (Some(servers.clone()), "from --bootstrap-servers"),
            (None, true) => (None, "from the local-cluster flags"),
            _ if client.servers.is_some() => (client.servers.clone(), "from the client settings"),
            _ if from_environment(SERVERS_VARIABLE).is_some() => {
                (servers_from_environment()?, "from KAFKA_BOOTSTRAP_SERVERS")
            }
            // Settings for a login are not meant for a cluster that has none.
            _ if client.common.contains_key("security.protocol") => (Some(DEFAULT_SERVER.to_owned()), "the default"),
            _ if !self.dry_run && is_listening(DEFAULT_SERVER) => {
                (Some(DEFAULT_SERVER.to_owned()), "the default, as something listens there")
            }
            _ => (None, "the default, as nothing listens on localhost:9092"),
        })
    }

    fn topic(&self, load: &LoadFlags) -> (String, &'static str) {
        let shape = load.partitions.as_ref().filter(|_| self.workload.is_some()).map(|partitions| partitions.0[0]);
        match (self.topic.clone(), from_environment(TOPIC_VARIABLE), shape) {
            (Some(topic), ..) => (topic, "from --topic"),
            (None, Some(topic), _) => (topic, "from KAFKA_TOPIC"),
            // Another workload's topic of the default name would have the wrong shape.
            (None, None, Some(partitions)) => {
                (format!("{DEFAULT_TOPIC}-p{partitions}"), "the default for this workload")
            }
            (None, None, None) => (DEFAULT_TOPIC.to_owned(), "the default"),
        }
    }

    /// Reads the files, and says what in them is ignored. Flags beat client settings, which beat the workload file.
    pub(crate) fn prepare(&self) -> Outcome<Prepared> {
        let (mut client, mut warnings) = (self.client.read()?, Vec::new());
        let file = self.workload.as_deref().map(|path| read_workload(path, self, &mut warnings)).transpose()?;
        let mut load = self.load.clone().over(client.flags.clone().over(file.unwrap_or_default()));
        let lines = load.payload_lines.as_deref().map(payload_lines::read).transpose()?;
        load.implied.line_sizes = lines.as_ref().map(|(_, sizes)| *sizes);
        let payload = load.payload_file.as_deref().map(|path| read_bytes("the payload file", path)).transpose()?;
        load.implied.payload_bytes = payload.as_ref().map(|bytes| bytes.len() as u64);
        if let (Some(path), Some(0)) = (&load.payload_file, load.implied.payload_bytes) {
            return Err(Failure::bad_input(
                format!("the payload file {} is empty", path.display()),
                "Use --message-size 0.",
            ));
        }
        let servers = self.servers(&client)?;
        let metrics_urls = metrics_urls::endpoints(&self.metrics_url, self.metrics_header.as_deref(), &client)?;
        if servers.0.is_none() {
            client.use_local_security(self.local.security.map(Security::new).transpose()?.as_ref());
        }
        let access = client.access()?;
        let (load, stated) = profile::apply(load, &mut client, &mut warnings)?;
        warnings.append(&mut client.warnings);
        warnings.dedup();
        warnings.iter().for_each(|warning| console::warn(&warning.message));
        let (topic, flags) = (self.topic(&load), self.clone());
        let payload = payload.or(lines.map(|(bytes, _)| bytes)).map(Into::into);
        Ok(Prepared {
            load,
            topic,
            client,
            servers,
            standby: None,
            sweep: None,
            stated,
            flags,
            access,
            payload,
            metrics_urls,
            warnings,
        })
    }
}

impl Prepared {
    pub(crate) fn finds_rate(&self) -> bool {
        let sends = matches!(self.load.mode, Some(Mode::Produce | Mode::RoundTrip));
        self.load.implied.finds_rate && self.load.rate_limit.is_none() && self.load.rate_schedule.is_none() && sends
    }

    /// Keeps one copy of a payload file that several runs have read.
    pub(crate) fn share_payload<'a>(&mut self, mut others: impl Iterator<Item = &'a Self>) {
        let files = |one: &Self| (one.load.payload_file.clone(), one.load.payload_lines.clone());
        if let Some(other) = others.find(|other| files(other) == files(self)) {
            self.payload.clone_from(&other.payload);
        }
    }

    /// For a command whose runs each have their rate beforehand.
    pub(crate) fn with_fixed_rate(&self) -> Outcome<&Self> {
        let remedy = "Give a --rate-limit; 0 is as fast as acknowledgements allow. `sweep --capacity` searches.";
        if self.finds_rate() {
            Err(Failure::bad_input("producerRate 0 asks for a search, which this command does not do", remedy))
        } else {
            Ok(self)
        }
    }

    /// What does not come from the flags of the load.
    fn outline(&self) -> Plan {
        let (mut plan, flags) = (Plan::default(), &self.flags);
        (plan.topics.name, plan.pace.start_at) = (self.topic.0.clone(), flags.start_at);
        plan.pace.shard = flags.shard.map(|(index, count)| Shard { index, count });
        plan.clients.config_file = flags.client.client_config.as_ref().map(|path| path.display().to_string());
        plan.clients.overrides = self.client.overrides.iter().filter(|(name, _)| !is_secret(name)).cloned().collect();
        plan.clients.settings = self.client.common.clone();
        plan
    }

    /// Warns of each setting that the driver had to change to suit another.
    fn add_client_settings(&self, plan: &mut Plan) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut settle = |own: &Settings, settings_for: fn(&Plan, &Settings) -> Settings| {
            let given: Settings = self.client.common.clone().into_iter().chain(own.clone()).collect();
            let used = settings_for(plan, &given);
            for (name, value) in
                used.iter().filter(|(name, value)| given.get(*name).is_some_and(|given| given != *value))
            {
                let message =
                    format!("`{name}` is set to {value}, the nearest value that goes with the other settings.");
                let warning = Warning::of(WarningCode::SettingIgnored, message);
                warnings.extend(Some(warning).filter(|warning| !warnings.contains(warning)));
            }
            used
        };
        let (sends, reads) =
            (matches!(plan.mode, Mode::Produce | Mode::RoundTrip), plan.mode == Mode::Consume || plan.reads_back());
        let for_producers = if plan.is_native() { Native::producer_settings } else { Rdkafka::producer_settings };
        let for_consumers =
            if plan.has_native_consumers() { Native::consumer_settings } else { Rdkafka::consumer_settings };
        let producer = sends.then(|| settle(&self.client.producer, for_producers));
        let consumer = reads.then(|| settle(&self.client.consumer, for_consumers));
        (plan.producers.settings, plan.consumers.settings) =
            (producer.unwrap_or_default(), consumer.unwrap_or_default());
        warnings
    }

    fn settle_client(&self, plan: &mut Plan, access: &Access) -> Outcome<Vec<Warning>> {
        if plan.is_native() {
            let Client { common, producer, consumer, .. } = &self.client;
            let (sends, reads) = (plan.mode != Mode::Consume, plan.mode == Mode::Consume || plan.reads_back());
            native::check(
                plan,
                common.iter().chain(producer.iter().filter(|_| sends)).chain(consumer.iter().filter(|_| reads)),
            )?;
        } else if self.client.producer.contains_key(native::PACING_INTERVAL_US) {
            let cause = format!("only --driver native has the setting `{}`", native::PACING_INTERVAL_US);
            return Err(Failure::bad_input(cause, "Leave it out: the rdkafka driver wakes for each message."));
        }
        let warnings = self.add_client_settings(plan);
        let has_settings = self.flags.client.client_config.is_some() || !self.client.overrides.is_empty();
        if has_settings && !plan.has_native_consumers() {
            check_together(access, plan).map_err(|why| {
                let remedy = "Check the paths and passwords of keys and certificates, and the settings that it names.";
                Failure::bad_input(format!("librdkafka refuses the client settings: {}", why.trim()), remedy)
            })?;
        }
        Ok(warnings)
    }

    /// What to run, and a line that says where its target and its topic came from.
    pub(crate) fn benchmark(&self) -> Outcome<(Benchmark, String)> {
        let ((servers, servers_origin), topic_origin) = (self.servers.clone(), self.topic.1);
        let (mut plan, destination) = match servers {
            Some(servers) => (self.load.resolve(self.outline(), None)?, Destination::External(servers)),
            None => {
                let mut spec = self.flags.local.spec()?;
                let described = self.flags.local.describe(&spec);
                let plan = self.load.resolve(self.outline(), Some((&mut spec, described)))?;
                (
                    plan,
                    Destination::Local {
                        spec,
                        data_dir: self.flags.local.data_dir.clone(),
                        standby: self.standby.clone(),
                    },
                )
            }
        };
        for topic in [plan.topics.name.clone()].into_iter().chain(plan.topics.names().pop()) {
            chronik_broker::check_topic_name(&topic).map_err(|rule| {
                Failure::bad_input(
                    format!("{topic:?} ({topic_origin}) cannot be a topic: {rule}"),
                    "Give another --topic.",
                )
            })?;
        }
        let access = self.access.clone();
        let mut warnings = self.settle_client(&mut plan, &access)?;
        warnings.extend(profile::silent_differences(&plan, &self.client, self.stated));
        warnings.iter().for_each(|warning| console::warn(&warning.message));
        let heading =
            format!("Measuring {} ({servers_origin}), topic {} ({topic_origin})", destination.name(), plan.topics.name);
        let (payload, metrics_urls) = (self.payload.clone(), self.metrics_urls.clone());
        let warnings = [self.warnings.clone(), warnings].concat();
        let (label, metrics_interval, scenario) = (self.flags.label.clone(), self.flags.metrics_interval, None);
        let benchmark = Benchmark {
            plan,
            destination,
            label,
            sweep: self.sweep.clone(),
            scenario,
            node_command: None,
            access,
            payload,
            metrics_urls,
            metrics_interval,
            pings: !self.flags.no_ping,
            warnings,
        };
        Ok((benchmark, heading))
    }
}
