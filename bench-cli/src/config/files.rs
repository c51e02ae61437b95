//! Finding and reading the files that flags and other files name.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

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
pub(super) fn locate(named: &str, by: Option<&Path>) -> PathBuf {
    let (named, folder) = (Path::new(named), by.and_then(Path::parent).unwrap_or(Path::new("")));
    let places = [
        named.to_owned(),
        folder.join(named),
        folder.join("..").join(named),
        folder.join(named.file_name().unwrap_or_default()),
    ];
    places.into_iter().find(|place| place.is_file()).unwrap_or(named.to_owned())
}
