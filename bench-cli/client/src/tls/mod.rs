//! Whom this client trusts, and who it is, on OpenSSL.

mod session;
pub mod stores;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{self, Ssl, SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslRef, SslVerifyMode};
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509VerifyResult};

pub(crate) use session::Session;

use crate::{ExposeSecret, Refusal, Secret};

/// OpenSSL's numbers for what is wrong with a certificate.
const NOT_YET_VALID: i32 = 9;
const EXPIRED: i32 = 10;
const HOST_MISMATCHES: [i32; 2] = [62, 64];
/// OpenSSL's reason for an alert is 1,000 and its number. These are about the client's certificate.
const CERTIFICATE_ALERTS: [i32; 7] = [1042, 1043, 1044, 1045, 1046, 1048, 1116];
/// Its reasons for bytes that are no TLS at all.
const NOT_TLS: [i32; 2] = [198, 267];

/// Where certificate authorities come from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Trust {
    System,
    Pem(String),
    /// A PEM file, or a folder with hashed names.
    Path(PathBuf),
}

/// For mutual TLS, as PEM text.
#[derive(Debug, Clone)]
pub struct Identity {
    pub key: Secret,
    pub key_password: Option<Secret>,
    pub chain: String,
}

/// The lists are in OpenSSL's notation.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct TlsSettings {
    /// None is the system's.
    pub trust: Vec<Trust>,
    pub identity: Option<Identity>,
    pub revocation_list: Option<PathBuf>,
    pub trusts_anyone: bool,
    pub ignores_host_name: bool,
    pub ciphers: Option<String>,
    pub curves: Option<String>,
    pub signature_algorithms: Option<String>,
}

/// A part of the settings that OpenSSL does not take.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {part}: {why}")]
pub struct BadSettings {
    part: String,
    why: String,
}

fn reason(errors: &ErrorStack) -> String {
    errors.errors().iter().find_map(|error| error.reason()).unwrap_or("no reason was given").to_owned()
}

fn bad(part: impl ToString) -> impl Fn(ErrorStack) -> BadSettings {
    move |errors| BadSettings { part: part.to_string(), why: reason(&errors) }
}

fn certificates(pem: &[u8], part: &str) -> Result<Vec<X509>, BadSettings> {
    let found = X509::stack_from_pem(pem).map_err(bad(part))?;
    if found.is_empty() {
        return Err(BadSettings { part: part.to_owned(), why: "it holds no PEM certificate".to_owned() });
    }
    Ok(found)
}

/// OpenSSL's bindings take only such paths.
fn text_of(path: &Path) -> Result<&str, BadSettings> {
    let text = path.to_str().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| BadSettings { part: path.display().to_string(), why: "its name is not text".to_owned() })
}

fn add_trust(store: &mut X509StoreBuilder, trust: &Trust) -> Result<(), BadSettings> {
    let (pem, part) = match trust {
        Trust::System => {
            // A machine may have none, and then trusts nobody.
            let found = openssl_probe::probe();
            for path in found.cert_file.into_iter().chain(found.cert_dir) {
                let _ = add_trust(store, &Trust::Path(path));
            }
            return Ok(());
        }
        Trust::Path(folder) if folder.is_dir() => {
            let lookup = store.add_lookup(X509Lookup::hash_dir()).map_err(bad(folder.display()))?;
            return lookup.add_dir(text_of(folder)?, SslFiletype::PEM).map_err(bad(folder.display()));
        }
        Trust::Path(file) => {
            let part = file.display().to_string();
            (std::fs::read(file).map_err(|error| BadSettings { part: part.clone(), why: error.to_string() })?, part)
        }
        Trust::Pem(text) => (text.clone().into_bytes(), "the trust store".to_owned()),
    };
    certificates(&pem, &part)?.into_iter().try_for_each(|one| store.add_cert(one)).map_err(bad(part))
}

impl Identity {
    fn private_key(&self) -> Result<PKey<Private>, BadSettings> {
        // Without a callback, OpenSSL would ask for the password on the terminal.
        let password = self.key_password.as_ref().map_or("", ExposeSecret::expose_secret).as_bytes();
        let give = |room: &mut [u8]| {
            let length = password.len().min(room.len());
            room[..length].copy_from_slice(&password[..length]);
            Ok(length)
        };
        PKey::private_key_from_pem_callback(self.key.expose_secret().as_bytes(), give).map_err(bad(match password {
            [] => "the private key without a password",
            _ => "the private key with the password that was given for it",
        }))
    }

    fn add_to(&self, builder: &mut SslConnectorBuilder) -> Result<(), BadSettings> {
        let part = "the client certificate";
        let mut chain = certificates(self.chain.as_bytes(), part)?;
        builder.set_certificate(&chain.remove(0)).map_err(bad(part))?;
        chain.into_iter().try_for_each(|issuer| builder.add_extra_chain_cert(issuer)).map_err(bad(part))?;
        let key = self.private_key()?;
        builder.set_private_key(&key).and_then(|()| builder.check_private_key()).map_err(|_| BadSettings {
            part: "the private key".to_owned(),
            why: "it does not belong to the client certificate".to_owned(),
        })
    }
}

/// Loaded once, and shared by all connections.
#[derive(Debug, Clone)]
pub struct Tls {
    connector: SslConnector,
    checks_host_name: bool,
}

impl Tls {
    pub fn new(settings: &TlsSettings) -> Result<Self, BadSettings> {
        let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(bad("TLS"))?;
        let mut store = X509StoreBuilder::new().map_err(bad("TLS"))?;
        let system = [Trust::System];
        let trust = if settings.trust.is_empty() && !settings.trusts_anyone { &system } else { &settings.trust[..] };
        trust.iter().try_for_each(|trust| add_trust(&mut store, trust))?;
        // As in Java, any certificate of a trust store is trusted, whether it is a root or not.
        let mut flags = X509VerifyFlags::PARTIAL_CHAIN;
        if let Some(path) = &settings.revocation_list {
            let lookup = store.add_lookup(X509Lookup::file()).map_err(bad(path.display()))?;
            lookup.load_crl_file(text_of(path)?, SslFiletype::PEM).map_err(bad(path.display()))?;
            flags |= X509VerifyFlags::CRL_CHECK;
        }
        store.set_flags(flags).map_err(bad("TLS"))?;
        builder.set_cert_store(store.build());
        if settings.trusts_anyone {
            builder.set_verify(SslVerifyMode::NONE);
        }
        if let Some(identity) = &settings.identity {
            identity.add_to(&mut builder)?;
        }
        if let Some(list) = &settings.ciphers {
            builder.set_cipher_list(list).map_err(bad("the cipher suites"))?;
        }
        if let Some(list) = &settings.curves {
            builder.set_groups_list(list).map_err(bad("the curves"))?;
        }
        if let Some(list) = &settings.signature_algorithms {
            builder.set_sigalgs_list(list).map_err(bad("the signature algorithms"))?;
        }
        Ok(Self { connector: builder.build(), checks_host_name: !settings.ignores_host_name })
    }

    pub(crate) fn for_host(&self, host: &str) -> Result<Ssl, Refusal> {
        let configured = self.connector.configure();
        configured
            .and_then(|one| one.verify_hostname(self.checks_host_name).into_ssl(host))
            .map_err(|errors| Refusal::Handshake(reason(&errors)))
    }
}

/// What an error of OpenSSL's comes to. One that the settings explain holds a [`Refusal`].
pub(crate) fn explain(error: ssl::Error, ssl: &SslRef, host: &str) -> std::io::Error {
    let verdict = ssl.verify_result();
    let checks = ssl.verify_mode() != SslVerifyMode::NONE;
    let Some(errors) = error.ssl_error() else {
        return error.into_io_error().unwrap_or_else(|_| crate::transport::closed());
    };
    let has = |codes: &[i32]| errors.errors().iter().any(|error| codes.contains(&error.reason_code()));
    std::io::Error::other(match verdict.as_raw() {
        EXPIRED if checks => Refusal::Expired,
        NOT_YET_VALID if checks => Refusal::NotYetValid,
        code if checks && HOST_MISMATCHES.contains(&code) => Refusal::HostName(host.to_owned()),
        _ if checks && verdict != X509VerifyResult::OK => Refusal::Untrusted(verdict.error_string()),
        _ if has(&CERTIFICATE_ALERTS) => Refusal::ClientCertificate(reason(errors)),
        _ if ssl.is_init_finished() => return std::io::Error::other(reason(errors)),
        _ if has(&NOT_TLS) => Refusal::NoTls,
        _ => Refusal::Handshake(reason(errors)),
    })
}
