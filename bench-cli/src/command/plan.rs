//! From a run's flags and the files that they name to a plan.

use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use chronik_results::{Mode, Warning, Workload};

use super::presets::{self, Client, is_secret};
use super::run::Flags;
use super::{local, profile, workload};
use crate::driver::native::{self, Native};
use crate::driver::rdkafka::{Rdkafka, check_together};
use crate::driver::{Access, Driver, Settings};
use crate::failure::{Failure, Outcome};
use crate::probe::Url;
use crate::run::{Destination, Plan};
use crate::{console, values};

pub(super) const DEFAULT_SERVER: &str = "localhost:9092";
const DEFAULT_TOPIC: &str = "chronik-bench";
const SERVERS_VARIABLE: &str = "KAFKA_BOOTSTRAP_SERVERS";
const TOPIC_VARIABLE: &str = "KAFKA_TOPIC";

fn from_environment(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

pub(super) fn servers_from_environment() -> Outcome<Option<String>> {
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
pub(super) struct Prepared {
    pub(super) load: workload::Flags,
    pub(super) topic: (String, &'static str),
    pub(super) client: Client,
    /// The external cluster, if there is one, and where the choice came from.
    pub(super) servers: (Option<String>, &'static str),
    stated: profile::Stated,
    flags: Flags,
    overrides: Vec<(String, String)>,
    payload: Option<Arc<[u8]>>,
    metrics_urls: Vec<Url>,
    warnings: Vec<Warning>,
}

impl Flags {
    fn servers(&self, client: &Client) -> Outcome<(Option<String>, &'static str)> {
        Ok(match (&self.bootstrap_servers, self.local != local::Flags::default()) {
            (Some(_), true) => {
                return Err(Failure::bad_input(
                    "--bootstrap-servers names a running cluster, and --nodes, --controllers, --broker-config, --broker-bin and --data-dir start one",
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

    fn topic(&self, load: &workload::Flags) -> (String, &'static str) {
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
    pub(super) fn prepare(&self) -> Outcome<Prepared> {
        // Not by clap, whose error would show the text.
        let pair = |text: &String| {
            values::setting(text).map_err(|_| Failure::bad_input("an -X has no `=`", "Give -X KEY=VALUE."))
        };
        let overrides = self.client_property.iter().map(pair).collect::<Outcome<Vec<_>>>()?;
        let url = |text: &String| {
            Url::parse(text).map_err(|why| {
                Failure::bad_input(format!("cannot use a --metrics-url: {why}"), "Give http://host:port/path.")
            })
        };
        let metrics_urls = self.metrics_url.iter().map(url).collect::<Outcome<_>>()?;
        let (mut client, mut warnings) = (Client::read(self.client_config.as_deref(), &overrides)?, Vec::new());
        let file =
            self.workload.as_deref().map(|path| presets::read_workload(path, self, &mut warnings)).transpose()?;
        let mut load = self.load.clone().over(client.flags.clone().over(file.unwrap_or_default()));
        let payload =
            load.payload_file.as_deref().map(|path| presets::read_bytes("the payload file", path)).transpose()?;
        load.implied.payload_bytes = payload.as_ref().map(|bytes| bytes.len() as u64);
        if let (Some(path), Some(0)) = (&load.payload_file, load.implied.payload_bytes) {
            return Err(Failure::bad_input(
                format!("the payload file {} is empty", path.display()),
                "Use --message-size 0.",
            ));
        }
        let servers = self.servers(&client)?;
        if servers.0.is_none() {
            client.drop_security();
        }
        client.check_security()?;
        let (load, stated) = profile::apply(load, &mut client, &mut warnings)?;
        warnings.append(&mut client.warnings);
        warnings.dedup();
        warnings.iter().for_each(|warning| console::warn(&warning.message));
        let (topic, flags, payload) = (self.topic(&load), self.clone(), payload.map(Into::into));
        Ok(Prepared { load, topic, client, servers, stated, flags, overrides, payload, metrics_urls, warnings })
    }
}

impl Prepared {
    pub(super) fn finds_rate(&self) -> bool {
        let sends = matches!(self.load.mode, Some(Mode::Produce | Mode::RoundTrip));
        self.load.implied.finds_rate && self.load.rate_limit.is_none() && sends
    }

    /// For a command whose runs each have their rate beforehand.
    pub(super) fn with_fixed_rate(&self) -> Outcome<&Self> {
        let remedy = "Give a --rate-limit; 0 is as fast as acknowledgements allow.";
        if self.finds_rate() {
            Err(Failure::bad_input("producerRate 0 asks for a search, which this command does not do", remedy))
        } else {
            Ok(self)
        }
    }

    /// What does not come from the flags of the load.
    fn outline(&self) -> Workload {
        let (mut workload, flags) = (Workload::default(), &self.flags);
        (workload.topic, workload.start_at) = (self.topic.0.clone(), flags.start_at);
        (workload.shard, workload.shards) = flags.shard.unzip();
        workload.client_config = flags.client_config.as_ref().map(|path| path.display().to_string());
        workload.client_overrides = self.overrides.iter().filter(|(name, _)| !is_secret(name)).cloned().collect();
        workload.client_settings = self.client.common.clone();
        workload
    }

    /// Warns of each setting that the driver had to change to suit another.
    fn add_client_settings<D: Driver>(&self, workload: &mut Workload) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut settle = |own: &Settings, settings_for: fn(&Workload, &Settings) -> Settings| {
            let given: Settings = self.client.common.clone().into_iter().chain(own.clone()).collect();
            let used = settings_for(workload, &given);
            for (name, value) in
                used.iter().filter(|(name, value)| given.get(*name).is_some_and(|given| given != *value))
            {
                let message =
                    format!("`{name}` is set to {value}, the nearest value that goes with the other settings.");
                let warning = Warning::new("setting_ignored", message);
                warnings.extend(Some(warning).filter(|warning| !warnings.contains(warning)));
            }
            used
        };
        let (sends, reads) = (
            matches!(workload.mode, Mode::Produce | Mode::RoundTrip),
            workload.mode == Mode::Consume || workload.reads_back(),
        );
        let producer = sends.then(|| settle(&self.client.producer, D::producer_settings));
        let consumer = reads.then(|| settle(&self.client.consumer, D::consumer_settings));
        (workload.producer_settings, workload.consumer_settings) =
            (producer.unwrap_or_default(), consumer.unwrap_or_default());
        warnings
    }

    fn settle_client(&self, workload: &mut Workload, access: &Access) -> Outcome<Vec<Warning>> {
        if native::drives(workload) {
            let Client { common, producer, consumer, .. } = &self.client;
            let (sends, reads) =
                (workload.mode != Mode::Consume, workload.mode == Mode::Consume || workload.reads_back());
            native::check(
                workload,
                common.iter().chain(producer.iter().filter(|_| sends)).chain(consumer.iter().filter(|_| reads)),
            )?;
            return Ok(self.add_client_settings::<Native>(workload));
        }
        let warnings = self.add_client_settings::<Rdkafka<'_>>(workload);
        if self.flags.client_config.is_some() || !self.overrides.is_empty() {
            check_together(access, workload).map_err(|why| {
                let remedy = "Check the paths and passwords of keys and certificates, and the settings that it names.";
                Failure::bad_input(format!("librdkafka refuses the client settings: {}", why.trim()), remedy)
            })?;
        }
        Ok(warnings)
    }

    /// What to run, and a line that says where its target and its topic came from.
    pub(super) fn plan(&self) -> Outcome<(Plan, String)> {
        let ((servers, servers_origin), topic_origin) = (self.servers.clone(), self.topic.1);
        let (mut workload, destination) = match servers {
            Some(servers) => (self.load.resolve(self.outline(), None)?, Destination::External(servers)),
            None => {
                let mut spec = self.flags.local.spec()?;
                let described = self.flags.local.describe(&spec);
                let workload = self.load.resolve(self.outline(), Some((&mut spec, described)))?;
                (workload, Destination::Local { spec, data_dir: self.flags.local.data_dir.clone() })
            }
        };
        for topic in [workload.topic.clone()].into_iter().chain(workload.topic_names().pop()) {
            chronik_broker::check_topic_name(&topic).map_err(|rule| {
                Failure::bad_input(
                    format!("{topic:?} ({topic_origin}) cannot be a topic: {rule}"),
                    "Give another --topic.",
                )
            })?;
        }
        let access = Access { servers: String::new(), secrets: self.client.secrets.clone() };
        let mut warnings = self.settle_client(&mut workload, &access)?;
        warnings.extend(profile::silent_differences(&workload, &self.client, self.stated));
        warnings.iter().for_each(|warning| console::warn(&warning.message));
        let heading =
            format!("Measuring {} ({servers_origin}), topic {} ({topic_origin})", destination.name(), workload.topic);
        let (payload, metrics_urls) = (self.payload.clone(), self.metrics_urls.clone());
        let warnings = [self.warnings.clone(), warnings].concat();
        let (label, metrics_interval, script) = (self.flags.label.clone(), self.flags.metrics_interval, None);
        let plan =
            Plan { workload, destination, label, script, access, payload, metrics_urls, metrics_interval, warnings };
        Ok((plan, heading))
    }
}
