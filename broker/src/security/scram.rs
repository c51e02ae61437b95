//! The server's side of SCRAM (RFC 5802), without channel binding, as in Kafka.

use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use openssl::hash::{MessageDigest, hash};
use openssl::pkey::PKey;
use openssl::sign::Signer;
use uuid::Uuid;

use crate::metadata::{Image, ScramCredential, ScramMechanism};

/// What an unknown user is told, so that the answer does not give away who exists.
const DECOY_ITERATIONS: u32 = 4096;
static DECOY_KEY: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);

fn digest(mechanism: ScramMechanism) -> MessageDigest {
    match mechanism {
        ScramMechanism::Sha256 => MessageDigest::sha256(),
        ScramMechanism::Sha512 => MessageDigest::sha512(),
    }
}

fn hmac(mechanism: ScramMechanism, key: &[u8], text: &str) -> Option<Vec<u8>> {
    let key = PKey::hmac(key).ok()?;
    Signer::new(digest(mechanism), &key).ok()?.sign_oneshot_to_vec(text.as_bytes()).ok()
}

/// What is stored for a salted password, which itself would be enough to log in. `None` if its length is wrong.
pub(crate) fn credential(
    mechanism: ScramMechanism,
    salt: &[u8],
    iterations: u32,
    salted: &[u8],
) -> Option<ScramCredential> {
    let salted = Some(salted).filter(|salted| salted.len() == digest(mechanism).size())?;
    let stored_key = hash(digest(mechanism), &hmac(mechanism, salted, "Client Key")?).ok()?.to_vec();
    Some(ScramCredential {
        salt: salt.to_vec(),
        iterations,
        stored_key,
        server_key: hmac(mechanism, salted, "Server Key")?,
    })
}

/// A login between its two steps.
pub(super) struct Challenge {
    mechanism: ScramMechanism,
    user: String,
    /// `None` for an unknown user.
    credential: Option<Arc<ScramCredential>>,
    /// What the client's first message began with, and the rest of it.
    header: String,
    first: String,
    nonce: String,
    pub(super) text: String,
}

impl Challenge {
    /// `None` if the message is malformed.
    pub(super) fn new(mechanism: ScramMechanism, message: &str, image: &Image, own_nonce: &str) -> Option<Self> {
        let (acting_for, first) = message.strip_prefix(['n', 'y'])?.strip_prefix(',')?.split_once(',')?;
        let mut attributes = first.split(',');
        let (name, nonce) = (attributes.next()?.strip_prefix("n=")?, attributes.next()?.strip_prefix("r=")?);
        if !acting_for.is_empty() && acting_for.strip_prefix("a=") != Some(name) {
            return None;
        }
        let (user, nonce) = (name.replace("=2C", ",").replace("=3D", "="), format!("{nonce}{own_nonce}"));
        let credential = image.credential(&user, mechanism).cloned();
        let (salt, iterations) = match &credential {
            Some(credential) => (credential.salt.clone(), credential.iterations),
            None => (hmac(mechanism, DECOY_KEY.as_bytes(), &user)?[..24].to_vec(), DECOY_ITERATIONS),
        };
        let text = format!("r={nonce},s={},i={iterations}", STANDARD.encode(salt));
        let header = message[..message.len() - first.len()].to_owned();
        Some(Self { mechanism, user, credential, header, first: first.to_owned(), nonce, text })
    }

    /// Gives the user and the server's own proof, if the client's is right.
    pub(super) fn verify(self, message: &str) -> Option<(String, String)> {
        let (signed, proof) = message.rsplit_once(",p=")?;
        let mut attributes = signed.split(',');
        let (binding, nonce) = (attributes.next()?.strip_prefix("c=")?, attributes.next()?.strip_prefix("r=")?);
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        if binding != STANDARD.encode(&self.header) || !nonce.ends_with(&self.nonce) {
            return None;
        }
        let (credential, exchange) = (self.credential?, format!("{},{},{signed}", self.first, self.text));
        let signature = hmac(self.mechanism, &credential.stored_key, &exchange)?;
        let proof = STANDARD.decode(proof).ok().filter(|proof| proof.len() == signature.len())?;
        let client_key: Vec<_> = proof.iter().zip(&signature).map(|(one, other)| one ^ other).collect();
        let own_proof = STANDARD.encode(hmac(self.mechanism, &credential.server_key, &exchange)?);
        let is_right = openssl::memcmp::eq(&hash(digest(self.mechanism), &client_key).ok()?, &credential.stored_key);
        is_right.then(|| (self.user, format!("v={own_proof}")))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::metadata::Record;

    // The test vector of RFC 7677.
    const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
    const NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const LAST: &str =
        "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    static IMAGE: LazyLock<Image> = LazyLock::new(|| {
        let (salt, mut salted) = (STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap(), [0; 32]);
        openssl::pkcs5::pbkdf2_hmac(b"pencil", &salt, 4096, MessageDigest::sha256(), &mut salted).unwrap();
        let credential = credential(ScramMechanism::Sha256, &salt, 4096, &salted).map(Arc::new);
        let mut image = Image::default();
        image.apply(&[Record::Scram("user".to_owned(), ScramMechanism::Sha256, credential)]);
        image
    });

    fn challenge(first: &str, nonce: &str) -> Option<Challenge> {
        Challenge::new(ScramMechanism::Sha256, first, &IMAGE, nonce)
    }

    #[test]
    fn the_standards_example_logs_in_and_cannot_be_replayed() {
        let (user, proof) = challenge(FIRST, NONCE).unwrap().verify(LAST).unwrap();
        assert_eq!((&*user, &*proof), ("user", "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="));
        assert!(challenge(FIRST, "another").unwrap().verify(LAST).is_none());
    }

    #[test]
    fn an_unknown_user_gets_the_same_salt_each_time_and_no_login() {
        let ask = || challenge("n,,n=nobody,r=rOprNGfwEbeRWgbNEkqO", NONCE).unwrap();
        assert!(ask().text == ask().text && ask().verify(LAST).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), cases: 2000, ..Default::default() })]

        #[test]
        fn no_changed_or_cut_message_logs_in(is_first: bool, at: prop::sample::Index, new in ".{0,2}", cuts: bool) {
            let change = |text: &str| {
                let at = at.index(text.len());
                format!("{}{new}{}", &text[..at], if cuts { "" } else { &text[at + 1..] })
            };
            let (first, last) = if is_first { (change(FIRST), LAST.to_owned()) } else { (FIRST.to_owned(), change(LAST)) };
            let is_in = challenge(&first, NONCE).and_then(|challenge| challenge.verify(&last)).is_some();
            prop_assert_eq!(is_in, (&*first, &*last) == (FIRST, LAST));
        }
    }
}
