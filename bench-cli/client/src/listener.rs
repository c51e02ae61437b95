//! Finds out what a listener expects, after it has hung up without a word. No secret is sent to learn that.

use std::time::Duration;

use crate::sasl::offered_mechanisms;
use crate::tls::{Tls, TlsSettings};
use crate::{Connector, Error, Refusal, Transport, within};

const TIMEOUT: Duration = Duration::from_secs(1);

async fn speaks_tls(address: &str) -> bool {
    let Ok(tls) = Tls::new(&TlsSettings { trusts_anyone: true, ..TlsSettings::default() }) else { return false };
    let opened = within(TIMEOUT, Transport::open(address, Some(&tls))).await;
    matches!(opened, Ok(_) | Err(Error::Refused(Refusal::ClientCertificate(_) | Refusal::Handshake(_))))
}

impl Connector {
    /// How the listener at `address` differs from this client's security protocol, if it does.
    pub(crate) async fn mismatch(&self, address: &str) -> Option<Refusal> {
        let anonymous = Self { credentials: None, ..self.clone() };
        let opened = within(TIMEOUT, anonymous.connect(address)).await;
        if let Err(Error::Connect(_) | Error::UnknownHost) = opened {
            return None;
        }
        if let Ok(connection) = opened {
            if self.credentials.is_some() {
                return None;
            }
            let offered = tokio::time::timeout(TIMEOUT, offered_mechanisms(connection)).await;
            return offered.ok().flatten().map(Refusal::ExpectsLogin);
        }
        if self.tls.is_none() {
            return speaks_tls(address).await.then_some(Refusal::ExpectsTls);
        }
        let plaintext = Self { tls: None, ..anonymous };
        within(TIMEOUT, plaintext.connect(address)).await.is_ok().then_some(Refusal::NoTls)
    }
}
