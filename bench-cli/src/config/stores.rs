//! Reads a key store or a trust store that the settings name.

use std::path::Path;

use chronik_client::tls::stores::{self, Contents, Purpose, StoreError};

use super::files::read_bytes;
use crate::failure::{Failure, Outcome};

/// What the names of a store's settings start with.
pub(super) fn prefix(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Keys => "ssl.keystore",
        Purpose::Trust => "ssl.truststore",
    }
}

pub(super) fn read(
    purpose: Purpose,
    path: &Path,
    password: Option<&str>,
    key_password: Option<&str>,
) -> Outcome<Contents> {
    let store = prefix(purpose);
    let bytes = read_bytes(&format!("`{store}.location`"), path)?;
    stores::open(&bytes, purpose, password, key_password).map_err(|error| {
        let remedy = match error {
            StoreError::Jceks => {
                let [from, to] = [path.to_owned(), path.with_extension("converted.p12")]
                    .map(|path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned());
                format!(
                    "Convert it, and give the new file as `{store}.location`:\nkeytool -importkeystore -srckeystore {from} -destkeystore {to} -deststoretype PKCS12"
                )
            }
            StoreError::Password => format!("Check `{store}.password`."),
            StoreError::KeyPassword => "Check `ssl.key.password`.".to_owned(),
            StoreError::Unreadable(_) => format!("Check `{store}.location`."),
        };
        Failure::bad_input(format!("cannot open {}: {error}", path.display()), remedy)
    })
}
