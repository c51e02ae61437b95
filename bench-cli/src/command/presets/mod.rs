//! Files that say what flags could: client settings, and OpenMessaging's workloads and drivers.

mod client;
mod forks;
mod jaas;
pub(super) mod java;
mod open_messaging;
mod stores;
mod yaml;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

pub(super) use client::{Client, FileKind, is_secret};
pub(super) use open_messaging::read_workload;

use crate::failure::{Failure, Outcome};

const MAX_FILE_BYTES: u64 = 256 << 20;

/// `what` is such as "--workload".
pub(super) fn read_bytes(what: &str, path: &Path) -> Outcome<Vec<u8>> {
    let unreadable = |why: &dyn std::fmt::Display| {
        Failure::bad_input(format!("cannot read {what} {}: {why}", path.display()), "Give the path of a file.")
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(&error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        Err(unreadable(&"it is over the limit of 256 MiB for an input file"))
    } else {
        Ok(bytes)
    }
}

/// A path that a file names: from the working directory, from the file's folder or the one above, or else by its
/// name alone in the file's folder, which is how a Kubernetes Secret holds it.
fn locate(named: &str, by: Option<&Path>) -> PathBuf {
    let (named, folder) = (Path::new(named), by.and_then(Path::parent).unwrap_or(Path::new("")));
    let places = [
        named.to_owned(),
        folder.join(named),
        folder.join("..").join(named),
        folder.join(named.file_name().unwrap_or_default()),
    ];
    places.into_iter().find(|place| place.is_file()).unwrap_or(named.to_owned())
}

/// The known word that `word` may be a slip for.
fn near_word<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = yaml::plain(word);
    let distances = known.into_iter().map(|known| (strsim::damerau_levenshtein(&yaml::plain(known), &word), known));
    distances.min().filter(|(slips, _)| *slips <= (word.len() / 5).clamp(1, 3)).map(|(_, known)| known)
}
