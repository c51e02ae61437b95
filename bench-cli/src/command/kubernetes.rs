//! `chronik-bench kubernetes`: prints a Job that spreads a run over many machines.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chronik_dashboards::command_line;
use chronik_results::{RunResult, holds_secret};
use clap::Args;
use jiff::{SignedDuration, Timestamp, Unit};

use crate::config::RunFlags;
use crate::console;
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::run::Destination;
use crate::values::{MAX_SHARDS, bounded};

const MOUNT: &str = "/etc/chronik-bench";
/// For pods to be scheduled, and their image pulled.
const DEFAULT_LEAD: SignedDuration = SignedDuration::from_mins(2);

#[derive(Args)]
#[group(id = "kubernetes")]
#[command(next_help_heading = "Job")]
pub(super) struct Flags {
    /// How many pods share the load
    #[arg(long, value_name = "N", value_parser = bounded::<u32, 1, MAX_SHARDS>)]
    shards: u32,
    /// An image whose entry point is chronik-bench, such as the Dockerfile gives
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: String,
    /// The Job's name
    #[arg(long, default_value = "chronik-bench", value_parser = name)]
    name: String,
    /// The Job's namespace [default: kubectl's]
    #[arg(long, value_parser = name)]
    namespace: Option<String>,
    /// The Secret that holds --client-config and the other files [default: the Job's name]
    #[arg(long, value_name = "NAME", value_parser = name)]
    secret: Option<String>,
    /// The cores that each pod asks for
    #[arg(long, value_name = "N", default_value = "1", value_parser = bounded::<u16, 1, 65_535>)]
    cpu: u16,
    #[command(flatten)]
    run: RunFlags,
}

/// With room for the index in a pod's host name.
fn name(text: &str) -> Result<String, String> {
    let is_plain = text.chars().all(|letter| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '-');
    let is_valid = is_plain && (1..=57).contains(&text.len()) && text.trim_matches('-') == text;
    if is_valid { Ok(text.to_owned()) } else { Err("give up to 57 small letters, digits and dashes".to_owned()) }
}

/// A YAML string that means this text, whatever it holds.
fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|letter| match letter {
        '"' | '\\' => format!("\\{letter}"),
        ' '..='~' => letter.to_string(),
        _ => format!("\\U{:08x}", u32::from(letter)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// The files that pods need, under their keys in the Secret.
#[derive(Default)]
struct Files(BTreeMap<String, PathBuf>);

impl Files {
    /// Where a pod finds it. A client file looks for the files that it names beside itself.
    fn add(&mut self, path: &Path) -> Outcome<String> {
        let key = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_valid = key.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter));
        if !is_valid || self.0.insert(key.clone(), path.to_owned()).is_some_and(|other| other != path) {
            let remedy = "Give each file a name of its own, of letters, digits, `-`, `.` and `_`.";
            return Err(Failure::bad_input(format!("a Secret cannot hold {} under that name", path.display()), remedy));
        }
        Ok(format!("{MOUNT}/{key}"))
    }
}

impl Flags {
    fn check(&self) -> Outcome {
        let run = &self.run;
        let is_for_a_file = |text: &String| {
            text.split_once('=').is_some_and(|(name, value)| holds_secret(name, value) || name.contains(".location"))
        };
        let (cause, remedy) = match () {
            () if run.client.client_property.iter().any(is_for_a_file) => (
                "an -X has a secret or names a file, and a Job's arguments are no place for those",
                "Put it in the --client-config file.",
            ),
            () if run.load.topic_config.iter().any(|(name, value)| holds_secret(name, value)) => (
                "a --topic-config has a secret, and a Job's arguments are no place for that",
                "Create the topic beforehand, or put it in the `topicConfig` of a driver file for --client-config.",
            ),
            () if run.metrics_url.iter().any(|url| {
                url.contains('@') || url.split_once('?').is_some_and(|(_, query)| holds_secret("", query))
            }) =>
            {
                (
                    "a --metrics-url has a secret, and a Job's arguments are no place for that",
                    "Put the login in a --metrics-header file.",
                )
            }
            () if run.shard.is_some() || run.repeat.is_some() => {
                ("each pod runs its own shard, once", "Leave out --shard and --repeat.")
            }
            () if run.has_outputs() => (
                "a pod prints its result, and serves nothing",
                "Give the output flags to `merge`, and leave out --prometheus-port.",
            ),
            () if run.start_at.is_some_and(|start| start < Timestamp::now()) => {
                ("--start-at is in the past", "Give a time a few minutes ahead.")
            }
            () => return Ok(()),
        };
        Err(Failure::bad_input(cause, remedy))
    }

    fn job(&self, arguments: &[String], secret: Option<&str>) -> String {
        let (name, shards, cpu, image) = (quoted(&self.name), self.shards, self.cpu, quoted(&self.image));
        let namespace =
            self.namespace.as_ref().map_or_else(String::new, |name| format!("\n  namespace: {}", quoted(name)));
        let arguments: String = arguments.iter().map(|word| format!("\n            - {}", quoted(word))).collect();
        // Its arguments may hold a secret.
        let command = secret.filter(|_| self.run.client.token_command.is_some()).map_or_else(String::new, |secret| {
            format!(
                "
            - name: TOKEN_COMMAND
              valueFrom:
                secretKeyRef: {{name: {}, key: token-command}}",
                quoted(secret)
            )
        });
        let volume = secret.map_or_else(String::new, |secret| {
            format!(
                "
          volumeMounts:
            - {{name: files, mountPath: {MOUNT}, readOnly: true}}
      volumes:
        - name: files
          secret: {{secretName: {}}}",
                quoted(secret)
            )
        });
        format!(
            "apiVersion: batch/v1
kind: Job
metadata:
  name: {name}{namespace}
spec:
  completionMode: Indexed
  completions: {shards}
  parallelism: {shards}
  # A shard that ran again would run alone. One that fails does not end the others.
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels: {{app.kubernetes.io/name: chronik-bench, app.kubernetes.io/instance: {name}}}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{runAsNonRoot: true, runAsUser: 65534, seccompProfile: {{type: RuntimeDefault}}}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {{matchLabels: {{app.kubernetes.io/instance: {name}}}}}
      containers:
        - name: chronik-bench
          image: {image}
          args:{arguments}
          env:
            - name: JOB_COMPLETION_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: \"metadata.annotations['batch.kubernetes.io/job-completion-index']\"{command}
          resources:
            requests: {{cpu: \"{cpu}\", memory: 512Mi}}
          securityContext: {{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {{drop: [ALL]}}}}{volume}
"
        )
    }
}

pub(super) fn run(mut flags: Flags) -> Outcome {
    flags.check()?;
    (flags.run.shard, flags.run.dry_run) = (Some((0, flags.shards)), true);
    let prepared = flags.run.prepare()?;
    let (benchmark, _) = prepared.with_fixed_rate()?.benchmark()?;
    let Destination::External(servers) = benchmark.destination else { unreachable!("a shard has no local cluster") };

    let (mut files, mut shown) = (Files::default(), RunResult::default());
    (shown.workload, shown.label, shown.target.bootstrap_servers) =
        (benchmark.plan.to_workload(), benchmark.label, servers);
    let workload = &mut shown.workload;
    for path in
        [&mut workload.client_config, &mut workload.payload_file, &mut workload.payload_lines].into_iter().flatten()
    {
        *path = files.add(Path::new(path))?;
    }
    prepared.client.files.iter().try_for_each(|path| files.add(path).map(drop))?;
    workload.shard = None;
    let soon = (Timestamp::now() + DEFAULT_LEAD).round(Unit::Second).unwrap_or_default();
    let start = flags.run.start_at.unwrap_or(soon);
    let words = shlex::split(&command_line(&shown)).expect("the line is quoted").into_iter().skip(1);
    let words = words.chain(flags.run.metrics_url.iter().map(|url| format!("--metrics-url={url}")));
    let interval = flags.run.metrics_interval.map(|time| format!("--metrics-interval={}s", time.as_secs_f64()));
    let header = flags.run.metrics_header.as_deref().map(|path| files.add(path)).transpose()?;
    let words = words.chain(interval).chain(header.map(|path| format!("--metrics-header={path}")));
    let words = words.chain(flags.run.no_ping.then(|| "--no-ping".to_owned()));
    // Kubernetes reads `$(NAME)` as a variable, and `$$` as a dollar sign.
    let mut arguments: Vec<_> = words.map(|word| word.replace('$', "$$")).collect();
    let has_command = flags.run.client.token_command.is_some();
    arguments.extend(has_command.then(|| "--token-command=$(TOKEN_COMMAND)".to_owned()));
    let shard = format!("$(JOB_COMPLETION_INDEX)/{}", flags.shards);
    arguments.extend(["--shard", &shard, "--start-at", &start.to_string(), "--json-output", "-"].map(str::to_owned));

    let secret = flags.secret.as_ref().unwrap_or(&flags.name);
    Output::Stdout.deliver(&flags.job(&arguments, (has_command || !files.0.is_empty()).then_some(secret)))?;
    let kubectl = flags.namespace.as_ref().map_or("kubectl".to_owned(), |name| format!("kubectl -n {name}"));
    if has_command || !files.0.is_empty() {
        let each = files.0.iter().map(|(key, path)| format!("--from-file={key}={}", path.display()));
        let each = shlex::try_join(each.collect::<Vec<_>>().iter().map(String::as_str)).unwrap_or_default();
        let (command, first) = match has_command {
            true => (" --from-literal=token-command=\"$TOKEN_COMMAND\"", "Set TOKEN_COMMAND to the --token-command. "),
            false => ("", ""),
        };
        console::say(format_args!(
            "{first}The pods read their files from a Secret:\n  \
             {kubectl} delete secret {secret} --ignore-not-found &&\n  \
             {kubectl} create secret generic {secret} {each}{command}"
        ));
    }
    let name = &flags.name;
    console::say(format_args!(
        "An earlier Job of this name has to go first, with its pods:\n  \
         {kubectl} delete job {name} --ignore-not-found --cascade=foreground\n\
         The pods start at {start}, so apply the Job before then. Once it is complete:\n  \
         {kubectl} logs -l job-name={name} --tail=-1 | chronik-bench merge - --json-output merged.json"
    ));
    Ok(())
}
