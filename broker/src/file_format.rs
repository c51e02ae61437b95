//! The envelope of the broker's own files: a format version, the kind of file, and a checksum.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use chronik_wire::crc32c;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The first bytes of a file: its format version, then seven letters for its kind.
pub(crate) type Signature = [u8; 8];

pub(crate) fn damaged(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// Adds the file's name to an error.
pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Takes the expected format and every earlier one, so raise a version only if its reader takes those too.
/// A later format gives `Unsupported`, so that it is never mistaken for damage and repaired.
pub(crate) fn check_signature(found: &[u8], expected: &Signature) -> io::Result<()> {
    match found.first_chunk::<8>() {
        Some(found) if found[1..] == expected[1..] && (1..=expected[0]).contains(&found[0]) => Ok(()),
        Some(found) if found[1..] == expected[1..] && found[0] > expected[0] => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            format!("format version {} is newer than this build reads; use a newer chronik-bench", found[0]),
        )),
        _ => Err(damaged("the file does not start with its signature")),
    }
}

pub(crate) fn seal(signature: &Signature, value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(value, signature.to_vec()).map_err(io::Error::other)?;
    bytes.extend_from_slice(&crc32c(&bytes).to_be_bytes());
    Ok(bytes)
}

pub(crate) fn unseal<T: DeserializeOwned>(signature: &Signature, bytes: &[u8]) -> io::Result<T> {
    check_signature(bytes, signature)?;
    match bytes.split_last_chunk() {
        Some((body, crc)) if body.len() >= signature.len() && crc32c(body).to_be_bytes() == *crc => {
            postcard::from_bytes(&body[signature.len()..]).map_err(damaged)
        }
        _ => Err(damaged("the checksum does not match")),
    }
}

/// After a crash the file is the old one or the new one; after this returns, the new one.
pub(crate) fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let partial = path.with_added_extension("partial");
    let write = || {
        let mut file = File::create(&partial)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&partial, path)?;
        sync_parent(path)
    };
    write().map_err(at(path))
}

pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_and_a_newer_format_are_told_apart() {
        let mut bytes = seal(b"\x01example", &(7u32, "text")).unwrap();
        assert_eq!(unseal::<(u32, String)>(b"\x01example", &bytes).unwrap(), (7, "text".into()));
        bytes[9] ^= 1;
        assert_eq!(unseal::<(u32, String)>(b"\x01example", &bytes).unwrap_err().kind(), io::ErrorKind::InvalidData);
        bytes[0] = 2;
        assert_eq!(unseal::<(u32, String)>(b"\x01example", &bytes).unwrap_err().kind(), io::ErrorKind::Unsupported);
    }
}
