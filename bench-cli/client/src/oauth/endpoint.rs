//! A token from an OpenID Connect issuer, by the grant of client credentials (RFC 6749, section 4.4).

use std::time::Duration;

use hyper::Method;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::Value;

use super::{MOST_TOKEN_BYTES, Token, error_code};
use crate::http::{self, Url};
use crate::tls::Tls;
use crate::{ExposeSecret, Secret};

#[derive(Debug)]
pub struct ClientCredentials {
    pub url: Url,
    /// For HTTPS.
    pub tls: Option<Tls>,
    pub client_id: Secret,
    pub client_secret: Secret,
    pub scope: Option<String>,
    /// RFC 6749 has the id and the secret URL-encoded. Kafka's clients do that only if they are told to.
    pub encodes_login: bool,
}

impl ClientCredentials {
    /// The error is half a sentence on the endpoint.
    pub(super) async fn request(&self) -> Result<Token, String> {
        let [id, secret] = [&self.client_id, &self.client_secret].map(|part| match self.encodes_login {
            true => form_urlencoded::byte_serialize(part.expose_secret().as_bytes()).collect(),
            false => part.expose_secret().to_owned(),
        });
        let headers = HeaderMap::from_iter([
            (AUTHORIZATION, http::basic_login(format!("{id}:{secret}").as_bytes())),
            (ACCEPT, HeaderValue::from_static("application/json")),
            (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded")),
        ]);
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .extend_pairs(self.scope.iter().map(|scope| ("scope", scope)))
            .finish();
        let request = http::Request { method: Method::POST, headers, body: form, most_bytes: MOST_TOKEN_BYTES };
        let (status, body) = http::send(&self.url, self.tls.as_ref(), request)
            .await
            .map_err(|error| format!("could not be reached: {error}"))?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if !status.is_success() {
            let code = error_code(&answer["error"]).map_or_else(String::new, |code| format!(" ({code})"));
            return Err(format!("answered {status}{code}"));
        }
        // Some issuers give the number as a string.
        let seconds = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Ok(Token::new(answer["access_token"].as_str().unwrap_or_default(), lifetime)?)
    }
}
