//! The Kafka listener: accepts clients, and gives each connection a task.

mod connection;

use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::accept::accept;
use crate::api::Broker;

/// `file_allowance` bounds the connections, unless a setting does.
pub(crate) async fn serve(listener: TcpListener, broker: Arc<Broker>, file_allowance: usize) {
    let most = broker.config.max_connections.unwrap_or(file_allowance);
    let (places, room) = (Arc::new(Semaphore::new(most)), Arc::new(Semaphore::new(broker.config.queued_max_bytes)));
    let mut was_full = false;
    loop {
        let (stream, broker, room) = (accept(&listener).await, Arc::clone(&broker), Arc::clone(&room));
        let place = Arc::clone(&places).try_acquire_owned();
        if !std::mem::replace(&mut was_full, place.is_err()) && was_full {
            tracing::warn!("closing new connections, as {most} are open; raise `max.connections` or `ulimit -n`");
        }
        let (Ok(place), Ok(peer)) = (place, stream.peer_addr()) else { continue };
        tokio::spawn(async move {
            if let Err(cause) = connection::serve(stream, peer.ip(), &broker, &room).await {
                tracing::info!("closed the connection from {peer}: {cause}");
            }
            drop(place);
        });
    }
}
