//! A client's side of Produce and Fetch, for one topic, at the versions without tagged fields.
//!
//! Written by hand, so that batches are sent and read where they lie, with no allocation.

pub mod fetch;
pub mod produce;

use bytes::{Buf, BufMut};

use crate::Malformed;
use crate::frame::Header;

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

fn put_header(out: &mut Vec<u8>, header: Header, client_id: &str) {
    out.put_i16(header.api as i16);
    out.put_i16(header.version);
    out.put_i32(header.correlation_id);
    put_text(out, client_id);
}

/// A negative length is a null, which is taken as empty.
fn take<'a>(body: &mut &'a [u8], length: i64) -> Result<&'a [u8], Malformed> {
    body.split_off(..length.max(0) as usize).ok_or_else(|| Malformed::because("the message ends too early"))
}

fn skip_text(body: &mut &[u8]) -> Result<(), Malformed> {
    let length = body.try_get_i16()?;
    take(body, length.into()).map(drop)
}

/// Calls `read` for each partition of each topic.
fn each_partition<'a>(
    body: &mut &'a [u8],
    mut read: impl FnMut(&mut &'a [u8]) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    for _ in 0..body.try_get_i32()? {
        skip_text(body)?;
        (0..body.try_get_i32()?).try_for_each(|_| read(body))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
