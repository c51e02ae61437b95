//! A connection for requests that cost a broker next to nothing: ApiVersions, or ListOffsets for a few logs' ends.
//! Several may be in flight, so that a late answer does not put off the next request.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use chronik_wire::client::{decode_response, encode_request};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ListOffsetsRequest};

use crate::requests::{LOG_ENDS_VERSIONS, log_ends_in, log_ends_request};
use crate::{Connection, Error, LogEnds};

const PREFIX_BYTES: usize = 4;
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub struct Pinger<'a> {
    connection: Connection,
    plain: Vec<u8>,
    wanted: &'a [(&'a str, i32)],
    /// The request for their ends and its version, if the broker serves it.
    reading: Option<(Vec<u8>, i16)>,
    /// For each ping in flight, its version if it is a reading.
    in_flight: VecDeque<Option<i16>>,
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

impl<'a> Pinger<'a> {
    /// `wanted` is as for [`Client::log_ends`](crate::Client::log_ends).
    pub fn new(connection: Connection, wanted: &'a [(&'a str, i32)]) -> Result<Self, Error> {
        let client_id = &connection.client_id;
        let plain = encode_request(&ApiVersionsRequest::default(), 0, 0, client_id).map_err(Error::malformed)?;
        let encoded =
            |version| encode_request(&log_ends_request(wanted), version, 0, client_id).map(|out| (out, version));
        let reading = connection.version_among(ApiKey::ListOffsets, LOG_ENDS_VERSIONS).map(encoded);
        let reading = reading.transpose().map_err(Error::malformed)?;
        Ok(Self { connection, plain, wanted, reading, in_flight: VecDeque::new(), received: Vec::new() })
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// For logging in again, once no ping is in flight.
    pub fn connection(&mut self) -> &mut Connection {
        &mut self.connection
    }

    pub async fn send(&mut self, reads_ends: bool) -> Result<(), Error> {
        let reading = self.reading.as_ref().filter(|_| reads_ends);
        self.in_flight.push_back(reading.map(|(_, version)| *version));
        Ok(self.connection.transport().write_all(reading.map_or(&self.plain, |(request, _)| request)).await?)
    }

    /// Waits for the answer to the oldest ping, and gives the logs' ends if it read them. The wait may be cancelled.
    pub async fn answer(&mut self) -> Result<Option<LogEnds>, Error> {
        let transport = self.connection.transport();
        transport.read_at_least(&mut self.received, PREFIX_BYTES).await?;
        let length = (&self.received[..]).get_u32() as usize;
        if length > MAX_ANSWER_BYTES {
            return Err(Error::malformed("the answer to a ping is not Kafka's"));
        }
        transport.read_at_least(&mut self.received, PREFIX_BYTES + length).await?;
        let body: Bytes = self.received.drain(..PREFIX_BYTES + length).skip(PREFIX_BYTES).collect();
        let Some(version) = self.in_flight.pop_front().flatten() else { return Ok(None) };
        let response = decode_response::<ListOffsetsRequest>(body, version, 0).map_err(Error::malformed)?;
        Ok(Some(log_ends_in(&response, self.wanted)))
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
