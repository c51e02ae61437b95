//! A connection that carries nothing but ApiVersions, the cheapest request that a broker's request handlers serve.
//! Several may be in flight, so that a late answer does not put off the next request.

use bytes::{Buf, Bytes};
use chronik_wire::client::encode_request;
use kafka_protocol::messages::ApiVersionsRequest;

use crate::{Connection, Error};

const PREFIX_BYTES: usize = 4;
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub struct Pinger {
    connection: Connection,
    request: Bytes,
    received: Vec<u8>,
}

/// What this machine's kernel knows of a connection.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TcpState {
    /// Segments that the other machine has not acknowledged.
    pub unacknowledged: u32,
    /// So far: segments that were lost and sent again, and those that came ahead of a missing one.
    pub resent: u32,
}

impl Pinger {
    pub fn new(connection: Connection) -> Result<Self, Error> {
        let request = encode_request(&ApiVersionsRequest::default(), 0, 0, &connection.client_id);
        Ok(Self { request: request.map_err(Error::malformed)?.into(), connection, received: Vec::new() })
    }

    /// For logging in again, once no ping is in flight.
    pub fn connection(&mut self) -> &mut Connection {
        &mut self.connection
    }

    pub async fn send(&mut self) -> Result<(), Error> {
        Ok(self.connection.transport().write_all(&self.request).await?)
    }

    /// Waits for the answer to the oldest ping. The wait may be cancelled.
    pub async fn answer(&mut self) -> Result<(), Error> {
        let transport = self.connection.transport();
        transport.read_at_least(&mut self.received, PREFIX_BYTES).await?;
        let length = (&self.received[..]).get_u32() as usize;
        if length > MAX_ANSWER_BYTES {
            return Err(Error::malformed("the answer to a ping is not Kafka's"));
        }
        transport.read_at_least(&mut self.received, PREFIX_BYTES + length).await?;
        self.received.drain(..PREFIX_BYTES + length);
        Ok(())
    }

    /// `None` where the system does not tell.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "neither std nor rustix reads TCP_INFO")]
    pub fn tcp_state(&mut self) -> Option<TcpState> {
        use std::os::fd::{AsFd, AsRawFd};

        let socket = self.connection.transport().as_fd().as_raw_fd();
        let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: the struct is all integers, the socket is open, and the kernel writes at most `size` bytes. The
        // fields that an older kernel lacks stay 0.
        let (status, info) = unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            (libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &raw mut size), info)
        };
        // The other side reports a segment that it got twice, which then was never lost.
        let lost = info.tcpi_total_retrans.saturating_sub(info.tcpi_dsack_dups);
        let resent = lost.saturating_add(info.tcpi_rcv_ooopack);
        (status == 0).then_some(TcpState { unacknowledged: info.tcpi_unacked, resent })
    }

    /// `None` where the system does not tell.
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    pub fn tcp_state(&mut self) -> Option<TcpState> {
        None
    }
}
