//! Client settings, in Java's names or librdkafka's, from a properties file, an OpenMessaging driver file or `-X`.

use std::path::{Path, PathBuf};

use chronik_broker::config::parse_properties;
use chronik_client::ExposeSecret;
use chronik_client::sasl::Mechanism;
use chronik_client::tls::stores::{Purpose, blocks};
use chronik_results::{Acks, Warning, WarningCode};

use super::ClientFlags;
use super::files::{locate, read_bytes};
use super::flags::{ACKS, CODECS, LoadFlags, PROTOCOLS};
use super::groups::{STRATEGY, parse_strategy};
use super::jaas::LoginModule;
use super::resolve::MAX_WAIT_MS;
use super::security::{MECHANISM, is_about_security};
use super::yaml::{self, Document};
use super::{jaas, java_properties, stores};
use crate::driver::native::PACING_INTERVAL_US;
use crate::driver::rdkafka::check_setting;
use crate::driver::{Access, Settings};
use crate::failure::{Failure, Outcome};
use crate::values::{self, choice, millis, only, size, switch};

/// A longer one would be a linger that hides as lateness.
const MOST_PACING_INTERVAL_US: u32 = 1000;
/// Java's name, and librdkafka's.
const RENAMED: [(&str, &str); 6] = [
    ("max.request.size", "message.max.bytes"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
];
/// Names, or their endings, that are left out, each with what to do instead.
const IGNORED: [(&str, &str); 5] = [
    (
        ".serializer .deserializer .classes .class metric.reporters plugin.library.paths",
        "It names code, and none is loaded.",
    ),
    ("max.block.ms default.api.timeout.ms", "The waits are set by --request-timeout-ms and --message-timeout-ms."),
    ("queue.buffering.max.messages queue.buffering.max.kbytes", "Use --concurrency."),
    ("ssl.protocol ssl.enabled.protocols ssl.provider", "The newest TLS that both sides have is used."),
    (
        "partitioner group.instance.id enable.partition.eof \
         enable.auto.offset.store delivery.report.only.error enable.sparse.connections allow.auto.create.topics",
        "The measurement depends on it, so the run sets it.",
    ),
];
pub(super) const TRANSACTIONAL_ID: &str = "transactional.id";
const FILES: [&str; 4] = ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.crl.location"];

/// A user name counts too: some clusters use API keys for it.
pub(crate) fn is_secret(name: &str) -> bool {
    let words = [
        "password",
        "passphrase",
        "secret",
        "username",
        "jaas",
        ".pem",
        "oauthbearer",
        "keystore.key",
        "user.info",
        "token",
        "https.ca",
    ];
    words.iter().any(|word| name.to_lowercase().contains(word))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Section {
    Common,
    Producer,
    Consumer,
}

/// Whose settings a file holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileKind {
    /// A driver file.
    OpenMessaging,
    /// Properties with no name that only librdkafka has.
    Java,
    Librdkafka,
}

/// What the settings come to. It has no `Debug`, so that no log can show it.
#[derive(Clone, Default)]
pub(crate) struct Client {
    /// The settings that flags can give too.
    pub(super) flags: LoadFlags,
    pub(crate) file_kind: Option<FileKind>,
    /// `enable.idempotence`, where it is stated.
    pub(crate) idempotence: Option<bool>,
    pub(crate) servers: Option<String>,
    pub(crate) common: Settings,
    pub(crate) producer: Settings,
    pub(crate) consumer: Settings,
    pub(crate) secrets: Settings,
    /// Those about tokens, which are secrets too.
    pub(super) oauth: Settings,
    pub(super) token_command: Option<String>,
    /// The `-X` flags, as they were given.
    pub(super) overrides: Vec<(String, String)>,
    /// Those that the settings name.
    pub(crate) files: Vec<PathBuf>,
    pub(crate) warnings: Vec<Warning>,
    /// What Java says of its stores, until all of it is known.
    stores: Settings,
}

impl ClientFlags {
    /// The `-X` flags beat the file.
    pub(crate) fn read(&self) -> Outcome<Client> {
        // Not by clap, whose error would show the text.
        let pair = |text: &String| {
            values::setting(text).map_err(|_| Failure::bad_input("an -X has no `=`", "Give -X KEY=VALUE."))
        };
        let overrides = self.client_property.iter().map(pair).collect::<Outcome<Vec<_>>>()?;
        let mut client = Client::read(self.client_config.as_deref(), &overrides)?;
        if self.token_command.is_some() {
            client.common.entry(MECHANISM.to_owned()).or_insert(Mechanism::OAuthBearer.name().to_owned());
        }
        Ok(Client { overrides, token_command: self.token_command.clone(), ..client })
    }
}

impl Client {
    fn read(file: Option<&Path>, overrides: &[(String, String)]) -> Outcome<Self> {
        let mut client = Self::default();
        if let Some(path) = file {
            let bytes = read_bytes("--client-config", path)?;
            let text = yaml::decode(&bytes);
            let keys = [
                "driverClass:",
                "commonConfig:",
                "producerConfig:",
                "consumerConfig:",
                "topicConfig:",
                "replicationFactor:",
            ];
            if text.lines().any(|line| keys.iter().any(|key| line.trim_start().starts_with(key))) {
                client.file_kind = Some(FileKind::OpenMessaging);
                client.take_driver(&Document::parse(path, text)?, path)?;
            } else if text
                .lines()
                .any(|line| line.starts_with("partitionsPerTopic:") || line.starts_with("producerRate:"))
            {
                return Err(Failure::bad_input(
                    format!("{} is a workload file", path.display()),
                    "Give it to --workload.",
                ));
            } else if properties(&bytes, path)?.is_empty() {
                client.warnings.push(Warning::of(
                    WarningCode::SettingIgnored,
                    format!("{} holds no setting. Check the file.", path.display()),
                ));
            } else {
                let is_librdkafkas =
                    |name: &str| !java_properties::shares(name) && check_setting(name, "") != Ok(false);
                let is_java = !properties(&bytes, path)?.iter().any(|(name, _)| is_librdkafkas(&name.to_lowercase()));
                client.file_kind = Some(if is_java { FileKind::Java } else { FileKind::Librdkafka });
                client.take_properties(&bytes, Section::Common, path)?;
            }
        }
        overrides.iter().try_for_each(|(name, value)| client.take(name, value, Section::Common, None))?;
        client.open_stores(file)?;
        if client.idempotence == Some(true) {
            client.flags.implied.is_idempotent = true;
            client.flags.acks.get_or_insert(only(Acks::All));
        }
        Ok(client)
    }

    /// Every setting that is no flag and no secret.
    pub(crate) fn given(&self) -> impl Iterator<Item = (&String, &String)> {
        self.common.iter().chain(&self.producer).chain(&self.consumer)
    }

    /// Drops settings, each with a warning.
    pub(crate) fn leave_out(&mut self, is_unused: impl Fn(&str) -> bool, why: &str) {
        let unused: Vec<_> = self.given().map(|(name, _)| name.clone()).filter(|name| is_unused(name)).collect();
        for name in unused {
            self.ignore(&name, why);
            for settings in [&mut self.common, &mut self.producer, &mut self.consumer] {
                settings.remove(&name);
            }
        }
    }

    pub(super) fn ignore(&mut self, name: &str, instead: &str) {
        let warning =
            Warning::of(WarningCode::SettingIgnored, format!("The client setting `{name}` is ignored. {instead}"));
        self.warnings.extend(Some(warning).filter(|warning| !self.warnings.contains(warning)));
    }

    pub(super) fn take_properties(&mut self, bytes: &[u8], section: Section, path: &Path) -> Outcome {
        for (name, value) in properties(bytes, path)? {
            // A line that should have continued another may be part of a secret.
            if name.contains('.') && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
                || check_setting(&name.to_lowercase(), "") != Ok(false)
            {
                self.take(&name, &value, section, Some(path))?;
            } else {
                let message = format!(
                    "A line of {} is no setting, and is ignored. A line that goes on ends with a backslash.",
                    path.display()
                );
                self.warnings.push(Warning::of(WarningCode::SettingIgnored, message));
            }
        }
        Ok(())
    }

    fn take(&mut self, name: &str, value: &str, section: Section, file: Option<&Path>) -> Outcome {
        let name = &name.to_lowercase();
        let refuse = |why: String| {
            let place = file.map_or("-X".to_owned(), |path| path.display().to_string());
            let value = if is_secret(name) { "the value given".to_owned() } else { format!("`{value}`") };
            Failure::bad_input(format!("{place}: `{name}` cannot be {value}"), why.replacen("give ", "Give ", 1) + ".")
        };
        if ["${file:", "${env:", "${directory:"].iter().any(|provider| value.contains(provider)) {
            return Err(refuse("give the value itself: Java's config providers are not run".to_owned()));
        }
        if self.take_as_flag(name, value, file.is_some()).map_err(refuse)? || self.take_as_oauth(name, value, file) {
            return Ok(());
        }
        let is_named = |ending: &str| ending == name || (ending.starts_with('.') && name.ends_with(ending));
        if let Some((_, instead)) = IGNORED.iter().find(|(names, _)| names.split_whitespace().any(is_named)) {
            self.ignore(name, instead);
            return Ok(());
        }
        let (own, value) =
            (RENAMED.iter().find(|(java, _)| java == name).map_or(name.as_str(), |(_, own)| own), value.to_owned());
        let value = match own {
            "sasl.jaas.config" => {
                match jaas::parse(&value).map_err(|why| refuse(why.to_owned()))? {
                    LoginModule::Password(login) => {
                        self.secrets
                            .extend(["sasl.username", "sasl.password"].map(str::to_owned).into_iter().zip(login));
                    }
                    LoginModule::OAuth(options) => self.take_oauth_options(&options, file),
                }
                return Ok(());
            }
            PACING_INTERVAL_US => {
                let micros = value.parse().ok().filter(|micros| *micros <= MOST_PACING_INTERVAL_US);
                let why = || refuse(format!("give a whole number from 0 to {MOST_PACING_INTERVAL_US}, with no unit"));
                self.producer.insert(own.to_owned(), micros.map(|micros: u32| micros.to_string()).ok_or_else(why)?);
                return Ok(());
            }
            _ if own.starts_with("ssl.truststore.") || own.starts_with("ssl.keystore.") => {
                self.stores.insert(own.to_owned(), value);
                return Ok(());
            }
            "auto.offset.reset" if !["earliest", "smallest", "beginning"].contains(&value.to_lowercase().as_str()) => {
                self.ignore(name, "`consume` starts at the earliest offset, and `round-trip` at the end.");
                return Ok(());
            }
            "ssl.cipher.suites" if value.contains("TLS_") => {
                self.ignore(name, "Give OpenSSL's names for the suites, with colons between.");
                return Ok(());
            }
            MECHANISM if value == "AWS_MSK_IAM" => {
                let remedy = "give OAUTHBEARER, no `sasl.jaas.config`, and a --token-command that prints AWS's token";
                return Err(refuse(remedy.to_owned()));
            }
            MECHANISM => {
                choice(&value, &Mechanism::ALL.map(|known| (known.name(), known.name()))).map_err(refuse)?.to_owned()
            }
            "ssl.endpoint.identification.algorithm" if value.is_empty() => "none".to_owned(),
            "socket.send.buffer.bytes" | "socket.receive.buffer.bytes" | "connections.max.idle.ms" if value == "-1" => {
                "0".to_owned()
            }
            "isolation.level" => value.to_lowercase(),
            "check.crcs" => switch(&value).map_or(value, |checks| checks.to_string()),
            _ if FILES.contains(&own) => {
                let path = locate(&value, file);
                self.files.extend(path.is_file().then(|| path.clone()));
                path.display().to_string()
            }
            _ => value,
        };
        // A number can be valid for Java, and out of librdkafka's range.
        let allowed = check_setting(own, &value)
            .err()
            .filter(|_| file.is_some())
            .and_then(|why| java_properties::nearest_allowed(&value, &why));
        let value = allowed.map_or(value, |allowed| {
            self.warnings.push(Warning::of(
                WarningCode::SettingIgnored,
                format!("`{name}` is set to {allowed}, the nearest value that a run takes."),
            ));
            allowed.to_string()
        });
        match (check_setting(own, &value), file) {
            (Ok(true), _) if is_secret(own) => drop(self.secrets.insert(own.to_owned(), value)),
            (Ok(true), _) => {
                let settings = match section {
                    _ if is_about_security(own) => &mut self.common,
                    _ if name == "max.request.size" => &mut self.producer,
                    Section::Common => &mut self.common,
                    Section::Producer => &mut self.producer,
                    Section::Consumer => &mut self.consumer,
                };
                settings.insert(own.to_owned(), value);
                // What is given later for every client beats what was given for one kind.
                if section == Section::Common && name != "max.request.size" {
                    [&mut self.producer, &mut self.consumer]
                        .into_iter()
                        .for_each(|settings| drop(settings.remove(own)));
                }
            }
            (Ok(false), Some(_)) => {
                self.ignore(name, "librdkafka has nothing like it: check its spelling, or remove it.")
            }
            (Ok(false), None) => {
                let cause =
                    format!("-X: `{name}` is no setting of librdkafka, nor one of Java's that has an equivalent");
                let remedy = format!(
                    "Check its spelling against librdkafka's list of properties. \
                     The native driver adds `{PACING_INTERVAL_US}`."
                );
                return Err(Failure::bad_input(cause, remedy));
            }
            (Err(_), _) if is_secret(own) => {
                return Err(refuse("Leave it out: this build of librdkafka does not take it".to_owned()));
            }
            (Err(why), _) => return Err(refuse(format!("librdkafka says: {}", why.trim().trim_end_matches('.')))),
        }
        Ok(())
    }

    /// Whether a flag stands for the setting.
    fn take_as_flag(&mut self, name: &str, value: &str, is_of_file: bool) -> Result<bool, String> {
        let flags = &mut self.flags;
        match name {
            "bootstrap.servers" | "metadata.broker.list" => {
                self.servers = Some(values::servers(&java_properties::without_protocols(value))?)
            }
            "acks" | "request.required.acks" => flags.acks = Some(only(choice(value, &ACKS)?)),
            "compression.type" | "compression.codec" => flags.compression = Some(only(choice(value, &CODECS)?)),
            "linger.ms" | "queue.buffering.max.ms" => flags.linger_ms = Some(millis(value)?),
            "batch.size" => flags.batch_size = Some(size(value)?.max(1)),
            "delivery.timeout.ms" | "message.timeout.ms" => flags.message_timeout_ms = Some(millis(value)?),
            "enable.idempotence" => self.idempotence = Some(switch(value)?),
            "enable.auto.commit" => flags.disable_auto_commit = !switch(value)?,
            // A file's group is an application's. To join it would take that one's messages.
            "group.id" if is_of_file => flags.implied.group_prefix = Some(value.to_owned()).filter(|id| !id.is_empty()),
            "group.id" => flags.consumer_group = Some(value.to_owned()).filter(|id| !id.is_empty()),
            // To use it would fence the application that has it.
            TRANSACTIONAL_ID => flags.implied.transaction_prefix = Some(value.to_owned()).filter(|id| !id.is_empty()),
            "group.protocol" => flags.implied.group_protocol = Some(choice(value, &PROTOCOLS)?),
            STRATEGY => match parse_strategy(value) {
                Some(assignor) => (flags.implied.assignor, flags.implied.needs_group) = (Some(assignor), !is_of_file),
                None => self.ignore(name, "librdkafka has range, roundrobin and cooperative-sticky."),
            },
            "buffer.memory" => flags.implied.buffer_bytes = Some(size(value)?),
            "request.timeout.ms" => {
                flags.request_timeout_ms = Some(millis(value)?.min(MAX_WAIT_MS));
                if millis(value)? > MAX_WAIT_MS {
                    let message = "`request.timeout.ms` is lowered to 900000, the most that a run takes.";
                    self.warnings.push(Warning::of(WarningCode::SettingIgnored, message));
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn open_stores(&mut self, file: Option<&Path>) -> Outcome {
        let mut given = std::mem::take(&mut self.stores);
        let mut take = |name: &str| given.remove(name).filter(|value| !value.is_empty());
        let inline = [
            ("ssl.keystore.key", "PRIVATE KEY"),
            ("ssl.keystore.certificate.chain", "CERTIFICATE"),
            ("ssl.truststore.certificates", "CERTIFICATE"),
        ];
        let [mut key, mut chain, mut trusted] = inline.map(|(name, kind)| take(name).map(|text| blocks(&text, kind)));
        for purpose in [Purpose::Keys, Purpose::Trust] {
            let store = stores::prefix(purpose);
            let [location, password, _] = ["location", "password", "type"].map(|part| take(&format!("{store}.{part}")));
            let Some(path) = location.map(|named| locate(&named, file)) else { continue };
            let key_password = self.secrets.get("ssl.key.password").map(String::as_str);
            let found = stores::read(purpose, &path, password.as_deref(), key_password)?;
            match purpose {
                Purpose::Keys => (key, chain) = (Some(found.key.expose_secret().to_owned()), Some(found.certificates)),
                Purpose::Trust => trusted = Some(found.certificates),
            }
            self.files.push(path);
        }
        let found = [
            ("ssl.key.pem", key, "key store", "private key"),
            ("ssl.certificate.pem", chain, "key store", "certificate"),
            ("ssl.ca.pem", trusted, "trust store", "certificate"),
        ];
        for (name, text, store, kind) in found {
            if text.as_ref().is_some_and(String::is_empty) {
                return Err(Failure::bad_input(
                    format!("the {store} holds no {kind}"),
                    "Check that the two stores are not swapped.",
                ));
            }
            self.secrets.extend(text.map(|text| (name.to_owned(), text)));
        }
        given.keys().for_each(|name| self.ignore(name, "A store has a `location`, a `password` and a `type`."));
        Ok(())
    }

    /// What it takes to get into the cluster.
    pub(crate) fn access(&self) -> Outcome<Access> {
        Ok(Access { security: self.security()?, secrets: self.secrets.clone() })
    }
}

pub(super) fn properties(bytes: &[u8], path: &Path) -> Outcome<Vec<(String, String)>> {
    parse_properties(bytes).map_err(|why| {
        let remedy = "Give one name=value on each line, with each backslash of a path doubled.";
        Failure::bad_input(format!("cannot read {}: {why}", path.display()), remedy)
    })
}
