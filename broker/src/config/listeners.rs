//! A node's listeners, each with its addresses and what it asks of those who connect.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::sasl::SaslSettings;
use super::settings::Settings;
use super::tls::{ClientAuth, TlsSettings};
use super::{Address, ConfigError};

pub(crate) const PLAINTEXT: &str = "PLAINTEXT";
const METRICS: &str = "METRICS";
const PROTOCOL_MAP: &str = "listener.security.protocol.map";
const CONTROLLER_NAMES: &str = "controller.listener.names";
const DEFAULT_KAFKA_PORT: u16 = 9092;

#[derive(Debug, Clone)]
pub(crate) struct Listener {
    pub(crate) name: String,
    pub(crate) address: Address,
    /// What others are told, where that differs.
    pub(crate) advertised: Option<Address>,
    pub(crate) tls: Option<TlsSettings>,
    pub(crate) sasl: Option<Arc<SaslSettings>>,
}

#[derive(Debug, Clone)]
pub(crate) struct Listeners {
    /// At least one.
    pub(crate) clients: Vec<Arc<Listener>>,
    /// For all traffic between nodes.
    pub(crate) internal: Listener,
    pub(crate) metrics: Listener,
}

impl Listener {
    /// What whoever reaches it is spared.
    pub(crate) fn lacks(&self) -> Option<&'static str> {
        let has_login =
            self.sasl.is_some() || self.tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Required);
        match (has_login, self.tls.is_some()) {
            (false, false) if self.name == METRICS => Some("authentication: whoever reaches it can read the metrics"),
            (false, false) => Some("authentication or encryption: whoever reaches it can read and delete data"),
            (false, true) => Some("authentication: whoever reaches it can read and delete data"),
            (true, false) => Some("encryption: whoever sees its traffic can read data and logins"),
            (true, true) => None,
        }
    }
}

#[derive(Debug, Clone, Copy)]
struct Protocol {
    has_tls: bool,
    has_sasl: bool,
}

impl Protocol {
    fn named(name: &str) -> Option<Self> {
        let is_known = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"].contains(&name);
        is_known.then(|| Self { has_tls: name.ends_with("SSL"), has_sasl: name.starts_with("SASL") })
    }
}

fn protocols(settings: &Settings) -> Result<BTreeMap<String, Protocol>, ConfigError> {
    let entry = |item: &str| {
        let (name, protocol) = item.split_once(':')?;
        Some((name.trim().to_uppercase(), Protocol::named(&protocol.trim().to_uppercase())?))
    };
    let expected = "a list such as `CLIENT:SASL_SSL,CONTROLLER:SSL`, of PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";
    settings
        .list(PROTOCOL_MAP)
        .map(|item| entry(item).ok_or_else(|| settings.invalid(PROTOCOL_MAP, expected)))
        .collect()
}

/// In their order. Any name of the internal listener becomes the first of `internal_names`.
fn addresses(
    settings: &Settings,
    setting: &str,
    internal_names: &[String],
) -> Result<Vec<(String, Address)>, ConfigError> {
    let expected = "a list such as `PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9192,METRICS://127.0.0.1:9292`";
    let mut found: Vec<(String, Address)> = Vec::new();
    for item in settings.list(setting) {
        let (name, address) = item.split_once("://").unwrap_or((PLAINTEXT, item));
        let name = Some(name.to_uppercase()).filter(|name| !internal_names.contains(name));
        let name = name.unwrap_or_else(|| internal_names[0].clone());
        if found.iter().any(|(earlier, _)| *earlier == name) {
            return Err(settings.invalid(setting, "one address for each listener"));
        }
        found.push((name, Address::parse(address).ok_or_else(|| settings.invalid(setting, expected))?));
    }
    Ok(found)
}

impl Listeners {
    /// `as_voter` is the node's address in `controller.quorum.voters`.
    pub(super) fn read(settings: &Settings, as_voter: Option<&Address>) -> Result<Self, ConfigError> {
        let internal_names = match settings.list(CONTROLLER_NAMES).collect::<Vec<_>>()[..] {
            [] => vec!["CONTROLLER".to_owned(), "INTERNAL".to_owned()],
            [name] => vec![name.to_uppercase()],
            _ => return Err(settings.invalid(CONTROLLER_NAMES, "one name")),
        };
        let (mut bound, protocols) = (addresses(settings, "listeners", &internal_names)?, protocols(settings)?);
        let advertised = BTreeMap::from_iter(addresses(settings, "advertised.listeners", &internal_names)?);
        let listener = |name: &str, address: Address, protocol: Option<Protocol>| {
            let Protocol { has_tls, has_sasl } = protocol.unwrap_or(Protocol { has_tls: false, has_sasl: false });
            Ok::<_, ConfigError>(Listener {
                name: name.to_owned(),
                address,
                advertised: advertised.get(name).cloned(),
                tls: has_tls.then(|| TlsSettings::read(settings, name, has_sasl)).transpose()?,
                sasl: has_sasl.then(|| SaslSettings::read(settings, name).map(Arc::new)).transpose()?,
            })
        };
        let mut take = |name: &str| bound.extract_if(.., |(found, _)| found == name).next().map(|(_, address)| address);

        let protocol = internal_names.iter().find_map(|name| protocols.get(name)).copied();
        if protocol.is_some_and(|protocol| protocol.has_sasl) {
            return Err(
                settings.invalid(PROTOCOL_MAP, "PLAINTEXT or SSL between nodes, which log in with certificates")
            );
        }
        let address = take(&internal_names[0]).or(as_voter.cloned()).unwrap_or(Address::loopback(0));
        let mut internal = listener(&internal_names[0], address, protocol)?;
        internal.tls = internal.tls.map(|tls| tls.between_nodes(settings, &internal.name)).transpose()?;
        if protocols.get(METRICS).is_some_and(|protocol| protocol.has_tls || protocol.has_sasl) {
            return Err(settings.invalid(PROTOCOL_MAP, "PLAINTEXT for METRICS"));
        }
        let metrics = listener(METRICS, take(METRICS).unwrap_or(Address::loopback(0)), None)?;

        if bound.is_empty() {
            bound.push((PLAINTEXT.to_owned(), Address::loopback(DEFAULT_KAFKA_PORT)));
        }
        let client = |(name, address): (String, Address)| {
            let unknown = || settings.invalid("listeners", format!("`{name}` a protocol in `{PROTOCOL_MAP}`"));
            let protocol = protocols.get(&name).copied().or(Protocol::named(&name)).ok_or_else(unknown)?;
            listener(&name, address, Some(protocol)).map(Arc::new)
        };
        Ok(Self { clients: bound.into_iter().map(client).collect::<Result<_, _>>()?, internal, metrics })
    }
}

#[cfg(test)]
mod tests {
    use crate::config::tests::config;

    #[test]
    fn each_listener_has_its_own_protocol_and_settings() {
        let listeners = config(&[
            ("listeners", "open://127.0.0.1:1,SASL_PLAINTEXT://:2,INTERNAL://127.0.0.1:3"),
            ("advertised.listeners", "SASL_PLAINTEXT://far:4"),
            ("listener.security.protocol.map", "OPEN:PLAINTEXT"),
            ("listener.name.sasl_plaintext.sasl.enabled.mechanisms", "SCRAM-SHA-512"),
        ])
        .unwrap()
        .listeners;
        let [open, closed] = &listeners.clients[..] else { panic!("{listeners:?}") };
        assert!(open.name == "OPEN" && open.lacks().unwrap().starts_with("authentication or encryption"));
        assert!(closed.lacks().unwrap().starts_with("encryption") && closed.advertised.as_ref().unwrap().port == 4);
        assert_eq!((closed.sasl.as_ref().unwrap().mechanisms.len(), listeners.internal.address.port), (1, 3));
    }

    #[test]
    fn a_listener_that_cannot_work_names_the_setting_that_it_lacks() {
        let sasl = ("listeners", "SASL_PLAINTEXT://:1");
        for (pairs, named) in [
            (&[("listeners", "OUTSIDE://:1")][..], "listener.security.protocol.map"),
            (&[("listeners", "SSL://:1")], "ssl.keystore.location"),
            (&[("listeners", "SSL://:1"), ("ssl.keystore.location", "/no/such.p12")], "/no/such.p12"),
            (&[("listener.security.protocol.map", "CONTROLLER:SASL_SSL")], "certificates"),
            (&[sasl, ("sasl.enabled.mechanisms", "GSSAPI")], "SCRAM-SHA-256"),
            (&[sasl, ("sasl.enabled.mechanisms", "PLAIN")], "listener.name.sasl_plaintext.plain.sasl.jaas.config"),
        ] {
            let error = config(pairs).unwrap_err();
            assert!(format!("{} {}", error.cause, error.remedy).contains(named), "{error:?}");
        }
    }

    #[test]
    fn no_error_and_no_debug_output_shows_a_secret() {
        let plain = |jaas| {
            config(&[
                ("listeners", "SASL_PLAINTEXT://:1"),
                ("sasl.enabled.mechanisms", "PLAIN"),
                ("ssl.key.password", "hunter2"),
                ("listener.name.sasl_plaintext.plain.sasl.jaas.config", jaas),
            ])
        };
        let (good, bad) = (plain("M required user_al=\"hunter2\";"), plain("M required user_al=\"hunter2"));
        assert!(good.is_ok() && bad.is_err() && !format!("{good:?} {bad:?}").contains("hunter2"));
    }
}
