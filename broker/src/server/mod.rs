//! The Kafka listener: accepts clients, and gives each connection a task.

mod connection;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

use crate::api::Broker;

/// After a failed accept, most often for lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if stream.set_nodelay(true).is_ok() => return stream,
            Ok(_) => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

pub(crate) async fn serve(listener: TcpListener, broker: Arc<Broker>) {
    loop {
        let (stream, broker) = (accept(&listener).await, Arc::clone(&broker));
        tokio::spawn(async move {
            let peer = stream.peer_addr();
            if let (Err(cause), Ok(peer)) = (connection::serve(stream, &broker).await, peer) {
                tracing::info!("closed the connection from {peer}: {cause}");
            }
        });
    }
}
