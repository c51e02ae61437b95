//! Java's key stores and trust stores, as PEM text. A store's kind is told from its content, as Java does:
//! `keytool` writes PKCS#12 whatever the file is called.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use openssl::pkcs12::Pkcs12;
use openssl::provider::Provider;

use super::reason;
use crate::Secret;

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const JCEKS_MAGIC: [u8; 4] = [0xce; 4];

/// Java 8 and OpenSSL 1 encrypt a PKCS#12 store's certificates with RC2.
static OLD_CIPHERS: LazyLock<Option<Provider>> = LazyLock::new(|| Provider::try_load(None, "legacy", true).ok());

/// Either is empty if the store has none.
#[derive(Debug)]
pub struct Contents {
    pub key: Secret,
    /// With a key, its chain.
    pub certificates: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Keys,
    Trust,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("it is a JCEKS store, which only Java reads")]
    Jceks,
    #[error("its password is wrong or missing, or the file is damaged")]
    Password,
    #[error("the password of its key is wrong")]
    KeyPassword,
    #[error("it is not a whole JKS, PKCS#12 or PEM store ({0})")]
    Unreadable(String),
}

fn block(label: &str, base64: &str) -> String {
    let lines = base64.as_bytes().chunks(64).map(|line| String::from_utf8_lossy(line) + "\n");
    format!("-----BEGIN {label}-----\n{}-----END {label}-----\n", lines.collect::<String>())
}

fn certificate(der: &[u8]) -> String {
    block("CERTIFICATE", &STANDARD.encode(der))
}

fn private_key(pkcs8: &[u8]) -> Secret {
    block("PRIVATE KEY", &STANDARD.encode(pkcs8)).into()
}

/// The PEM blocks whose label ends in `kind`, with the line ends that a properties file takes out of them.
pub fn blocks(text: &str, kind: &str) -> String {
    let one = |part: &str| {
        let (label, rest) = part.split_once("-----")?;
        let body = rest.split_once("-----END")?.0;
        label.ends_with(kind).then(|| match body.contains(':') {
            // An older encrypted key has lines of headers.
            true => format!("-----BEGIN {label}-----{body}-----END {label}-----\n"),
            false => block(label, &body.split_whitespace().collect::<String>()),
        })
    };
    text.split("-----BEGIN ").skip(1).filter_map(one).collect()
}

/// A PEM key stays encrypted. In a JKS store, the key's password is the store's unless it is given.
pub fn open(
    bytes: &[u8],
    purpose: Purpose,
    password: Option<&str>,
    key_password: Option<&str>,
) -> Result<Contents, StoreError> {
    if bytes.starts_with(&JCEKS_MAGIC) {
        return Err(StoreError::Jceks);
    }
    if bytes.starts_with(&JKS_MAGIC) {
        return open_jks(bytes, purpose, password, key_password.or(password).unwrap_or_default());
    }
    let text = encoding_rs::UTF_8.decode(bytes).0;
    if text.contains("-----BEGIN ") {
        return Ok(Contents { key: blocks(&text, "PRIVATE KEY").into(), certificates: blocks(&text, "CERTIFICATE") });
    }
    open_pkcs12(bytes, password.unwrap_or_default())
}

fn open_pkcs12(bytes: &[u8], password: &str) -> Result<Contents, StoreError> {
    let unreadable = |errors| StoreError::Unreadable(reason(&errors));
    LazyLock::force(&OLD_CIPHERS);
    let store = Pkcs12::from_der(bytes).map_err(unreadable)?;
    let parsed =
        (!password.contains('\0')).then(|| store.parse2(password).ok()).flatten().ok_or(StoreError::Password)?;
    let key = parsed.pkey.map(|key| key.private_key_to_pkcs8()).transpose().map_err(unreadable)?;
    let all = parsed.cert.into_iter().chain(parsed.ca.into_iter().flatten());
    let certificates = all.map(|one| Ok(certificate(&one.to_der()?))).collect::<Result<_, _>>().map_err(unreadable)?;
    Ok(Contents { key: key.map(|key| private_key(&key)).unwrap_or_default(), certificates })
}

fn open_jks(
    bytes: &[u8],
    purpose: Purpose,
    password: Option<&str>,
    key_password: &str,
) -> Result<Contents, StoreError> {
    // The library takes each byte for a character.
    let latin1 = |text: &str| text.chars().map(|letter| letter as u8).collect::<Vec<_>>();
    let unreadable = |error: jks::KeyStoreError| StoreError::Unreadable(error.to_string());
    let mut store = jks::KeyStore::new();
    match store.load(bytes, &latin1(password.unwrap_or_default())) {
        // As in Java, a store that is given no password is read without the check of its digest.
        Err(jks::KeyStoreError::InvalidDigest) if password.is_none() => {}
        Err(jks::KeyStoreError::InvalidDigest) => return Err(StoreError::Password),
        loaded => loaded.map_err(unreadable)?,
    }
    let mut aliases = store.aliases();
    aliases.sort();
    let with_key = aliases.iter().find(|alias| store.is_private_key_entry(alias));
    if let (Purpose::Keys, Some(alias)) = (purpose, with_key) {
        let entry = store.get_private_key_entry(alias, &latin1(key_password)).map_err(|_| StoreError::KeyPassword)?;
        let certificates = entry.certificate_chain.iter().map(|one| certificate(&one.content)).collect();
        return Ok(Contents { key: private_key(&entry.private_key), certificates });
    }
    // Java also trusts the certificate of a key.
    let trusted = |alias: &String| match store.get_trusted_certificate_entry(alias) {
        Ok(entry) => Some(entry.certificate),
        Err(_) => store.get_private_key_entry_certificate_chain(alias).ok()?.into_iter().next(),
    };
    let certificates = aliases.iter().filter_map(trusted).map(|one| certificate(&one.content)).collect();
    Ok(Contents { key: Secret::default(), certificates })
}
