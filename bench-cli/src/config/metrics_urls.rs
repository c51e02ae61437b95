//! `--metrics-url` and `--metrics-header`.

use std::path::Path;

use chronik_client::tls::{TlsSettings, Trust};
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};

use super::client_settings::Client;
use super::files::read_bytes;
use super::security::load_tls;
use super::yaml::decode;
use crate::failure::{Failure, Outcome};
use crate::observe::Endpoint;

const MOST_HEADERS: usize = 100;

/// No error shows a line: it may hold a login.
fn read_headers(path: &Path) -> Outcome<HeaderMap> {
    if !path.exists() && path.to_string_lossy().contains(':') {
        let remedy = "Put the header in a file, and give that file's path.";
        return Err(Failure::bad_input("--metrics-header takes a file, not a header", remedy));
    }
    let (text, mut headers) = (decode(&read_bytes("--metrics-header", path)?), HeaderMap::new());
    let mistake = |cause| Failure::bad_input(cause, "Give one header on each line, such as `Authorization: Bearer …`.");
    let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    for (line, number) in lines {
        let header = line.split_once(':').and_then(|(name, value)| {
            HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value.trim()).ok())
        });
        let (name, mut value) =
            header.ok_or_else(|| mistake(format!("{}, line {number}: this is no header", path.display())))?;
        if headers.len() == MOST_HEADERS {
            return Err(mistake(format!("{} is over the limit of {MOST_HEADERS} headers", path.display())));
        }
        value.set_sensitive(true);
        headers.append(name, value);
    }
    if headers.is_empty() {
        return Err(mistake(format!("{} holds no header", path.display())));
    }
    Ok(headers)
}

/// HTTPS trusts the system's authorities and the client's, and shows the client's certificate if it is asked for one.
pub(super) fn endpoints(urls: &[String], header_file: Option<&Path>, client: &Client) -> Outcome<Vec<Endpoint>> {
    let parse = |text: &String| {
        Endpoint::parse(text).map_err(|why| {
            Failure::bad_input(format!("cannot use a --metrics-url: {why}"), "Give http://host:port/path, or https://.")
        })
    };
    let endpoints = urls.iter().map(parse).collect::<Outcome<Vec<_>>>()?;
    let (headers, mut tls) = (header_file.map(read_headers).transpose()?.unwrap_or_default(), None);
    if endpoints.iter().any(|endpoint| endpoint.url.is_https) {
        let mut settings = TlsSettings::default();
        settings.trust = [client.trust(), vec![Trust::System]].concat();
        settings.identity = client.identity()?;
        tls = Some(load_tls(&settings)?);
    }
    Ok(endpoints.into_iter().map(|one| Endpoint { tls: tls.clone(), headers: headers.clone(), ..one }).collect())
}
