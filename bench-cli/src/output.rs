//! Where results go. A place is checked before the run, and a file is replaced in one step.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Access, OFlags};

use crate::console;
use crate::failure::{Failure, Outcome};

/// How long a named pipe may go without a reader.
const READER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Output {
    Stdout,
    /// A device or a pipe, which takes one write.
    Stream(PathBuf),
    File(PathBuf),
}

fn temporary_beside(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mode = fs::metadata(path).map_or(fs::Permissions::from_mode(0o666), |old| old.permissions());
    // Checked first, as tempfile's own error would name a file that the user never asked for.
    rustix::fs::access(folder, Access::WRITE_OK)?;
    tempfile::Builder::new().prefix(".chronik-bench-").suffix(".tmp").permissions(mode).tempfile_in(folder)
}

/// A reader finds the old content or the new, and never a part.
pub(crate) fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = temporary_beside(path)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

fn is_stdout(file: &fs::Metadata) -> bool {
    let is_null = fs::metadata("/dev/null").is_ok_and(|null| null.ino() == file.ino() && null.dev() == file.dev());
    !is_null && fs::metadata("/dev/stdout").is_ok_and(|out| out.ino() == file.ino() && out.dev() == file.dev())
}

fn open_stream(path: &Path) -> io::Result<File> {
    let began = Instant::now();
    loop {
        match File::options().append(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path) {
            Ok(file) => return rustix::fs::fcntl_setfl(&file, OFlags::APPEND).map(|()| file).map_err(Into::into),
            Err(error) if error.raw_os_error() != Some(rustix::io::Errno::NXIO.raw_os_error()) => return Err(error),
            Err(_) if began.elapsed() >= READER_TIMEOUT => return Err(io::Error::other("nothing reads from it")),
            Err(_) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

impl Output {
    /// Changes nothing at `path`.
    pub(crate) fn check(flag: &str, path: &Path) -> Outcome<Self> {
        Self::resolve(path).map_err(|error| {
            let remedy = "Give a file in a folder that exists and that you can write to, or `-` for stdout.";
            Failure::bad_input(format!("cannot write {flag} {}: {error}", path.display()), remedy)
        })
    }

    /// Checks the places that were given, each under its flag, and that no two are one.
    pub(crate) fn check_all<const N: usize>(given: [(&str, Option<&Path>); N]) -> Outcome<[Option<Self>; N]> {
        let mut places = [const { None }; N];
        for (index, (flag, path)) in given.iter().enumerate() {
            let Some(place) = path.map(|path| Self::check(flag, path)).transpose()? else { continue };
            if *flag != "--json-output"
                && path.is_some_and(|path| path.extension().is_some_and(|ending| ending == "json"))
            {
                return Err(Failure::bad_input(
                    format!("{flag} {place} would replace a result, or be taken for one"),
                    "Give it another ending.",
                ));
            }
            let twin =
                places.iter().position(|other| other.as_ref() == Some(&place) && !matches!(place, Self::Stream(_)));
            if let Some(twin) = twin {
                return Err(Failure::bad_input(
                    format!("{} and {flag} both name {place}", given[twin].0),
                    "Give each its own place.",
                ));
            }
            places[index] = Some(place);
        }
        Ok(places)
    }

    fn resolve(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Stdout);
        }
        let file = match fs::metadata(path) {
            Ok(found) if found.is_dir() => return Err(io::Error::other("it is a folder")),
            Ok(found) if is_stdout(&found) => return Ok(Self::Stdout),
            Ok(found) => {
                rustix::fs::access(path, Access::WRITE_OK)?;
                let is_descriptor =
                    ["/dev/fd", "/dev/stderr", "/proc/self/fd"].iter().any(|place| path.starts_with(place));
                if !found.is_file() || is_descriptor {
                    return Ok(Self::Stream(path.to_owned()));
                }
                // A link stays a link.
                fs::canonicalize(path)?
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                return Err(io::Error::other("it names a folder"));
            }
            Err(_) => {
                std::path::absolute(fs::read_link(path).map_or(path.to_owned(), |target| path.with_file_name(target)))?
            }
        };
        temporary_beside(&file)?;
        Ok(Self::File(file))
    }

    pub(crate) fn write(&self, text: &str) -> io::Result<()> {
        match self {
            Self::Stdout => console::print(text),
            Self::Stream(path) => open_stream(path)?.write_all(text.as_bytes()),
            Self::File(path) => replace_file(path, text.as_bytes()),
        }
    }

    /// For a command's main output. A reader that has stopped reading is no failure.
    pub(crate) fn deliver(&self, text: &str) -> Outcome {
        self.write(text).or_else(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Ok(()),
            _ => Err(Failure::could_not_run(format!("cannot write {self}: {error}"), "Give a place with room.")),
        })
    }

    /// For what can be made again from the JSON. False if it was not written.
    pub(crate) fn write_or_warn(&self, text: &str) -> bool {
        let warn = |error: &io::Error| {
            console::say(format_args!("warning: cannot write {self}: {error}\n  The JSON holds all of its figures."))
        };
        self.write(text).inspect_err(warn).is_ok()
    }
}

impl std::fmt::Display for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Stdout => f.write_str("stdout"),
            Self::Stream(path) | Self::File(path) => path.display().fmt(f),
        }
    }
}
