//! A token that a program prints, or that a file holds. No error shows what either gave.

use std::io::Read;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use super::{MOST_TOKEN_BYTES, Token};
use crate::{ExposeSecret, Secret};

/// A program that is given up ends with all that it started.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // It has no id once it has been waited for.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

fn parse(output: &[u8]) -> Result<Token, String> {
    if output.len() > MOST_TOKEN_BYTES {
        return Err("gave more than the limit of 1 MiB".to_owned());
    }
    let text = encoding_rs::UTF_8.decode(output).0;
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let (token, seconds) = (lines.next().unwrap_or_default(), lines.next());
    let lifetime = |line: &str| {
        let lifetime = line.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        lifetime.ok_or("gave a second line that is no number of seconds")
    };
    Ok(Token::new(token, seconds.map(lifetime).transpose()?)?)
}

pub(super) async fn run(program: &str, arguments: &[Secret]) -> Result<Token, String> {
    let mut command = Command::new(program);
    command.args(arguments.iter().map(ExposeSecret::expose_secret)).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut running = Running(command.spawn().map_err(|error| format!("could not be started: {error}"))?);
    let (stdout, mut output) = (running.0.stdout.take().expect("it is piped"), Vec::new());
    let read = stdout.take(MOST_TOKEN_BYTES as u64 + 1).read_to_end(&mut output).await;
    if read.map_err(|error| format!("could not be read: {error}"))? <= MOST_TOKEN_BYTES {
        let status = running.0.wait().await.map_err(|error| format!("could not be waited for: {error}"))?;
        if !status.success() {
            return Err(format!("failed ({status})"));
        }
    }
    parse(&output)
}

pub(super) fn read_file(path: PathBuf) -> Result<Token, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MOST_TOKEN_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("could not be read: {error}"))?;
    parse(&bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_is_read_as_programs_print_it() {
        for output in ["abc.def\n60\n", "abc.def\r\n60\r\n", "\u{feff}\n abc.def \n\n60.0", "Bearer abc.def\n60"] {
            let token = parse(output.as_bytes()).unwrap();
            assert_eq!(token.value.expose_secret(), "abc.def", "{output:?}");
            assert!((40..=60).contains(&token.time_left().as_secs()), "{output:?}");
        }
    }

    #[test]
    fn an_error_shows_nothing_of_the_output() {
        for output in ["hunter2\nhunter2", "hunter2 hunter2", "hunter2\n-1", "hunter2\n0"] {
            assert!(!parse(output.as_bytes()).unwrap_err().contains("hunter2"), "{output:?}");
        }
    }
}
