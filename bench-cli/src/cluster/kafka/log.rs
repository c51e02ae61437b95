//! What a local Kafka node writes in its log: its snapshots, and why it ended.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use crate::cluster::Snapshots;

const CREATED: &str = "Successfully wrote snapshot ";
const INSTALLED: &str = "Fully truncated the log at (";
/// Every node logs this before its quorum starts, if it logs at all.
const STARTING: &str = "[SharedServer id=";

/// The configuration of Log4j 1, for Kafka 3. The node's log is its output.
pub(super) const LOG4J: &str = "log4j.rootLogger=INFO, out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.PatternLayout
log4j.appender.out.layout.ConversionPattern=%d %p %c - %m%n
";
/// Of Log4j 2, for a distribution of Kafka 4.
pub(super) const LOG4J2: &str = "rootLogger.level=INFO
rootLogger.appenderRef.out.ref=out
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %c - %m%n
";
/// Of the logger that comes with a fetched Kafka 4.
pub(super) const SIMPLE_LOGGER: [&str; 2] =
    ["-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss,SSS"];

/// Follows one node's log through all of its processes.
#[derive(Debug)]
pub(super) struct NodeLog {
    path: PathBuf,
    /// Whole lines have been read up to here.
    position: u64,
    /// `None` until the node has shown that it logs. A folder of jars may hold no logger.
    totals: Option<Snapshots>,
    installed_before_process: u64,
}

fn number_after(line: &str, phrase: &str) -> Option<u64> {
    line.split_once(phrase)?
        .1
        .split(|letter: char| !letter.is_ascii_digit())
        .find(|word| !word.is_empty())?
        .parse()
        .ok()
}

impl NodeLog {
    /// What is in the log already is of an earlier cluster.
    pub(super) fn new(path: PathBuf) -> Self {
        let position = path.metadata().map_or(0, |file| file.len());
        Self { path, position, totals: None, installed_before_process: 0 }
    }

    fn take(&mut self, line: &str) {
        if line.contains(STARTING) {
            self.totals.get_or_insert_default();
        }
        let Some(totals) = &mut self.totals else { return };
        if let Some(index) = number_after(line, CREATED) {
            (totals.created, totals.index) = (totals.created + 1, Some(index));
        } else if let Some(index) = number_after(line, INSTALLED) {
            (totals.installed, totals.index) = (totals.installed + 1, Some(index));
        }
    }

    pub(super) fn snapshots(&mut self) -> Option<Snapshots> {
        let (mut reader, mut line) = (BufReader::new(File::open(&self.path).ok()?), Vec::new());
        reader.seek(SeekFrom::Start(self.position)).ok()?;
        while reader.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            self.position += line.len() as u64;
            self.take(&String::from_utf8_lossy(&line));
            line.clear();
        }
        self.totals
    }

    pub(super) fn begin_process(&mut self) {
        self.installed_before_process = self.snapshots().unwrap_or_default().installed;
    }

    pub(super) fn installed_by_process(&mut self) -> Option<u64> {
        Some(self.snapshots()?.installed - self.installed_before_process)
    }
}

/// The message of the last exception in a program's output, with that of its root cause. Otherwise its last lines,
/// where a JVM that could not start says why.
pub(super) fn last_error(output: &str) -> Option<String> {
    let lines = || output.lines().filter(|line| !line.trim().is_empty() && !line.starts_with(['\t', ' ']));
    let thrown = |line: &str| {
        let is_cause = line.starts_with("Caused by: ");
        let line = line.trim_start_matches("Caused by: ").trim_start_matches("Exception in thread \"main\" ");
        let (class, message) = line.split_once(": ")?;
        let is_class = !class.contains(' ')
            && class.contains('.')
            && ["Exception", "Error"].iter().any(|end| class.ends_with(end));
        is_class.then(|| (is_cause, format!("{}: {message}", class.rsplit('.').next().unwrap_or(class))))
    };
    let all: Vec<_> = lines().filter_map(thrown).collect();
    let Some(first) = all.iter().rposition(|(is_cause, _)| !is_cause) else {
        let untimed = lines().filter(|line| !line.starts_with(|first: char| first.is_ascii_digit()));
        let told: Vec<_> =
            untimed.filter(|line| !line.starts_with("SLF4J") && !line.starts_with("Picked up")).take(2).collect();
        return (!told.is_empty()).then(|| told.join(" "));
    };
    let root = all[first + 1..].last().filter(|(_, root)| !all[first].1.contains(root.as_str()));
    Some(root.map_or(all[first].1.clone(), |(_, root)| format!("{} ({root})", all[first].1)))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn snapshots_count_once_each_and_only_on_a_node_that_logs() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut log = NodeLog::new(file.path().to_owned());
        let mut after = |text: &str| {
            file.write_all(text.as_bytes()).unwrap();
            log.snapshots().map(|found| (found.created, found.installed, found.index))
        };
        assert_eq!(after("SLF4J: no logger\n"), None);
        assert_eq!(
            after("INFO [SharedServer id=1] Starting\nINFO Successfully wrote snapshot 0000"),
            Some((0, 0, None))
        );
        assert_eq!(after("512-0000000003\n"), Some((1, 0, Some(512))));
        assert_eq!(
            after("INFO Fully truncated the log at (LogOffsetMetadata(offset=900, x), 4)\n"),
            Some((1, 1, Some(900)))
        );
        assert_eq!(after(""), Some((1, 1, Some(900))));
    }

    #[test]
    fn the_last_error_is_told_with_its_root_cause() {
        let cases = [
            ("Exception in thread \"main\" a.ConfigException: bad\n\tat x\n", "ConfigException: bad"),
            (
                "a.IOException: old\n1 ERROR end\na.RuntimeException: no\nCaused by: a.BError: b\nCaused by: a.CError: c\n",
                "RuntimeException: no (CError: c)",
            ),
            ("Unrecognized VM option 'X'\nError: no JVM.\nError: fatal\n", "Unrecognized VM option 'X' Error: no JVM."),
        ];
        for (output, expected) in cases {
            assert_eq!(last_error(output).as_deref(), Some(expected));
        }
        assert_eq!(last_error("2026 INFO shutting down\n"), None);
    }
}
