//! Opens connections: TCP, then TLS, ApiVersions and the login.

use std::sync::Arc;

use kafka_protocol::protocol::StrBytes;

use crate::oauth::Tokens;
use crate::sasl::{Credentials, Login};
use crate::tls::Tls;
use crate::{Connection, Error, Transport};

/// What a listener asks of a client. The default is plaintext without a login.
#[derive(Debug, Clone, Default)]
pub struct Security {
    pub tls: Option<Tls>,
    pub login: Option<Login>,
}

impl Security {
    pub fn is_plaintext(&self) -> bool {
        self.tls.is_none() && self.login.is_none()
    }
}

/// Its clones share one token. The default one is for a plaintext listener.
#[derive(Clone)]
pub struct Connector {
    pub(crate) client_id: StrBytes,
    pub(crate) tls: Option<Tls>,
    pub(crate) credentials: Option<Arc<Credentials>>,
}

impl Default for Connector {
    fn default() -> Self {
        Self { client_id: "chronik-bench".into(), tls: None, credentials: None }
    }
}

impl Connector {
    /// If the login needs a token, this gets the first, and the present runtime renews it from then on.
    pub async fn start(security: &Security) -> Result<Self, Error> {
        let credentials = match &security.login {
            Some(login) => Some(Arc::new(Credentials::prepare(login).await?)),
            None => None,
        };
        Ok(Self { tls: security.tls.clone(), credentials, ..Self::default() })
    }

    pub fn with_client_id(self, client_id: &str) -> Self {
        Self { client_id: client_id.to_owned().into(), ..self }
    }

    /// For another client library that logs in as this one does.
    pub fn tokens(&self) -> Option<&Tokens> {
        if let Credentials::Token(tokens) = self.credentials.as_deref()? { Some(tokens) } else { None }
    }

    /// `address` is `host:port`.
    pub async fn connect(&self, address: &str) -> Result<Connection, Error> {
        let transport = Transport::open(address, self.tls.as_ref()).await?;
        let mut connection = Connection::greet(transport, self.client_id.clone(), self.credentials.clone()).await?;
        connection.log_in().await?;
        Ok(connection)
    }
}
