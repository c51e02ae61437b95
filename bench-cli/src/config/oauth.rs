//! Where the tokens for OAUTHBEARER come from, as Java, Strimzi or librdkafka spells it, or `--token-command`.

use std::path::Path;

use chronik_client::http::Url;
use chronik_client::oauth::{ClientCredentials, TokenSource};
use chronik_client::tls::stores::Purpose;
use chronik_client::tls::{TlsSettings, Trust};

use super::client_settings::Client;
use super::files::locate;
use super::security::load_tls;
use super::stores;
use crate::failure::{Failure, Outcome};
use crate::values::switch;

pub(super) const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const URLENCODE: &str = "sasl.oauthbearer.header.urlencode";
/// The endpoint's own authorities: a store with its password, and PEM text.
const STORE: &str = "https.ca.location";
const STORE_PASSWORD: &str = "https.ca.password";
const CERTIFICATES: &str = "https.ca.pem";
/// For each of those, its other names as a setting, and its names as an option of a login module.
const SPELLINGS: [(&str, &[&str], &[&str]); 9] = [
    (ENDPOINT, &[], &["oauth.token.endpoint.uri"]),
    (CLIENT_ID, &["sasl.oauthbearer.client.credentials.client.id"], &["clientId", "oauth.client.id"]),
    (CLIENT_SECRET, &["sasl.oauthbearer.client.credentials.client.secret"], &["clientSecret", "oauth.client.secret"]),
    (SCOPE, &[], &["scope", "oauth.scope"]),
    (EXTENSIONS, &[], &[]),
    (URLENCODE, &[], &[]),
    (STORE, &[], &["ssl.truststore.location", "oauth.ssl.truststore.location"]),
    (STORE_PASSWORD, &[], &["ssl.truststore.password", "oauth.ssl.truststore.password"]),
    (CERTIFICATES, &[], &["ssl.truststore.certificates", "oauth.ssl.truststore.certificates"]),
];
/// A login module's option that starts with this is an extension.
const EXTENSION_PREFIX: &str = "extension_";

impl Client {
    fn set_oauth(&mut self, name: &str, value: &str, file: Option<&Path>) {
        let path = match name {
            STORE if value != "probe" => Some(locate(value, file)),
            _ => None,
        };
        self.oauth.insert(name.to_owned(), path.as_ref().map_or(value.to_owned(), |path| path.display().to_string()));
        self.files.extend(path.filter(|path| path.is_file()));
    }

    /// Whether the setting is about tokens. librdkafka gets none of those: it is given the tokens themselves.
    pub(super) fn take_as_oauth(&mut self, name: &str, value: &str, file: Option<&Path>) -> bool {
        match SPELLINGS.iter().find(|(own, others, _)| *own == name || others.contains(&name)) {
            Some((own, ..)) => self.set_oauth(own, value, file),
            // These only choose the grant of client credentials.
            None if name == "sasl.oauthbearer.method" => {}
            None if name == "sasl.login.callback.handler.class" && value.to_lowercase().contains("oauth") => {}
            None if name.contains("oauthbearer") => {
                self.ignore(name, "A token comes from the client's id and secret, or from --token-command.");
            }
            None => return false,
        }
        true
    }

    /// Of an `OAuthBearerLoginModule`. As in Java, a setting wins over an option.
    pub(super) fn take_oauth_options(&mut self, options: &[(String, String)], file: Option<&Path>) {
        for (option, value) in options {
            if option.starts_with(EXTENSION_PREFIX) {
                self.oauth.insert(option.clone(), value.clone());
            } else if let Some((own, ..)) = SPELLINGS.iter().find(|(.., names)| names.contains(&option.as_str()))
                && !self.oauth.contains_key(*own)
            {
                self.set_oauth(own, value, file);
            }
        }
    }
}

fn given<'a>(client: &'a Client, name: &str) -> Option<&'a str> {
    client.oauth.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

fn command(line: &str) -> Outcome<TokenSource> {
    let mut words = shlex::split(line).unwrap_or_default().into_iter();
    let remedy =
        "Give a program and its arguments, quoted as for a shell. No shell runs it: for a pipe, use sh -c '…'.";
    let program = words.next().filter(|program| !program.contains('='));
    let program = program.ok_or_else(|| Failure::bad_input("--token-command does not start with a program", remedy))?;
    Ok(TokenSource::Command { program, arguments: words.map(Into::into).collect() })
}

/// Its own authorities, or else the system's and the brokers'.
fn endpoint_trust(client: &Client) -> Outcome<Vec<Trust>> {
    Ok(match (given(client, CERTIFICATES), given(client, STORE).map(Path::new)) {
        (Some(text), _) => vec![Trust::Pem(chronik_client::tls::stores::blocks(text, "CERTIFICATE"))],
        (None, Some(folder)) if folder.is_dir() => vec![Trust::Path(folder.to_owned())],
        (None, Some(path)) if path != "probe" => {
            vec![Trust::Pem(stores::read(Purpose::Trust, path, given(client, STORE_PASSWORD), None)?.certificates)]
        }
        _ => [client.trust(), vec![Trust::System]].concat(),
    })
}

pub(super) fn source(client: &Client) -> Outcome<TokenSource> {
    if let Some(line) = &client.token_command {
        return command(line);
    }
    let endpoint = given(client, ENDPOINT).ok_or_else(|| {
        let remedy = format!("Give `{ENDPOINT}` with a client's id and secret, or a --token-command.");
        Failure::bad_input("OAUTHBEARER has no source of tokens", remedy)
    })?;
    if let Some(path) = endpoint.strip_prefix("file:") {
        return Ok(TokenSource::File(path.strip_prefix("//").unwrap_or(path).into()));
    }
    let url = Url::parse(endpoint)
        .map_err(|why| Failure::bad_input(format!("cannot use `{ENDPOINT}`: {why}"), "Give https://host/path."))?;
    let (client_id, client_secret) = given(client, CLIENT_ID).zip(given(client, CLIENT_SECRET)).ok_or_else(|| {
        let remedy =
            "Give `sasl.jaas.config` clientId=\"…\" and clientSecret=\"…\". For any other grant, use --token-command.";
        Failure::bad_input("the token endpoint needs a client's id and secret", remedy)
    })?;
    let mut tls = TlsSettings::default();
    Ok(TokenSource::Endpoint(Box::new(ClientCredentials {
        tls: match url.is_https {
            true => {
                tls.trust = endpoint_trust(client)?;
                Some(load_tls(&tls)?)
            }
            false => None,
        },
        url,
        client_id: client_id.into(),
        client_secret: client_secret.into(),
        scope: given(client, SCOPE).map(str::to_owned),
        encodes_login: given(client, URLENCODE).is_some_and(|value| switch(value) == Ok(true)),
    })))
}

pub(super) fn extensions(client: &Client) -> Outcome<Vec<(String, String)>> {
    let listed = given(client, EXTENSIONS).into_iter().flat_map(|list| list.split(','));
    let listed = listed.map(|item| item.split_once('=').unwrap_or((item, "")));
    let options =
        client.oauth.iter().filter_map(|(name, value)| Some((name.strip_prefix(EXTENSION_PREFIX)?, &**value)));
    let checked = |(name, value): (&str, &str)| {
        let (name, value) = (name.trim(), value.trim());
        let is_name = !name.is_empty() && name != "auth" && name.chars().all(|letter| letter.is_ascii_alphabetic());
        if !is_name || value.is_empty() || !value.chars().all(|letter| letter.is_ascii_graphic() || letter == ' ') {
            let remedy = "Give each a name of letters other than `auth`, and a value of printable ASCII.";
            return Err(Failure::bad_input("an extension of the OAUTHBEARER login cannot be sent", remedy));
        }
        Ok((name.to_owned(), value.to_owned()))
    };
    listed.chain(options).map(checked).collect()
}
