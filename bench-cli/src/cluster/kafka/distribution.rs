//! Apache Kafka's jars: in a folder of the user's, or fetched with Maven into the user's cache.

use std::fmt;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::process_group::{ProcessGroup, Task};
use crate::console;
use crate::failure::{Failure, Outcome};

/// The first whose quorum can change.
const OLDEST: (u32, u32) = (3, 9);
const FETCH_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const PROGRESS_PERIOD: Duration = Duration::from_secs(5);
const WHAT_TO_GIVE: &str = "--kafka takes a version such as 4.4.0, an unpacked distribution, or a folder of its jars.";

/// What `--kafka` names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Source {
    Version(String),
    Folder(PathBuf),
}

#[derive(Debug, Clone)]
pub(super) struct Distribution {
    pub(super) jars: PathBuf,
    pub(super) version: String,
}

/// The major and the minor number of a version such as `4.4.0` or `4.5.0-SNAPSHOT`.
pub(super) fn release_of(version: &str) -> Option<(u32, u32)> {
    let (numbers, suffix) = version.split_once('-').unwrap_or((version, ""));
    let numbers: Vec<u32> = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let is_plain = suffix.chars().all(|letter| letter.is_ascii_alphanumeric()) && !version.contains('+');
    (numbers.len() == 3 && is_plain).then(|| (numbers[0], numbers[1]))
}

fn check_release(version: &str) -> Outcome {
    if release_of(version) < Some(OLDEST) {
        let remedy = "Give 3.9.0 or later. Start an older cluster yourself, and name it with -b.";
        return Err(Failure::bad_input(format!("Apache Kafka {version} is too old to be a local cluster"), remedy));
    }
    Ok(())
}

impl Source {
    /// A version wins over a folder of that name, which `./` reaches. Nothing is fetched yet.
    pub(crate) fn of(text: &Path) -> Outcome<Self> {
        let version = text.to_str().map(|text| text.trim().trim_start_matches(['v', 'V']));
        match version.filter(|version| release_of(version).is_some()) {
            Some(version) => check_release(version).map(|()| Self::Version(version.to_owned())),
            None if text.is_file() => Err(Failure::bad_input(
                format!("{} is a file; an archive has to be unpacked first", text.display()),
                WHAT_TO_GIVE,
            )),
            None if matches!(text.try_exists(), Ok(false)) => Err(Failure::bad_input(
                format!("`{}` is neither a version with all three of its numbers nor a folder", text.display()),
                WHAT_TO_GIVE,
            )),
            None => Distribution::in_folder(text).map(|_| Self::Folder(text.to_owned())),
        }
    }

    pub(crate) fn title(&self) -> String {
        match self {
            Self::Version(version) => format!("Apache Kafka {version}"),
            Self::Folder(folder) => format!("Apache Kafka from {}", folder.display()),
        }
    }

    pub(super) fn install(&self) -> Outcome<Distribution> {
        match self {
            Self::Folder(folder) => Distribution::in_folder(folder),
            Self::Version(version) => {
                let folder = cache()?.join(version);
                if !folder.exists() {
                    fetch(version, &folder)?;
                }
                let remedy = "Remove that folder, and the version is fetched again.";
                Distribution::in_folder(&folder).map_err(|failure| Failure::could_not_run(failure.cause, remedy))
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => version.fmt(f),
            Self::Folder(folder) => folder.display().fmt(f),
        }
    }
}

/// The broker's own jar is such as `kafka_2.13-4.4.0.jar`.
fn version_of_jar(name: &str) -> Option<&str> {
    let version = name.strip_prefix("kafka_2.")?.split_once('-')?.1.strip_suffix(".jar")?;
    let is_extra = ["-sources", "-test", "-javadoc", "-scaladoc"].iter().any(|ending| version.ends_with(ending));
    release_of(version).filter(|_| !is_extra).map(|_| version)
}

impl Distribution {
    fn in_folder(folder: &Path) -> Outcome<Self> {
        let refusal = |why: &dyn fmt::Display| {
            Failure::bad_input(format!("no Apache Kafka in {}: {why}", folder.display()), WHAT_TO_GIVE)
        };
        let jars = if folder.join("libs").is_dir() { folder.join("libs") } else { folder.to_owned() };
        let jars = fs::canonicalize(jars).map_err(|error| refusal(&error))?;
        if jars.as_os_str().as_encoded_bytes().contains(&b':') {
            return Err(refusal(&"Java cannot load jars from a path with a colon"));
        }
        let names = fs::read_dir(&jars).map_err(|error| refusal(&error))?.flatten().map(|entry| entry.file_name());
        let versions: Vec<_> = names.filter_map(|name| Some(version_of_jar(name.to_str()?)?.to_owned())).collect();
        match &versions[..] {
            [version] => check_release(version).map(|()| Self { jars, version: version.clone() }),
            [] => Err(refusal(&"it has no jar such as kafka_2.13-4.4.0.jar, and none in libs/")),
            _ => Err(refusal(&"it has the jars of several versions")),
        }
    }
}

fn cache() -> Outcome<PathBuf> {
    let given = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = given.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let cache = cache.ok_or_else(|| Failure::could_not_run("there is no folder for a cache", "Set XDG_CACHE_HOME."))?;
    Ok(cache.join("chronik-bench/kafka"))
}

fn project_for(version: &str) -> String {
    let kafka = ["kafka_2.13", "kafka-tools"].map(|name| ("org.apache.kafka", name, version));
    // From 4.0 on, Kafka's artifacts bring nothing that writes a log.
    let logger = (release_of(version) >= Some((4, 0))).then_some(("org.slf4j", "slf4j-simple", "1.7.36"));
    let dependency = |(group, name, version): (&str, &str, &str)| {
        format!(
            "<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version></dependency>"
        )
    };
    format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId><artifactId>kafka</artifactId>\
         <version>1</version><dependencies>{}</dependencies></project>",
        kafka.into_iter().chain(logger).map(dependency).collect::<String>()
    )
}

/// `folder` appears only once it is whole.
fn fetch(version: &str, folder: &Path) -> Outcome {
    let cache = folder.parent().unwrap_or(folder);
    let unwritable = |error: io::Error| {
        Failure::could_not_run(
            format!("cannot write in {}: {error}", cache.display()),
            "Set XDG_CACHE_HOME to another folder.",
        )
    };
    let work = fs::create_dir_all(cache).and_then(|()| tempfile::tempdir_in(cache)).map_err(unwritable)?;
    let (project, jars) = (work.path().join("pom.xml"), work.path().join("jars"));
    fs::write(&project, project_for(version)).map_err(unwritable)?;
    let group = ProcessGroup::new()?;
    let mut maven = group.command(Path::new("mvn"));
    maven.args(["--batch-mode", "--quiet", "--update-snapshots", "-Dstyle.color=never", "-DoutputDirectory=jars"]);
    let task = Task::spawn(maven.arg("dependency:copy-dependencies").current_dir(work.path())).map_err(|error| {
        Failure::could_not_run(
            format!("fetching Apache Kafka {version} needs Maven, and `mvn` cannot be run: {error}"),
            "Install Maven, or give --kafka the folder of an unpacked distribution.",
        )
    })?;
    console::say(format_args!("Fetching Apache Kafka {version} with Maven, once, into {}", folder.display()));
    let (began, mut shown) = (Instant::now(), 0);
    let show_progress = || {
        if began.elapsed() > PROGRESS_PERIOD * (shown + 1) {
            shown += 1;
            console::say(format_args!("  still fetching, after {} s", began.elapsed().as_secs()));
        }
    };
    match task.finish(FETCH_TIMEOUT, show_progress)? {
        // Another run may have fetched it meanwhile.
        Some((status, _)) if status.success() => {
            fs::rename(jars, folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(unwritable(error)) })
        }
        ended => {
            Err(not_fetched(version, &ended.map_or("it did not end in 30 minutes".to_owned(), |(_, output)| output)))
        }
    }
}

fn not_fetched(version: &str, output: &str) -> Failure {
    if output.contains("Could not find artifact org.apache.kafka") {
        let remedy = "Give a released version; kafka.apache.org/downloads lists them.";
        return Failure::bad_input(format!("Maven's repositories have no Apache Kafka {version}"), remedy);
    }
    let error = output.lines().find_map(|line| Some(line.split_once("[ERROR] ")?.1));
    Failure::could_not_run(
        format!("Maven could not fetch Apache Kafka {version}: {}", error.unwrap_or(output.trim())),
        "Check that this version exists, and Maven's network or mirror. --kafka also takes an unpacked distribution.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_brokers_own_jar_tells_the_version() {
        assert_eq!(version_of_jar("kafka_2.13-4.4.0.jar"), Some("4.4.0"));
        assert_eq!(version_of_jar("kafka_2.12-3.9.1-SNAPSHOT.jar"), Some("3.9.1-SNAPSHOT"));
        for other in ["kafka_2.13-4.4.0-sources.jar", "kafka-clients-4.4.0.jar", "kafka_2.13-4.4.0.jar.asc"] {
            assert_eq!(version_of_jar(other), None, "{other}");
        }
    }

    #[test]
    fn a_version_holds_nothing_that_a_path_or_xml_would_read() {
        assert_eq!([release_of("3.10.0"), release_of("4.5.0-rc1")], [Some((3, 10)), Some((4, 5))]);
        for text in ["4.4", "4.4.0.1", "4.4.0-</version>", "4.4.0-../x", "+4.4.0", "latest", ""] {
            assert_eq!(release_of(text), None, "{text}");
        }
    }
}
