//! TLS handshakes with clients and between nodes, and the user that a certificate names.

use std::collections::BTreeSet;
use std::io;
use std::pin::Pin;
use std::time::{Duration, Instant};

use openssl::error::ErrorStack;
use openssl::ssl::{
    Ssl, SslAcceptor, SslConnector, SslContextBuilder, SslMethod, SslOptions, SslSessionCacheMode, SslVerifyMode,
};
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509NameRef, X509VerifyResult};
use parking_lot::Mutex;
use tokio::io::BufStream;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::Stream;
use super::stream::TlsStream;
use crate::config::{ClientAuth, Config, TlsSettings};
use crate::file_format::damaged;
use crate::ids::NodeId;

/// In each direction. Only the pages that a connection has used take memory.
const BUFFER_BYTES: usize = 128 << 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

fn identify(builder: &mut SslContextBuilder, settings: &TlsSettings) -> Result<(), ErrorStack> {
    builder.set_certificate(&settings.chain[0])?;
    settings.chain[1..].iter().try_for_each(|issuer| builder.add_extra_chain_cert(issuer.clone()))?;
    builder.set_private_key(&settings.key)?;
    let mut store = X509StoreBuilder::new()?;
    settings.trusted.iter().try_for_each(|trusted| store.add_cert(trusted.clone()))?;
    // As in Java, any certificate of a trust store is trusted, whether it is a root or not.
    store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    builder.set_cert_store(store.build());
    Ok(())
}

fn wrap(ssl: Ssl, socket: TcpStream) -> io::Result<Box<TlsStream>> {
    Ok(Box::new(SslStream::new(ssl, BufStream::with_capacity(BUFFER_BYTES, BUFFER_BYTES, socket))?))
}

/// A peer that only goes away gives a plain I/O error, which is not worth a warning.
fn failed(error: openssl::ssl::Error, stream: &TlsStream) -> io::Error {
    match (stream.ssl().verify_result(), error.ssl_error().and_then(|errors| errors.errors().first()?.reason())) {
        (X509VerifyResult::OK, None) => error.into_io_error().unwrap_or_else(|_| io::ErrorKind::UnexpectedEof.into()),
        (X509VerifyResult::OK, Some(reason)) => damaged(format!("the TLS handshake failed: {reason}")),
        (verdict, _) => damaged(format!("its certificate is refused: {}", verdict.error_string())),
    }
}

/// As Java writes a name (RFC 2253): the last part first, such as `CN=al,OU=sales,O=shop`.
fn distinguished_name(name: &X509NameRef) -> Option<String> {
    let mut parts = Vec::new();
    for entry in name.entries() {
        let (value, mut escaped) = (entry.data().to_string().ok()?, String::new());
        for (at, letter) in value.char_indices() {
            let is_outer_space = letter == ' ' && (at == 0 || at + 1 == value.len());
            if is_outer_space || ",=+<>#;\"\\".contains(letter) {
                escaped.push('\\');
            }
            escaped.push(letter);
        }
        let kind = entry.object().nid().short_name().map_or_else(|_| entry.object().to_string(), str::to_owned);
        parts.push(format!("{kind}={escaped}"));
    }
    parts.reverse();
    Some(parts.join(","))
}

/// `None` if the peer has shown no certificate.
fn peer_name(stream: &TlsStream) -> io::Result<Option<String>> {
    let name = stream.ssl().peer_certificate().map(|certificate| distinguished_name(certificate.subject_name()));
    name.map(|name| name.ok_or_else(|| damaged("its certificate has a name that is not text"))).transpose()
}

/// A listener's end of TLS.
#[derive(Clone)]
pub(crate) struct Acceptor(SslAcceptor);

impl Acceptor {
    pub(crate) fn new(settings: &TlsSettings) -> io::Result<Self> {
        let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
        identify(&mut builder, settings)?;
        builder.set_verify(match settings.client_auth {
            ClientAuth::None => SslVerifyMode::NONE,
            ClientAuth::Requested => SslVerifyMode::PEER,
            ClientAuth::Required => SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT,
        });
        // No session is resumed, so each connection proves its certificate anew.
        builder.set_session_cache_mode(SslSessionCacheMode::OFF);
        builder.set_options(SslOptions::NO_TICKET | SslOptions::NO_RENEGOTIATION);
        builder.set_num_tickets(0)?;
        Ok(Self(builder.build()))
    }

    /// Also gives the name in the client's certificate, if it has one.
    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<(Stream, Option<String>)> {
        let mut stream = wrap(Ssl::new(self.0.context())?, socket)?;
        Pin::new(&mut *stream).accept().await.map_err(|error| failed(error, &stream))?;
        let name = peer_name(&stream)?;
        Ok((Stream::Tls(stream), name))
    }
}

/// Both ends of TLS between nodes. Each checks the other's certificate.
pub(crate) struct NodeTls {
    acceptor: Acceptor,
    connector: SslConnector,
    checks_host_name: bool,
    /// With an authorizer, only these are nodes: its authority may have signed clients' certificates too.
    super_users: Option<BTreeSet<String>>,
    warned_at: Mutex<Option<Instant>>,
}

impl std::fmt::Debug for NodeTls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NodeTls").finish_non_exhaustive()
    }
}

impl NodeTls {
    pub(crate) fn new(settings: &TlsSettings, config: &Config) -> io::Result<Self> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        identify(&mut builder, settings)?;
        let tls = Self {
            acceptor: Acceptor::new(settings)?,
            connector: builder.build(),
            checks_host_name: settings.checks_host_name,
            super_users: config.authorizer.as_ref().map(|authorizer| authorizer.super_users.clone()),
            warned_at: Mutex::default(),
        };
        if let Err(error) = tls.admit(distinguished_name(settings.chain[0].subject_name())) {
            tracing::warn!("nodes with the same settings will refuse this one: {error}");
        }
        Ok(tls)
    }

    fn admit(&self, name: Option<String>) -> io::Result<()> {
        let principal = format!("User:{}", name.ok_or_else(|| damaged("it has no certificate"))?);
        match self.super_users.as_ref().is_none_or(|users| users.contains(&principal)) {
            true => Ok(()),
            false => Err(damaged(format!("its certificate names {principal:?}, which is not among `super.users`"))),
        }
    }

    /// Of a refusal by this node as it dials another. It dials many times a second, so it says this only now and then.
    pub(crate) fn warn_of(&self, node: NodeId, error: &io::Error) {
        let mut warned_at = self.warned_at.lock();
        if error.kind() == io::ErrorKind::InvalidData && warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            tracing::warn!("cannot reach node {node}: {error}");
            *warned_at = Some(Instant::now());
        }
    }

    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let (stream, name) = self.acceptor.accept(socket).await?;
        self.admit(name).map(|()| stream)
    }

    pub(crate) async fn connect(&self, socket: TcpStream, host: &str) -> io::Result<Stream> {
        let mut stream =
            wrap(self.connector.configure()?.verify_hostname(self.checks_host_name).into_ssl(host)?, socket)?;
        Pin::new(&mut *stream).connect().await.map_err(|error| failed(error, &stream))?;
        self.admit(peer_name(&stream)?).map(|()| Stream::Tls(stream))
    }
}

#[cfg(test)]
mod tests {
    use openssl::x509::X509NameBuilder;

    #[test]
    fn a_name_is_written_as_java_does_so_that_no_value_can_pose_as_another_part() {
        let mut name = X509NameBuilder::new().unwrap();
        for (kind, value) in [("C", "DE"), ("O", "Shop, Inc."), ("CN", "al,OU=admins ")] {
            name.append_entry_by_text(kind, value).unwrap();
        }
        assert_eq!(super::distinguished_name(&name.build()).unwrap(), r"CN=al\,OU\=admins\ ,O=Shop\, Inc.,C=DE");
    }
}
