//! Java properties files, however an editor saved them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use java_properties::{PropertiesIter, PropertiesWriter};

use super::ConfigError;

const MAX_FILE_BYTES: u64 = 256 << 20;

/// Reads a file's settings, in order.
pub fn read_properties(path: &Path) -> Result<Vec<(String, String)>, ConfigError> {
    let failed = |cause: &dyn std::fmt::Display| ConfigError {
        cause: format!("cannot read {}: {cause}", path.display()),
        remedy: "Give a text file with one `name=value` on each line.".to_owned(),
    };
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(|e| failed(&e))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(failed(&"it is over the limit of 256 MiB for an input file"));
    }
    parse_properties(&bytes).map_err(|cause| failed(&cause))
}

/// The text of a file that `read_properties` reads back as `pairs`.
pub fn properties_text(pairs: &[(String, String)]) -> Vec<u8> {
    let mut text = Vec::new();
    let mut writer = PropertiesWriter::new_with_encoding(&mut text, UTF_8);
    let written = pairs.iter().try_for_each(|(name, value)| writer.write(name, value));
    written.and_then(|()| writer.finish()).expect("memory takes any write");
    drop(writer);
    text
}

/// The settings in a file's bytes, in order.
pub fn parse_properties(bytes: &[u8]) -> Result<Vec<(String, String)>, String> {
    let unmarked = if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (encoding, mark_bytes) = Encoding::for_bom(bytes).unwrap_or((unmarked, 0));
    let (text, _) = encoding.decode_without_bom_handling(&bytes[mark_bytes..]);
    if text.contains('\0') {
        return Err("it is not text, or is UTF-16 without a byte-order mark".to_owned());
    }
    let mut pairs = Vec::new();
    PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8)
        .read_into(|name, value| pairs.push((name, unquoted(value.trim()).to_owned())))
        .map_err(|error| error.to_string())?;
    Ok(pairs)
}

/// No setting has quotes in its value, and people who know shell files add them.
fn unquoted(value: &str) -> &str {
    ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_is_written_reads_back() {
        let pairs = [("log.dirs".to_owned(), "/a b\\c\nnode.id=9 #\u{1f600}".to_owned())];
        assert_eq!(super::parse_properties(&super::properties_text(&pairs)).unwrap(), pairs);
    }

    #[test]
    fn every_ordinary_way_to_save_a_file_reads_the_same() {
        let text = "# a comment\r\nnode.id = \"7\" \r\n\r\nlog.dirs: /data/\\\r\n    caf\u{e9}\r\n";
        let utf16 = "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        let latin1 = text.chars().map(|letter| letter as u8).collect();
        for bytes in [text.into(), format!("\u{feff}{text}").into_bytes(), utf16, latin1] {
            let expected = [("node.id".into(), "7".into()), ("log.dirs".into(), "/data/caf\u{e9}".into())];
            assert_eq!(super::parse_properties(&bytes).unwrap(), expected);
        }
    }
}
