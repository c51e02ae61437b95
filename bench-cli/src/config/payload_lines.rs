//! A file with one payload on each line.

use std::path::Path;

use super::files::read_bytes;
use super::yaml::decode;
use crate::failure::{Failure, Outcome};
use crate::load::STAMP_BYTES;

const MOST_LINES: u64 = 10_000_000;

#[derive(Clone, Copy)]
pub(crate) struct LineSizes {
    pub(super) mean_bytes: u64,
    /// Once the short ones have been made long enough for a stamp.
    pub(super) stamped_mean_bytes: u64,
    pub(super) longest_bytes: u64,
}

/// Gives the lines in UTF-8, with a line feed between each two. Blank ones, and the space around the others, are left out.
pub(super) fn read(path: &Path) -> Outcome<(Vec<u8>, LineSizes)> {
    let refusal =
        |why: &str, remedy: &str| Failure::bad_input(format!("--payload-lines {} {why}", path.display()), remedy);
    let text = decode(&read_bytes("--payload-lines", path)?);
    if text.contains('\0') {
        let remedy = "Save it as UTF-8, and unpack it if it is compressed. --payload-file sends any bytes.";
        return Err(refusal("is not text, or is UTF-16 without a byte-order mark", remedy));
    }
    let lines = || text.lines().map(str::trim).filter(|line| !line.is_empty());
    let sizes = || lines().map(|line| line.len() as u64);
    let count = match sizes().count() as u64 {
        0 => return Err(refusal("has no line", "Give one payload on each line.")),
        count @ ..=MOST_LINES => count,
        _ => return Err(refusal("is over the limit of 10,000,000 lines", "Give a sample of them.")),
    };
    let mean = |least: u64| (sizes().map(|bytes| bytes.max(least)).sum::<u64>() + count / 2) / count;
    let longest_bytes = sizes().max().unwrap_or(0);
    let sizes = LineSizes { mean_bytes: mean(0), stamped_mean_bytes: mean(STAMP_BYTES as u64), longest_bytes };
    Ok((Vec::from_iter(lines()).join("\n").into_bytes(), sizes))
}
