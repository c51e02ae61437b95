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

/// Gives the version, which is the expected one or an earlier one. A later format gives `Unsupported`, so that it
/// is never mistaken for damage and repaired.
pub(crate) fn check_signature(found: &[u8], expected: &Signature) -> io::Result<u8> {
    match found.first_chunk::<8>() {
        Some(found) if found[1..] == expected[1..] && (1..=expected[0]).contains(&found[0]) => Ok(found[0]),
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

/// Turns the content of one version of a file into today's type.
pub(crate) type Reader<T> = fn(&[u8]) -> io::Result<T>;

/// The reader of each version that has today's layout.
pub(crate) fn decode<T: DeserializeOwned>(content: &[u8]) -> io::Result<T> {
    postcard::from_bytes(content).map_err(damaged)
}

/// `readers` has one for each version, from 1 to that of `signature`.
pub(crate) fn unseal<T>(signature: &Signature, readers: &[Reader<T>], bytes: &[u8]) -> io::Result<T> {
    assert_eq!(readers.len(), usize::from(signature[0]), "each version of a format has a reader");
    let read = readers[usize::from(check_signature(bytes, signature)?) - 1];
    match bytes.split_last_chunk() {
        Some((body, crc)) if body.len() >= signature.len() && crc32c(body).to_be_bytes() == *crc => {
            read(&body[signature.len()..])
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
        let read = |bytes: &[u8]| unseal::<(u32, String)>(b"\x01example", &[decode], bytes);
        assert_eq!(read(&bytes).unwrap(), (7, "text".into()));
        bytes[9] ^= 1;
        assert_eq!(read(&bytes).unwrap_err().kind(), io::ErrorKind::InvalidData);
        bytes[0] = 2;
        assert_eq!(read(&bytes).unwrap_err().kind(), io::ErrorKind::Unsupported);
    }

    #[test]
    fn each_version_goes_to_its_own_reader() {
        let readers: [Reader<(u32, bool)>; 2] = [|content| Ok((decode(content)?, false)), decode];
        let read = |bytes: Vec<u8>| unseal(b"\x02example", &readers, &bytes).unwrap();
        assert_eq!(read(seal(b"\x01example", &7u32).unwrap()), (7, false));
        assert_eq!(read(seal(b"\x02example", &(7u32, true)).unwrap()), (7, true));
    }
}
