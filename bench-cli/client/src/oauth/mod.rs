//! Tokens for OAUTHBEARER: where they come from, and renewing them before they end.

mod command;
mod endpoint;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;
use tokio::sync::watch;

pub use endpoint::ClientCredentials;

use crate::{Refusal, Secret};

/// So that a source that hangs has ended a run 10 s after it began.
const FIRST_TIMEOUT: Duration = Duration::from_secs(7);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(30);
/// Where neither the source nor the token tells.
const USUAL_LIFETIME: Duration = Duration::from_secs(300);
const LONGEST_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);
const LEAST_PAUSE: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const MOST_TOKEN_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub enum TokenSource {
    /// A program and its arguments. It prints a token, and on a second line its lifetime in seconds.
    Command {
        program: String,
        arguments: Vec<Secret>,
    },
    Endpoint(Box<ClientCredentials>),
    /// A file that something else keeps fresh, as Java's `file:` endpoint is.
    File(PathBuf),
}

#[derive(Debug, Clone)]
pub struct Token {
    pub value: Secret,
    pub expires_at: SystemTime,
}

impl Token {
    /// The error is half a sentence on the source, and shows nothing of the text.
    fn new(text: &str, lifetime: Option<Duration>) -> Result<Self, &'static str> {
        let text = text.trim();
        let text = text.strip_prefix("Bearer ").unwrap_or(text);
        // RFC 6750's alphabet. Anything else could break out of its field in the login.
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-._~+/=".contains(letter);
        if text.is_empty() || !text.chars().all(is_allowed) {
            return Err("gave no token, or more than a token on its line");
        }
        let now = SystemTime::now();
        let stated = lifetime.map(|lifetime| now + lifetime.min(LONGEST_LIFETIME));
        let expires_at = match (stated, claimed_expiry(text)) {
            // A broker goes by `exp`, which is cut to a whole second. One in the past may be this clock's fault.
            (Some(stated), Some(claimed)) if claimed > now => stated.min(claimed),
            (stated, claimed) => stated.or(claimed).unwrap_or(now + USUAL_LIFETIME).min(now + LONGEST_LIFETIME),
        };
        if expires_at <= now {
            return Err("gave a token that has expired");
        }
        Ok(Self { value: text.into(), expires_at })
    }

    fn time_left(&self) -> Duration {
        self.expires_at.duration_since(SystemTime::now()).unwrap_or_default()
    }
}

/// The `exp` of a JSON web token.
fn claimed_expiry(token: &str) -> Option<SystemTime> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
}

/// An OAuth error such as `invalid_client`. Free text is left out, as it may repeat a secret.
pub(crate) fn error_code(value: &Value) -> Option<&str> {
    value.as_str().filter(|code| code.len() <= 40 && code.chars().all(|one| one.is_ascii_lowercase() || one == '_'))
}

impl TokenSource {
    async fn fetch(&self, timeout: Duration) -> Result<Token, Refusal> {
        let late = |_| format!("gave no token within {} s", timeout.as_secs());
        match self {
            Self::Command { program, arguments } => {
                let token = tokio::time::timeout(timeout, command::run(program, arguments)).await;
                token.map_err(late).flatten().map_err(|why| Refusal::TokenCommand(format!("`{program}` {why}")))
            }
            Self::Endpoint(client) => {
                let token = tokio::time::timeout(timeout, client.request()).await;
                token.map_err(late).flatten().map_err(|why| Refusal::TokenEndpoint(format!("at {} {why}", client.url)))
            }
            Self::File(path) => {
                let file = path.clone();
                let read =
                    tokio::time::timeout(timeout, tokio::task::spawn_blocking(|| command::read_file(file))).await;
                let token = read.map_err(late).and_then(|read| read.map_err(|error| error.to_string())?);
                token.map_err(|why| Refusal::TokenEndpoint(format!("{} {why}", path.display())))
            }
        }
    }
}

#[derive(Debug, Clone)]
struct Latest {
    token: Token,
    /// Why there is no newer one.
    failure: Option<Refusal>,
    /// The first that there has been, even if it is over.
    first_failure: Option<Refusal>,
}

/// The token of the moment. It is renewed for as long as a clone of this lives.
#[derive(Debug, Clone)]
pub struct Tokens {
    latest: watch::Receiver<Latest>,
    extensions: Arc<[(String, String)]>,
}

impl Tokens {
    pub(crate) async fn start(source: Arc<TokenSource>, extensions: Vec<(String, String)>) -> Result<Self, Refusal> {
        let (sender, latest) =
            watch::channel(Latest { token: source.fetch(FIRST_TIMEOUT).await?, failure: None, first_failure: None });
        tokio::spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                () = keep_renewing(&source, &sender) => {}
            }
        });
        Ok(Self { latest, extensions: extensions.into() })
    }

    pub fn current(&self) -> Result<Token, Refusal> {
        match &*self.latest.borrow() {
            Latest { token, failure: Some(failure), .. } if token.time_left().is_zero() => Err(failure.clone()),
            Latest { token, .. } => Ok(token.clone()),
        }
    }

    /// Waits for a newer token than the one that this clone last gave. `None` once no more will come.
    pub async fn renewed(&mut self) -> Option<Token> {
        self.latest.changed().await.ok()?;
        Some(self.latest.borrow_and_update().token.clone())
    }

    /// Why a renewal failed, if any has.
    pub fn first_failure(&self) -> Option<Refusal> {
        self.latest.borrow().first_failure.clone()
    }

    pub fn extensions(&self) -> &[(String, String)] {
        &self.extensions
    }
}

/// Half way through a token's life, so that the next is there before any connection logs in again.
async fn keep_renewing(source: &TokenSource, latest: &watch::Sender<Latest>) {
    loop {
        let Latest { token, failure, first_failure } = latest.borrow().clone();
        let half = (token.time_left() / 2).max(LEAST_PAUSE);
        tokio::time::sleep(if failure.is_some() { (half / 8).max(RETRY_PAUSE) } else { half }).await;
        match source.fetch(RENEWAL_TIMEOUT).await {
            Ok(token) => drop(latest.send_replace(Latest { token, failure: None, first_failure })),
            Err(refusal) => {
                if failure.is_none() {
                    tracing::warn!("The token could not be renewed, which is tried again: {refusal}");
                }
                latest.send_if_modified(|latest| {
                    latest.first_failure.get_or_insert_with(|| refusal.clone());
                    latest.failure = Some(refusal);
                    false
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jwt(expires_in_s: i64) -> String {
        let now_s = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        format!("e30.{}.sig", URL_SAFE_NO_PAD.encode(format!("{{\"exp\":{}}}", now_s + expires_in_s)))
    }

    #[test]
    fn a_lifetime_is_the_stated_one_or_else_the_claim_or_else_five_minutes() {
        for (text, stated_s, expected_s) in [
            ("opaque".to_owned(), Some(90), 90),
            ("opaque".to_owned(), None, 300),
            (jwt(1000), None, 1000),
            (jwt(1000), Some(90), 90),
            (jwt(90), Some(1000), 90),
            (jwt(-50), Some(90), 90),
        ] {
            let left_s = Token::new(&text, stated_s.map(Duration::from_secs)).unwrap().time_left().as_secs();
            assert!((expected_s - 20..=expected_s).contains(&left_s), "{text} {stated_s:?}: {left_s}");
        }
    }

    #[test]
    fn what_is_no_usable_token_is_refused() {
        for text in ["", "two words", "a\u{1}auth=b", "{\"token\":\"a\"}", &jwt(-50)] {
            assert!(Token::new(text, None).is_err(), "{text}");
        }
    }
}
