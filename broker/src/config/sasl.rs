//! The logins that a listener takes.

use std::collections::BTreeMap;
use std::time::Duration;

use chronik_client::Secret;
use chronik_client::sasl::{Mechanism, jaas_options};

use super::ConfigError;
use super::settings::{JAAS, Settings};

const SERVED: [Mechanism; 3] = [Mechanism::Plain, Mechanism::ScramSha256, Mechanism::ScramSha512];

#[derive(Debug, Clone)]
pub(crate) struct SaslSettings {
    pub(crate) mechanisms: Vec<Mechanism>,
    /// By user, for PLAIN. SCRAM's credentials are in the metadata.
    pub(crate) passwords: BTreeMap<String, Secret>,
    /// After this, a client has to log in again (KIP-368).
    pub(crate) session_lifetime: Option<Duration>,
}

impl SaslSettings {
    pub(super) fn read(settings: &Settings, listener: &str) -> Result<Self, ConfigError> {
        let setting = settings.of_listener(listener, "sasl.enabled.mechanisms");
        let known = |name: &str| SERVED.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(name));
        let mechanisms = settings.list(&setting).map(known).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
        let mechanisms =
            mechanisms.ok_or_else(|| settings.invalid(&setting, "any of PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512"))?;

        let mut passwords = BTreeMap::new();
        if mechanisms.contains(&Mechanism::Plain) {
            let setting = format!("listener.name.{}.plain.{JAAS}", listener.to_lowercase());
            for (name, value) in jaas_options(settings.text(&setting)).unwrap_or_default() {
                passwords.extend(name.strip_prefix("user_").map(|user| (user.to_owned(), value.into())));
            }
            if passwords.is_empty() {
                let module = "org.apache.kafka.common.security.plain.PlainLoginModule";
                return Err(ConfigError {
                    cause: format!("the listener {listener} offers PLAIN, and `{setting}` names no user"),
                    remedy: format!("Set it to `{module} required user_NAME=\"PASSWORD\";`."),
                });
            }
        }
        let lifetime = settings.millis(&settings.of_listener(listener, "connections.max.reauth.ms"), 0)?;
        Ok(Self { mechanisms, passwords, session_lifetime: Some(lifetime).filter(|lifetime| !lifetime.is_zero()) })
    }
}
