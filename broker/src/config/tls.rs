//! A listener's key, its certificates, and whom it trusts. Stores are JKS, PKCS#12 or PEM, told by their content.

use std::fs::File;
use std::io::Read;

use chronik_client::ExposeSecret;
use chronik_client::tls::stores::{self, Contents, Purpose};
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;

use super::ConfigError;
use super::settings::Settings;

const MAX_STORE_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClientAuth {
    None,
    Requested,
    Required,
}

#[derive(Debug, Clone)]
pub(crate) struct TlsSettings {
    pub(crate) key: PKey<Private>,
    /// The node's own certificate is first.
    pub(crate) chain: Vec<X509>,
    pub(crate) trusted: Vec<X509>,
    pub(crate) client_auth: ClientAuth,
    /// Of a node that this one dials.
    pub(crate) checks_host_name: bool,
}

/// The settings as one listener sees them.
#[derive(Clone, Copy)]
struct Scope<'a> {
    settings: &'a Settings,
    listener: &'a str,
}

impl<'a> Scope<'a> {
    fn value(self, name: &str) -> Option<&'a str> {
        Some(self.settings.text(&self.settings.of_listener(self.listener, name))).filter(|value| !value.is_empty())
    }

    fn unusable(self, store: &str, why: impl std::fmt::Display) -> ConfigError {
        let place = self.value(&format!("ssl.{store}.location")).unwrap_or("in the settings");
        ConfigError {
            cause: format!("the listener {} cannot use its {store} {place}: {why}", self.listener),
            remedy: format!("Check `ssl.{store}.location` and its passwords. JKS, PKCS#12 and PEM files are read."),
        }
    }

    /// `inline` are the settings that may hold it as PEM text, in place of a file.
    fn open(self, store: &str, purpose: Purpose, inline: &[&str]) -> Result<Option<Contents>, ConfigError> {
        let mut bytes = Vec::from_iter(inline.iter().filter_map(|name| self.value(name))).join("\n").into_bytes();
        if let Some(path) = self.value(&format!("ssl.{store}.location")).filter(|_| bytes.is_empty()) {
            let read = File::open(path).and_then(|file| file.take(MAX_STORE_BYTES).read_to_end(&mut bytes));
            read.map_err(|error| self.unusable(store, error))?;
        } else if bytes.is_empty() {
            return Ok(None);
        }
        let (password, key_password) = (self.value(&format!("ssl.{store}.password")), self.value("ssl.key.password"));
        stores::open(&bytes, purpose, password, key_password).map(Some).map_err(|error| self.unusable(store, error))
    }

    fn certificates(self, store: &str, contents: &Contents) -> Result<Vec<X509>, ConfigError> {
        let found = X509::stack_from_pem(contents.certificates.as_bytes()).ok().filter(|found| !found.is_empty());
        found.ok_or_else(|| self.unusable(store, "it holds no certificate"))
    }

    fn missing(self, store: &str, need: &str) -> ConfigError {
        ConfigError {
            cause: format!("the listener {} {need}, and has no {store}", self.listener),
            remedy: format!("Set `ssl.{store}.location`."),
        }
    }
}

impl TlsSettings {
    pub(super) fn read(settings: &Settings, listener: &str, has_sasl: bool) -> Result<Self, ConfigError> {
        let scope = Scope { settings, listener };
        let own = scope.open("keystore", Purpose::Keys, &["ssl.keystore.key", "ssl.keystore.certificate.chain"])?;
        let own = own.ok_or_else(|| scope.missing("keystore", "has TLS"))?;
        let chain = scope.certificates("keystore", &own)?;
        // With a password, even an empty one, OpenSSL does not ask on the terminal.
        let password = scope.value("ssl.key.password").filter(|password| !password.contains('\0')).unwrap_or_default();
        let key = PKey::private_key_from_pem_passphrase(own.key.expose_secret().as_bytes(), password.as_bytes());
        let key = key.map_err(|_| scope.unusable("keystore", "it holds no key that `ssl.key.password` opens"))?;
        if !chain[0].public_key().is_ok_and(|public| public.public_eq(&key)) {
            return Err(scope.unusable("keystore", "its key does not belong to its first certificate"));
        }
        let trust = scope.open("truststore", Purpose::Trust, &["ssl.truststore.certificates"])?;
        let trusted = trust.map(|trust| scope.certificates("truststore", &trust)).transpose()?.unwrap_or_default();

        let setting = settings.of_listener(listener, "ssl.client.auth");
        let client_auth = match settings.text(&setting).to_lowercase().as_str() {
            // As in Kafka, a listener with SASL heeds only a setting of its own.
            "none" | "requested" | "required" if has_sasl && setting == "ssl.client.auth" => ClientAuth::None,
            "none" => ClientAuth::None,
            "requested" => ClientAuth::Requested,
            "required" => ClientAuth::Required,
            _ => return Err(settings.invalid(&setting, "`none`, `requested` or `required`")),
        };
        if client_auth != ClientAuth::None && trusted.is_empty() {
            return Err(scope.missing("truststore", "asks for certificates"));
        }
        let identification = scope.value("ssl.endpoint.identification.algorithm");
        let checks_host_name = identification.is_some_and(|name| !name.eq_ignore_ascii_case("none"));
        Ok(Self { key, chain, trusted, client_auth, checks_host_name })
    }

    /// Nodes have no other login, so they always show their certificates.
    pub(super) fn between_nodes(self, settings: &Settings, listener: &str) -> Result<Self, ConfigError> {
        match self.trusted.is_empty() {
            true => Err(Scope { settings, listener }.missing("truststore", "has to check the other nodes")),
            false => Ok(Self { client_auth: ClientAuth::Required, ..self }),
        }
    }
}
