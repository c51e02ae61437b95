//! `--security`: the settings that give a local cluster TLS or logins, and those that let a client in.

mod credentials;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use chronik_client::Connector;
use chronik_client::sasl::{Login, Mechanism};
use chronik_client::tls::{Tls, TlsSettings, Trust};
use credentials::{AUTHORITY_FILE, Credentials, NODE_AUTHORITY_FILE, NODE_FILE, NODE_NAME, SERVER_FILE, write_private};

use super::Kind;
use crate::failure::{Failure, Outcome};

/// In the cluster's folder.
const FOLDER: &str = "security";
pub(crate) const CLIENT_FILE: &str = "client.properties";
pub(crate) const LIBRDKAFKA_FILE: &str = "librdkafka.properties";
pub(super) const AUTHORIZER: (&str, &str) =
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
const USER: &str = "admin";
const PLAIN_MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";
const SCRAM_MODULE: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";

type Pairs = Vec<(String, String)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Tls,
    Sasl,
    SaslTls,
}

impl Protocol {
    /// As `--security` spells them.
    pub(crate) const ALL: [(&str, Self); 3] = [("tls", Self::Tls), ("sasl", Self::Sasl), ("sasl-tls", Self::SaslTls)];

    pub(crate) fn flag(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    /// As Kafka spells it. The clients' listener has this name too.
    pub(super) fn name(self) -> &'static str {
        ["SSL", "SASL_PLAINTEXT", "SASL_SSL"][self as usize]
    }

    pub(super) fn has_tls(self) -> bool {
        self != Self::Sasl
    }

    fn has_sasl(self) -> bool {
        self != Self::Tls
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Security {
    pub(crate) protocol: Protocol,
    credentials: Arc<Credentials>,
}

fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> Pairs {
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

fn file(cluster_folder: &Path, name: &str) -> String {
    cluster_folder.join(FOLDER).join(name).display().to_string()
}

impl Security {
    /// All clusters of one process get the same new credentials, so that its runs can share a cluster.
    pub(crate) fn new(protocol: Protocol) -> Outcome<Self> {
        static MADE: OnceLock<Result<Arc<Credentials>, String>> = OnceLock::new();
        let made = MADE.get_or_init(|| Credentials::generate().map(Arc::new).map_err(|error| error.to_string()));
        let failed = |why| Failure::could_not_run(format!("cannot make certificates: {why}"), "Leave out --security.");
        Ok(Self { protocol, credentials: made.clone().map_err(failed)? })
    }

    /// Where a cluster in that folder keeps its credentials, if it has any.
    pub(crate) fn kept_in(cluster_folder: &Path) -> Option<PathBuf> {
        Some(cluster_folder.join(FOLDER)).filter(|folder| folder.exists())
    }

    /// Clients then get in after a restart as they did before.
    pub(crate) fn keep_credentials_of(&mut self, cluster_folder: &Path) -> io::Result<()> {
        if let Some(kept) = Credentials::load(&cluster_folder.join(FOLDER))? {
            self.credentials = Arc::new(kept);
        }
        Ok(())
    }

    pub(super) fn save(&self, cluster_folder: &Path) -> io::Result<()> {
        self.credentials.save(&cluster_folder.join(FOLDER))
    }

    /// `between_nodes` is the listener on which the nodes have TLS, if any.
    pub(super) fn node_settings(&self, folder: &Path, kind: Kind, between_nodes: Option<&str>) -> Pairs {
        let of_listener = |listener: &str, own: Pairs| {
            let prefix = format!("listener.name.{}.", listener.to_lowercase());
            own.into_iter().map(move |(name, value)| (format!("{prefix}{name}"), value))
        };
        // Kafka's controllers are reached without a login.
        let anonymous = if kind == Kind::Kafka || !self.protocol.has_sasl() { ";User:ANONYMOUS" } else { "" };
        let mut settings = pairs([("super.users", &format!("User:{USER};User:CN={NODE_NAME}{anonymous}"))]);
        if self.protocol.has_tls() {
            let keys = pairs([("ssl.keystore.type", "PEM"), ("ssl.keystore.location", &file(folder, SERVER_FILE))]);
            settings.extend(of_listener(self.protocol.name(), keys));
        }
        if let Some(listener) = between_nodes {
            let keys = pairs([
                ("ssl.keystore.type", "PEM"),
                ("ssl.keystore.location", &file(folder, NODE_FILE)),
                ("ssl.truststore.type", "PEM"),
                ("ssl.truststore.location", &file(folder, NODE_AUTHORITY_FILE)),
                ("ssl.client.auth", "required"),
            ]);
            settings.extend(of_listener(listener, keys));
        }
        if self.protocol.has_sasl() {
            let logins = pairs([
                ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"),
                ("plain.sasl.jaas.config", &format!("{PLAIN_MODULE} user_{USER}=\"{}\";", self.credentials.password)),
                ("scram-sha-256.sasl.jaas.config", &format!("{SCRAM_MODULE};")),
                ("scram-sha-512.sasl.jaas.config", &format!("{SCRAM_MODULE};")),
            ]);
            settings.extend(of_listener(self.protocol.name(), logins).chain(pairs([AUTHORIZER])));
        }
        settings
    }

    /// `trust` and `login` are what TLS and SASL need, in one client's names.
    fn client_settings(&self, trust: Pairs, login: Pairs) -> Pairs {
        let mut settings = pairs([("security.protocol", self.protocol.name())]);
        settings.extend(trust.into_iter().filter(|_| self.protocol.has_tls()));
        let login = pairs([("sasl.mechanism", Mechanism::Plain.name())]).into_iter().chain(login);
        settings.extend(login.filter(|_| self.protocol.has_sasl()));
        settings
    }

    fn librdkafka_settings(&self, trust: (&str, &str)) -> Pairs {
        self.client_settings(
            pairs([trust]),
            pairs([("sasl.username", USER), ("sasl.password", &self.credentials.password)]),
        )
    }

    /// In librdkafka's names. They name no file, since the cluster's folder may not exist yet.
    pub(crate) fn settings_of_run(&self) -> Pairs {
        self.librdkafka_settings(("ssl.ca.pem", &self.credentials.authority))
    }

    /// One for Java's clients, Kafka's tools and this program, and one for kcat and librdkafka.
    pub(crate) fn write_client_files(&self, folder: &Path, servers: &str) -> io::Result<()> {
        let (authority, password) = (file(folder, AUTHORITY_FILE), &self.credentials.password);
        let java = self.client_settings(
            pairs([("ssl.truststore.type", "PEM"), ("ssl.truststore.location", &authority)]),
            pairs([("sasl.jaas.config", &format!("{PLAIN_MODULE} username=\"{USER}\" password=\"{password}\";"))]),
        );
        let lines = |settings: Pairs, escape: fn(&str) -> String| {
            let all = pairs([("bootstrap.servers", servers)]).into_iter().chain(settings);
            String::from_iter(all.map(|(name, value)| format!("{name}={}\n", escape(&value))))
        };
        write_private(&folder.join(CLIENT_FILE), lines(java, as_java_value).as_bytes())?;
        let librdkafka = self.librdkafka_settings(("ssl.ca.location", &authority));
        write_private(&folder.join(LIBRDKAFKA_FILE), lines(librdkafka, str::to_owned).as_bytes())
    }

    pub(super) fn connector(&self) -> Outcome<Connector> {
        let failed = |why: String| {
            Failure::could_not_run(
                format!("cannot use the cluster's credentials: {why}"),
                "Remove its `security` folder.",
            )
        };
        let mut settings = TlsSettings::default();
        settings.trust = vec![Trust::Pem(self.credentials.authority.clone())];
        let tls = self
            .protocol
            .has_tls()
            .then(|| Tls::new(&settings))
            .transpose()
            .map_err(|error| failed(error.to_string()))?;
        let login = Login::Password {
            mechanism: Mechanism::Plain,
            username: USER.into(),
            password: self.credentials.password.as_str().into(),
        };
        let security = chronik_client::Security { tls, login: self.protocol.has_sasl().then_some(login) };
        pollster::block_on(Connector::start(&security)).map_err(|error| failed(error.to_string()))
    }
}

/// A library's writer would also escape each space and colon, in a file that people read and copy from.
fn as_java_value(value: &str) -> String {
    let escaped = value.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    escaped.collect()
}
