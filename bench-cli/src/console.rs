//! Writing to the user. A closed pipe never ends a run.

use std::fmt::Display;
use std::io::{self, Write};

use parking_lot::Mutex;

/// Warnings about the settings, and how many of them have been written.
static WARNINGS: Mutex<(Vec<String>, usize)> = Mutex::new((Vec::new(), 0));

fn write_line(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// A line of progress or advice, on stderr.
pub(crate) fn say(line: impl Display) {
    write_line(line);
    flush_warnings();
}

/// Written once, after the next line, so that the first line of a run's output is its heading.
pub(crate) fn warn(message: &str) {
    let (all, _) = &mut *WARNINGS.lock();
    if !all.iter().any(|said| said == message) {
        all.push(message.to_owned());
    }
}

pub(crate) fn flush_warnings() {
    let (all, written) = &mut *WARNINGS.lock();
    all[std::mem::replace(written, all.len())..]
        .iter()
        .for_each(|message| write_line(format_args!("warning: {message}")));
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
