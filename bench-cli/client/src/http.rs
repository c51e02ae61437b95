//! One HTTP or HTTPS request on a connection of its own, for tokens and metrics. No redirect is followed, so a
//! login goes only where it was meant to.

use std::fmt;
use std::pin::Pin;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;
use hyper::header::{AUTHORIZATION, CONNECTION, HOST, HeaderMap, HeaderValue};
use hyper::{Method, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_openssl::SslStream;

use crate::Error;
use crate::tls::{Tls, explain};
use crate::transport::{connect_tcp, host_of};

/// It shows as `host:port`: the rest may hold a secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    pub is_https: bool,
    address: String,
    host_header: HeaderValue,
    /// With the query.
    pub path: String,
    login: Option<HeaderValue>,
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) fn basic_login(name_and_password: &[u8]) -> HeaderValue {
    let mut value =
        HeaderValue::try_from(format!("Basic {}", STANDARD.encode(name_and_password))).expect("it is ASCII");
    value.set_sensitive(true);
    value
}

impl Url {
    /// The error leaves the text out.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let uri: Uri = text.trim().parse().map_err(|_| "it is not a URL")?;
        let authority = uri.authority().filter(|found| !found.host().is_empty()).ok_or("it has no host")?;
        let is_https = match uri.scheme_str().map(str::to_lowercase).as_deref() {
            Some("http") => false,
            Some("https") => true,
            _ => return Err("only http:// and https:// are read"),
        };
        let (login, host) = authority.as_str().rsplit_once('@').unzip();
        let host = host.unwrap_or(authority.as_str());
        let port = match host.strip_prefix(authority.host()).unwrap_or_default() {
            "" if is_https => 443,
            "" => 80,
            _ => authority.port_u16().ok_or("its port is no number up to 65535")?,
        };
        Ok(Self {
            is_https,
            address: format!("{}:{port}", authority.host()),
            host_header: host.try_into().map_err(|_| "it is not a URL")?,
            path: uri.query().map_or(uri.path().to_owned(), |query| format!("{}?{query}", uri.path())),
            login: login.map(|login| basic_login(&Vec::from_iter(percent_encoding::percent_decode_str(login)))),
        })
    }

    pub fn has_login(&self) -> bool {
        self.login.is_some()
    }
}

pub(crate) struct Request {
    pub(crate) method: Method,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
    /// Of the answer's body.
    pub(crate) most_bytes: usize,
}

/// `tls` is for HTTPS. `headers` win over a login in the URL.
pub async fn get(
    url: &Url,
    tls: Option<&Tls>,
    headers: HeaderMap,
    most_bytes: usize,
) -> Result<(StatusCode, Bytes), Error> {
    send(url, tls, Request { method: Method::GET, headers, body: String::new(), most_bytes }).await
}

pub(crate) async fn send(url: &Url, tls: Option<&Tls>, request: Request) -> Result<(StatusCode, Bytes), Error> {
    let (socket, host) = (connect_tcp(&url.address).await?, host_of(&url.address));
    if !url.is_https {
        return exchange(socket, url, request).await;
    }
    let ssl = tls.ok_or(crate::Refusal::ExpectsTls)?.for_host(host)?;
    let mut stream = SslStream::new(ssl, socket).map_err(Error::malformed)?;
    Pin::new(&mut stream).connect().await.map_err(|error| explain(error, stream.ssl(), host))?;
    exchange(stream, url, request).await
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    url: &Url,
    Request { method, headers, body, most_bytes }: Request,
) -> Result<(StatusCode, Bytes), Error> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(Error::malformed)?;
    let request = hyper::Request::builder().method(method).uri(&url.path).header(HOST, &url.host_header);
    let mut request = request.header(CONNECTION, "close").body(Full::<Bytes>::from(body)).map_err(Error::malformed)?;
    request.headers_mut().extend(url.login.clone().map(|login| (AUTHORIZATION, login)));
    request.headers_mut().extend(headers);
    let answer = async move {
        let (head, body) = sender.send_request(request).await.map_err(Error::malformed)?.into_parts();
        Ok((head.status, Limited::new(body, most_bytes).collect().await.map_err(Error::malformed)?.to_bytes()))
    };
    tokio::join!(answer, connection).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_shows_neither_its_login_nor_its_query() {
        let url = Url::parse("HTTPS://me:p%40ss@[::1]/a?key=hunter2").unwrap();
        assert_eq!(format!("{url} {url:?}"), "[::1]:443 [::1]:443");
        assert_eq!((&url.path[..], url.login.unwrap()), ("/a?key=hunter2", basic_login(b"me:p@ss")));
        assert_eq!(url.host_header, "[::1]");
        for text in ["ftp://a/b", "http://a:99999/", "/path", "http://"] {
            assert!(Url::parse(text).is_err(), "{text}");
        }
    }
}
