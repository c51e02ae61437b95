//! Length-prefixed frames, and the headers of the requests and responses inside them.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{Malformed, varint};

const PREFIX_BYTES: usize = 4;
const READ_BYTES: usize = 64 << 10;
/// A buffer grows by at most this much, or its own size, beyond the bytes that have arrived.
const TRUSTED_BYTES: usize = 4 << 20;

/// Cuts the frames out of a stream of bytes.
#[derive(Debug)]
pub struct Frames {
    buffer: BytesMut,
    max_bytes: usize,
}

impl Frames {
    /// Frames longer than `max_bytes` are refused.
    pub fn new(max_bytes: usize) -> Self {
        Self { buffer: BytesMut::new(), max_bytes }
    }

    /// The length of the frame that is arriving.
    pub fn stated_bytes(&self) -> Option<usize> {
        self.buffer.first_chunk().map(|prefix| u32::from_be_bytes(*prefix) as usize)
    }

    /// The next frame, if all of it has arrived.
    pub fn take(&mut self) -> Result<Option<BytesMut>, Malformed> {
        let Some(length) = self.stated_bytes() else { return Ok(None) };
        if length > self.max_bytes {
            return Err(Malformed(format!("a frame of {length} bytes is over the limit of {}", self.max_bytes)));
        }
        if self.buffer.len() < PREFIX_BYTES + length {
            return Ok(None);
        }
        self.buffer.advance(PREFIX_BYTES);
        Ok(Some(self.buffer.split_to(length)))
    }

    /// Reads once from `source`; false at its end. Safe to cancel.
    pub async fn fill(&mut self, source: &mut (impl AsyncRead + Unpin)) -> io::Result<bool> {
        let held = self.buffer.len();
        let missing = self.stated_bytes().map_or(0, |length| (PREFIX_BYTES + length).saturating_sub(held));
        self.buffer.reserve(missing.min(TRUSTED_BYTES.max(held)).max(READ_BYTES));
        // What is read of the next frame may have to be moved, to make room for the rest of that.
        Ok(source.read_buf(&mut (&mut self.buffer).limit(missing + READ_BYTES)).await? > 0)
    }

    /// Lets go of a large buffer that the last frame was cut from.
    pub fn shrink(&mut self) {
        self.buffer = BytesMut::from(&self.buffer[..]);
    }

    /// Waits for the next frame. Safe to cancel.
    pub async fn next(&mut self, source: &mut (impl AsyncRead + Unpin)) -> io::Result<BytesMut> {
        loop {
            if let Some(frame) = self.take().map_err(|e| io::Error::new(io::ErrorKind::InvalidData, e))? {
                return Ok(frame);
            }
            if !self.fill(source).await? {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"));
            }
        }
    }
}

/// Appends a frame whose content `write` supplies.
pub fn write<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    out.put_u32(0);
    let result = write(out);
    let length = (out.len() - start - PREFIX_BYTES) as u32;
    out[start..start + PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    result
}

/// What starts every request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
}

impl Header {
    /// Takes the header off the front of a frame.
    pub fn read(frame: &mut BytesMut) -> Result<Self, Malformed> {
        let key = frame.try_get_i16()?;
        let api = ApiKey::try_from(key).map_err(|_| Malformed(format!("API key {key} is unknown")))?;
        let header = Self { api, version: frame.try_get_i16()?, correlation_id: frame.try_get_i32()? };
        let client_id_bytes = frame.try_get_i16()?.max(0);
        split(frame, client_id_bytes as usize)?;
        if api.request_header_version(header.version) >= 2 {
            skip_tagged_fields(frame)?;
        }
        Ok(header)
    }

    /// What the client calls itself, from a frame whose header has not been taken off.
    pub fn client_id(frame: &[u8]) -> String {
        String::from_utf8_lossy(Self::client_id_bytes(frame)).into_owned()
    }

    /// Likewise, without a copy.
    pub fn client_id_bytes(frame: &[u8]) -> &[u8] {
        let mut rest = frame.get(8..).unwrap_or_default();
        let length = rest.try_get_i16().ok().and_then(|length| usize::try_from(length).ok());
        length.and_then(|length| rest.get(..length)).unwrap_or_default()
    }

    /// Appends the frame that answers this request.
    pub fn respond<M: Encodable + HeaderVersion>(&self, out: &mut Vec<u8>, response: &M) -> Result<(), Malformed> {
        out.reserve(16 + response.compute_size(self.version).map_err(Malformed::because)?);
        write(out, |out| {
            out.put_i32(self.correlation_id);
            if M::header_version(self.version) >= 1 {
                out.put_u8(0);
            }
            response.encode(out, self.version).map_err(Malformed::because)
        })
    }
}

pub(crate) fn split(frame: &mut BytesMut, length: usize) -> Result<BytesMut, Malformed> {
    if length > frame.len() {
        return Err(Malformed(format!("a field claims {length} bytes, and {} are left", frame.len())));
    }
    Ok(frame.split_to(length))
}

pub(crate) fn read_varint(frame: &mut BytesMut) -> Result<usize, Malformed> {
    let mut rest = &frame[..];
    let value = varint::read_unsigned(&mut rest).ok_or_else(|| Malformed::because("a number is cut short"))?;
    let used = frame.len() - rest.len();
    frame.advance(used);
    Ok(value as usize)
}

pub(crate) fn skip_tagged_fields(frame: &mut BytesMut) -> Result<(), Malformed> {
    for _ in 0..read_varint(frame)? {
        read_varint(frame)?;
        let length = read_varint(frame)?;
        split(frame, length)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn an_oversized_frame_is_refused_from_its_prefix() {
        let mut frames = Frames::new(1000);
        frames.buffer.extend_from_slice(b"HTTP");
        assert!(frames.take().unwrap_err().0.contains("over the limit"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn frames_survive_any_chunking(sent: Vec<Vec<u8>>, chunk in 1..50usize) {
            let mut stream = Vec::new();
            for frame in &sent {
                write(&mut stream, |out| out.extend_from_slice(frame));
            }
            let mut frames = Frames::new(1000);
            let mut received = Vec::new();
            for piece in stream.chunks(chunk) {
                frames.buffer.extend_from_slice(piece);
                while let Some(frame) = frames.take().unwrap() {
                    received.push(frame.to_vec());
                }
            }
            prop_assert_eq!(received, sent);
        }
    }
}
