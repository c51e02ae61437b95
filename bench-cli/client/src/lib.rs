//! One Kafka client: every connection that the benchmark opens itself comes from a [`Connector`], with the user's
//! TLS and login. It sets no deadline for a request: the caller does, with [`within`].

mod client;
mod connection;
mod connector;
mod error;
pub mod http;
mod listener;
pub mod oauth;
mod ping;
mod requests;
pub mod sasl;
pub mod tls;
mod transport;

pub use client::Client;
pub use connection::Connection;
pub use connector::{Connector, Security};
pub use error::{Error, Refusal, checked, within};
pub use ping::{Pinger, TcpState};
pub use requests::*;
pub use secrecy::{ExposeSecret, SecretString as Secret};
pub use transport::{Received, Transport};
