//! How a command ends: its exit code, and what it tells the user when it fails.

use std::fmt;

use chronik_broker::config::ConfigError;
use chronik_results::ReadError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    Finding = 1,
    BadInput = 2,
    CouldNotRun = 3,
    Interrupted = 130,
}

#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub(crate) exit: Exit,
    pub(crate) cause: String,
    pub(crate) remedy: String,
    /// The command's own output has told it, so only the exit code is left to give.
    pub(crate) is_reported: bool,
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    fn new(exit: Exit, cause: impl fmt::Display, remedy: impl fmt::Display) -> Self {
        Self { exit, cause: cause.to_string(), remedy: remedy.to_string(), is_reported: false }
    }

    pub(crate) fn finding(cause: impl fmt::Display, remedy: impl fmt::Display) -> Self {
        Self::new(Exit::Finding, cause, remedy)
    }

    /// A finding that the command's own output has told.
    pub(crate) fn already_reported() -> Self {
        Self { is_reported: true, ..Self::finding("", "") }
    }

    pub(crate) fn tell(&self) {
        if !self.is_reported {
            crate::console::say(self);
        }
    }

    pub(crate) fn bad_input(cause: impl fmt::Display, remedy: impl fmt::Display) -> Self {
        Self::new(Exit::BadInput, cause, remedy)
    }

    pub(crate) fn could_not_run(cause: impl fmt::Display, remedy: impl fmt::Display) -> Self {
        Self::new(Exit::CouldNotRun, cause, remedy)
    }

    /// Adds a line below the remedy.
    pub(crate) fn with_note(self, note: &str) -> Self {
        Self { remedy: format!("{}\n{note}", self.remedy).trim_start().to_owned(), ..self }
    }

    pub(crate) fn interrupted(cause: impl fmt::Display) -> Self {
        Self::new(Exit::Interrupted, cause, "")
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", if self.exit == Exit::Interrupted { "interrupted" } else { "error" }, self.cause)?;
        self.remedy.lines().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        Self::bad_input(&error, error.remedy)
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::bad_input(error.cause, error.remedy)
    }
}
