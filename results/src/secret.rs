//! Which settings are secrets, and keeping their values out of what is printed or stored.

use std::collections::BTreeMap;

use serde::Serializer;

use crate::{LocalCluster, Workload};

/// Stands for a secret's value, as in Kafka's own logs.
pub const HIDDEN: &str = "[hidden]";

/// A user name counts too: some clusters use API keys for it.
const NAME_PARTS: &str = "password passwd passphrase secret username jaas .pem oauthbearer keystore.key user.info token \
    credential authorization access.key account.key api.key apikey private.key shared.key connection.string";

/// Whether a setting of a client, a broker or a topic is a secret: by its name, or by a login or key in its value.
pub fn holds_secret(name: &str, value: &str) -> bool {
    let is_named = |name: &str| {
        let name = name.to_lowercase().replace(['_', '-'], ".");
        NAME_PARTS.split_whitespace().any(|part| name.contains(part))
    };
    let has_assignment = value.rsplit_once('=').is_some_and(|(names, _)| is_named(names));
    let has_login =
        value.split("://").skip(1).any(|rest| rest.split('/').next().is_some_and(|host| host.contains('@')));
    is_named(name) || has_assignment || has_login || value.contains("PRIVATE KEY")
}

/// Replaces each secret's value with [`HIDDEN`].
fn hide(settings: &mut BTreeMap<String, String>) {
    for (name, value) in settings {
        if holds_secret(name, value) {
            *value = HIDDEN.to_owned();
        }
    }
}

/// For settings whose values a run still needs.
pub(crate) fn serialize_hidden<S: Serializer>(settings: &BTreeMap<String, String>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(settings.iter().map(|(name, value)| (name, if holds_secret(name, value) { HIDDEN } else { value })))
}

impl LocalCluster {
    pub fn hide_secrets(&mut self) {
        hide(&mut self.broker_config);
        for option in &mut self.kafka_jvm {
            if let Some((name, _)) = option.split_once('=').filter(|(name, value)| holds_secret(name, value)) {
                *option = format!("{name}={HIDDEN}");
            }
        }
    }
}

impl Workload {
    /// Hides the secrets among the settings of topics and brokers. Those of clients never enter a workload.
    pub fn hide_secrets(&mut self) {
        hide(&mut self.topic_config);
        if let Some(local) = &mut self.local_cluster {
            local.hide_secrets();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_told_by_its_name_or_its_value() {
        for (name, value, is_secret) in [
            ("ssl.key.password", "x", true),
            ("listener.name.a.plain.sasl.jaas.config", "x", true),
            ("cloud_storage_access_key", "x", true),
            ("s3.data.buckets", "0@s3://bucket?region=a&secretKey=x", true),
            ("registry.url", "https://user:x@host/path", true),
            ("a.b", "-----BEGIN PRIVATE KEY-----", true),
            ("controller.quorum.voters", "1@host:9093", false),
            ("listeners", "PLAINTEXT://host:9092", false),
            ("cleanup.policy", "compact", false),
        ] {
            assert_eq!(holds_secret(name, value), is_secret, "{name}");
        }
    }
}
