//! Java's key stores and trust stores, as the PEM text that librdkafka takes. A store's kind is told from its
//! content, as Java does: `keytool` writes PKCS#12 whatever the file is called.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};

use super::read_bytes;
use crate::failure::{Failure, Outcome};

const JAVA_ONLY: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];

fn block(label: &str, base64: &str) -> String {
    let lines = base64.as_bytes().chunks(64).map(|line| String::from_utf8_lossy(line) + "\n");
    format!("-----BEGIN {label}-----\n{}-----END {label}-----\n", lines.collect::<String>())
}

/// The blocks whose label ends in `kind`, with the line ends that a properties file takes out of them.
pub(super) fn blocks(text: &str, kind: &str) -> String {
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

/// `store` is `ssl.keystore` or `ssl.truststore`. Gives its keys, and its certificates.
pub(super) fn read(store: &str, path: &Path, password: Option<&str>) -> Outcome<[String; 2]> {
    let (bytes, name) = (read_bytes(&format!("`{store}.location`"), path)?, path.display());
    if JAVA_ONLY.iter().any(|magic| bytes.starts_with(magic)) {
        let [from, to] = [path.to_owned(), path.with_extension("converted.p12")]
            .map(|path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned());
        return Err(Failure::bad_input(
            format!("{name} is a JKS store, which only Java reads"),
            format!(
                "Convert it, and give the new file as `{store}.location`:\nkeytool -importkeystore -srckeystore {from} -destkeystore {to} -deststoretype PKCS12"
            ),
        ));
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.contains("-----BEGIN ") {
        return Ok([blocks(&text, "PRIVATE KEY"), blocks(&text, "CERTIFICATE")]);
    }
    let policy = if store == "ssl.truststore" { Pkcs12ImportPolicy::Raw } else { Pkcs12ImportPolicy::Strict };
    let opened = KeyStore::from_pkcs12(&bytes, password.unwrap_or_default(), policy).map_err(|error| {
        let remedy = format!("Check `{store}.password`, and that the file is PKCS#12 or PEM.");
        Failure::bad_input(format!("cannot open {name} as a PKCS#12 store: {error}"), remedy)
    })?;
    let certificate = |der: &[u8]| block("CERTIFICATE", &STANDARD.encode(der));
    Ok(match opened.private_key_chain().filter(|_| policy == Pkcs12ImportPolicy::Strict) {
        Some((_, chain)) => [
            block("PRIVATE KEY", &STANDARD.encode(chain.key().as_der())),
            chain.certs().iter().map(|one| certificate(one.as_der())).collect(),
        ],
        None => {
            let trusted = opened.entries().filter_map(|(_, entry)| match entry {
                KeyStoreEntry::Certificate(one) => Some(certificate(one.as_der())),
                _ => None,
            });
            [String::new(), trusted.collect()]
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn pem_that_has_lost_its_line_ends_gets_them_back() {
        let body = "A".repeat(70);
        let joined = format!(
            "-----BEGIN CERTIFICATE----- {body} -----END CERTIFICATE----------BEGIN PRIVATE KEY-----BB-----END PRIVATE KEY-----"
        );
        let expected = format!("-----BEGIN CERTIFICATE-----\n{}\nAAAAAA\n-----END CERTIFICATE-----\n", &body[..64]);
        assert_eq!(super::blocks(&joined, "CERTIFICATE"), expected);
        assert!(super::blocks(&joined, "PRIVATE KEY").contains("-----\nBB\n-----"));
    }
}
