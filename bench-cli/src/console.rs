//! Writing to the user. A closed pipe never ends a run.

use std::fmt::Display;
use std::io::{self, Write};

/// A line of progress or advice, on stderr.
pub(crate) fn say(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// A result, on stdout.
pub(crate) fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
}

/// Whether stdout and stderr lead to the same terminal, pipe or file.
pub(crate) fn is_one_stream() -> bool {
    let both = rustix::fs::fstat(io::stdout()).ok().zip(rustix::fs::fstat(io::stderr()).ok());
    both.is_some_and(|(out, err)| (out.st_dev, out.st_ino) == (err.st_dev, err.st_ino))
}
