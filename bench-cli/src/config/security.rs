//! From client settings to the TLS and the login of every connection.

use std::path::PathBuf;
use std::sync::Arc;

use chronik_client::sasl::{Login, Mechanism};
use chronik_client::tls::{Identity, Tls, TlsSettings, Trust};
use chronik_client::{Secret, Security};

use super::client_settings::{Client, is_secret};
use super::files::read_bytes;
use super::oauth;
use crate::failure::{Failure, Outcome};

pub(super) const PROTOCOL: &str = "security.protocol";
pub(super) const MECHANISM: &str = "sasl.mechanism";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Protocol {
    has_tls: bool,
    has_sasl: bool,
}

pub(super) fn load_tls(settings: &TlsSettings) -> Outcome<Tls> {
    Tls::new(settings).map_err(|error| {
        Failure::bad_input(error, "Check the paths and passwords of keys and certificates, and the `ssl.` settings.")
    })
}

/// Whether a setting is about TLS or a login, and so holds for every client.
pub(super) fn is_about_security(name: &str) -> bool {
    ["ssl.", "sasl.", "security.", "enable.ssl"].iter().any(|start| name.starts_with(start))
}

impl Client {
    fn setting(&self, name: &str) -> Option<&str> {
        self.secrets.get(name).or(self.common.get(name)).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// `None` if it is not given.
    fn protocol(&self) -> Option<Protocol> {
        let name = self.setting(PROTOCOL)?.to_lowercase();
        Some(Protocol { has_tls: name.ends_with("ssl"), has_sasl: name.starts_with("sasl") })
    }

    /// A local cluster has its own certificates and login, or none.
    pub(super) fn use_local_security(&mut self, own: Option<&crate::cluster::security::Security>) {
        let why = match own {
            Some(_) => "A local cluster has its own certificates and login.",
            None => "A local cluster has neither TLS nor SASL without --security.",
        };
        if self.protocol().is_some_and(|protocol| protocol != Protocol::default()) {
            self.ignore(PROTOCOL, why);
        }
        if self.token_command.take().is_some() {
            self.ignore("--token-command", why);
        }
        self.common.retain(|name, _| !is_about_security(name));
        self.secrets.clear();
        for (name, value) in own.iter().flat_map(|security| security.settings_of_run()) {
            let settings = if is_secret(&name) { &mut self.secrets } else { &mut self.common };
            settings.insert(name, value);
        }
    }

    /// The authorities that the settings name, if any.
    pub(super) fn trust(&self) -> Vec<Trust> {
        let place = |place: &str| if place == "probe" { Trust::System } else { Trust::Path(place.into()) };
        let text = self.setting("ssl.ca.pem").map(|text| Trust::Pem(text.to_owned()));
        text.into_iter().chain(self.setting("ssl.ca.location").map(place)).collect()
    }

    /// PEM text that is given under `{name}.pem`, or in the file `{name}.location`.
    fn pem(&self, name: &str) -> Outcome<Option<String>> {
        let (text, location) = (self.setting(&format!("{name}.pem")), format!("{name}.location"));
        let read =
            |path: &str| Ok(String::from_utf8_lossy(&read_bytes(&format!("`{location}`"), path.as_ref())?).into());
        text.map(|text| Ok(text.to_owned())).or_else(|| self.setting(&location).map(read)).transpose()
    }

    pub(super) fn identity(&self) -> Outcome<Option<Identity>> {
        let key_password = self.setting("ssl.key.password").map(Secret::from);
        let both = self.pem("ssl.key")?.zip(self.pem("ssl.certificate")?);
        Ok(both.map(|(key, chain)| Identity { key: key.into(), key_password, chain }))
    }

    fn tls(&self) -> Outcome<Tls> {
        let (mut tls, owned) = (TlsSettings::default(), |name| self.setting(name).map(str::to_owned));
        tls.trust = self.trust();
        tls.identity = self.identity()?;
        tls.revocation_list = self.setting("ssl.crl.location").map(PathBuf::from);
        let verifies = self.setting("enable.ssl.certificate.verification").map(str::to_lowercase);
        tls.trusts_anyone = matches!(verifies.as_deref(), Some("false" | "f" | "0"));
        tls.ignores_host_name =
            self.setting("ssl.endpoint.identification.algorithm").is_some_and(|name| name.eq_ignore_ascii_case("none"));
        tls.ciphers = owned("ssl.cipher.suites");
        tls.curves = owned("ssl.curves.list");
        tls.signature_algorithms = owned("ssl.sigalgs.list");
        load_tls(&tls)
    }

    fn login(&self) -> Outcome<Login> {
        let mechanism = Mechanism::ALL.into_iter().find(|known| Some(known.name()) == self.setting(MECHANISM));
        let Some(mechanism) = mechanism else {
            let remedy = format!("Set it to one of {}.", Mechanism::ALL.map(Mechanism::name).join(", "));
            return Err(Failure::bad_input("`sasl.mechanism` is missing", remedy));
        };
        match mechanism {
            Mechanism::OAuthBearer => {
                Ok(Login::Token { source: Arc::new(oauth::source(self)?), extensions: oauth::extensions(self)? })
            }
            _ if self.token_command.is_some() => Err(Failure::bad_input(
                format!("--token-command is for OAUTHBEARER, and `sasl.mechanism` is {}", mechanism.name()),
                "Add -X sasl.mechanism=OAUTHBEARER, or leave the command out.",
            )),
            Mechanism::Plain | Mechanism::ScramSha256 | Mechanism::ScramSha512 => {
                let remedy = "Give `sasl.jaas.config`, or `sasl.username` and `sasl.password`.";
                let given = |name, what| {
                    let missing = || Failure::bad_input(format!("there is no {what} for SASL"), remedy);
                    self.setting(name).map(Secret::from).ok_or_else(missing)
                };
                let password = given("sasl.password", "password")?;
                Ok(Login::Password { mechanism, username: given("sasl.username", "user name")?, password })
            }
        }
    }

    /// Loads the certificates and keys. Credentials that would go unused, or are missing, are a mistake.
    pub(super) fn security(&self) -> Outcome<Security> {
        let has = |start: &str| self.secrets.keys().chain(self.common.keys()).any(|name| name.starts_with(start));
        let (cause, remedy) = match self.protocol() {
            None | Some(Protocol { has_sasl: false, .. }) if self.token_command.is_some() => (
                "--token-command is for a SASL login, and `security.protocol` names none",
                "Add -X security.protocol=SASL_SSL, or SASL_PLAINTEXT.",
            ),
            Some(Protocol { has_tls, has_sasl }) => {
                let tls = has_tls.then(|| self.tls()).transpose()?;
                return Ok(Security { tls, login: has_sasl.then(|| self.login()).transpose()? });
            }
            None if has("sasl.password") || self.oauth.contains_key(oauth::ENDPOINT) => {
                ("there is a SASL login, and no `security.protocol`", "Set it to SASL_SSL or SASL_PLAINTEXT.")
            }
            None if has("ssl.ca") || has("ssl.key") => {
                ("there are certificates, and no `security.protocol`", "Set it to SSL.")
            }
            None => return Ok(Security::default()),
        };
        Err(Failure::bad_input(cause, remedy))
    }
}
