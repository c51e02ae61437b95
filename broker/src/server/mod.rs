//! The listeners for clients: accept them, shake hands where there is TLS, and give each connection a task.

mod connection;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use chronik_wire::Malformed;
use connection::LOGIN_TIMEOUT;
use futures_util::future::try_join_all;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::accept::accept;
use crate::api::{Broker, Session};
use crate::config::{Listener, MAX_CONNECTIONS, parse_rate};
use crate::security::{Acceptor, Stream};

/// What all listeners share.
struct Server {
    broker: Arc<Broker>,
    /// For large requests while they arrive.
    room: Semaphore,
    open: AtomicUsize,
    file_allowance: usize,
}

impl Server {
    fn max_connections(&self) -> usize {
        let (config, image) = (&self.broker.config, self.broker.replicas.image());
        let dynamic =
            image.dynamic_setting(config.node_id, MAX_CONNECTIONS).and_then(parse_rate).map(|most| most as usize);
        dynamic.or(config.max_connections).filter(|most| *most > 0).unwrap_or(self.file_allowance)
    }

    async fn converse(
        &self,
        socket: TcpStream,
        peer: IpAddr,
        listener: Arc<Listener>,
        tls: Option<Acceptor>,
    ) -> Result<(), Malformed> {
        let (stream, certified) = match tls {
            None => (Stream::Plain(socket), None),
            Some(tls) => match timeout(LOGIN_TIMEOUT, tls.accept(socket)).await {
                Ok(Ok(accepted)) => accepted,
                Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => return Err(Malformed::because(error)),
                Ok(Err(_)) | Err(_) => return Ok(()),
            },
        };
        connection::serve(stream, Session::new(listener, peer, certified.as_deref()), &self.broker, &self.room).await
    }

    async fn listen(self: &Arc<Self>, socket: TcpListener, listener: Arc<Listener>) -> io::Result<()> {
        let (tls, mut was_full) = (listener.tls.as_ref().map(Acceptor::new).transpose()?, false);
        loop {
            let (socket, most) = (accept(&socket).await, self.max_connections());
            let is_full = self.open.load(Relaxed) >= most;
            if !std::mem::replace(&mut was_full, is_full) && is_full {
                tracing::warn!("closing new connections, as {most} are open; raise `max.connections` or `ulimit -n`");
            }
            let (false, Ok(peer)) = (is_full, socket.peer_addr()) else { continue };
            self.open.fetch_add(1, Relaxed);
            let (server, listener, tls) = (Arc::clone(self), Arc::clone(&listener), tls.clone());
            tokio::spawn(async move {
                if let Err(cause) = server.converse(socket, peer.ip(), listener, tls).await {
                    tracing::info!("closed the connection from {peer}: {cause}");
                }
                server.open.fetch_sub(1, Relaxed);
            });
        }
    }
}

/// `sockets` are in the order of the settings' listeners. `file_allowance` bounds the connections, unless a setting
/// does.
pub(crate) async fn serve(sockets: Vec<TcpListener>, broker: Arc<Broker>, file_allowance: usize) -> io::Result<()> {
    let (listeners, room) = (broker.config.listeners.clients.clone(), Semaphore::new(broker.config.queued_max_bytes));
    let server = Arc::new(Server { broker, room, open: AtomicUsize::new(0), file_allowance });
    try_join_all(sockets.into_iter().zip(listeners).map(|(socket, listener)| server.listen(socket, listener)))
        .await
        .map(drop)
}
