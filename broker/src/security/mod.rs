//! Who is on a connection, and what they may do: TLS, SASL logins, and the authorizer.

mod authorizer;
mod login;
mod scram;
mod stream;
mod tls;

pub(crate) use authorizer::{CLUSTER_NAME, Permissions, Principal, Resource};
pub(crate) use login::Login;
pub(crate) use scram::credential;
pub(crate) use stream::Stream;
pub(crate) use tls::{Acceptor, NodeTls};
