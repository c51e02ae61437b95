//! Starts the binary in a folder of its own, and waits for things with a deadline.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const DEADLINE: Duration = Duration::from_secs(120);

#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(began.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Below the ports that the kernel hands out, so that no connection takes it meanwhile. Each call gives another.
pub(crate) fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    eventually("a free port", || {
        Some(fastrand::u16(10_000..32_000))
            .filter(|port| GIVEN.lock().unwrap().insert(*port) && TcpListener::bind(("127.0.0.1", *port)).is_ok())
    })
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// A process that has ended and that nobody has reaped is not running. Its first thread can end before
/// the others, which then still hold its sockets and locks.
pub(crate) fn is_running(pid: u32) -> bool {
    let mut threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.any(|thread| fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| !stat.contains(") Z ")))
}

pub(crate) fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A working directory, with `tmp` in it as the temporary directory.
pub(crate) struct Desk(TempDir, &'static str);

/// Makes two tests of each function that takes a driver's name.
macro_rules! with_each_driver {
    ($($test:ident),* $(,)?) => {
        mod rdkafka {
            $(#[test] fn $test() { super::$test("rdkafka") })*
        }
        mod native {
            $(#[test] fn $test() { super::$test("native") })*
        }
    };
}
pub(crate) use with_each_driver;

impl Desk {
    pub(crate) fn new() -> Self {
        Self::driving("")
    }

    /// Its runs use this driver.
    pub(crate) fn driving(driver: &'static str) -> Self {
        let desk = Self(TempDir::new().unwrap(), driver);
        ["tmp", "logs"].iter().for_each(|name| fs::create_dir(desk.path(name)).unwrap());
        desk
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn json(&self, name: &str) -> Option<Value> {
        Some(serde_json::from_slice(&fs::read(self.path(name)).ok()?).unwrap())
    }

    pub(crate) fn start_with(&self, arguments: &str, change: impl FnOnce(&mut Command)) -> Running {
        self.start_as(Command::new(env!("CARGO_BIN_EXE_chronik-bench")), arguments, change)
    }

    /// `command` ends with the binary's path.
    pub(crate) fn start_as(&self, mut command: Command, arguments: &str, change: impl FnOnce(&mut Command)) -> Running {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] = ["out", "err"].map(|kind| self.path(&format!("logs/{serial}.{kind}")));
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).env("TMPDIR", self.path("tmp"));
        command.env_remove("KAFKA_BOOTSTRAP_SERVERS").env_remove("KAFKA_TOPIC");
        command.stdin(Stdio::piped()).stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        change(&mut command);
        Running { child: command.spawn().unwrap(), stdout, stderr, json: self.path("result.json") }
    }

    pub(crate) fn start(&self, arguments: &str) -> Running {
        self.start_with(arguments, |_| ())
    }

    /// A run without a warm-up, unless it asks for one, that writes `result.json`.
    pub(crate) fn start_run(&self, arguments: &str) -> Running {
        let _ = fs::remove_file(self.path("result.json"));
        let driver = if self.1.is_empty() { String::new() } else { format!("--driver {}", self.1) };
        self.start(&format!("-w 0 --report-interval-secs 1 --json-output result.json {driver} {arguments}"))
    }

    /// The result of a run that has to succeed.
    #[track_caller]
    pub(crate) fn measure(&self, arguments: &str) -> Value {
        self.start_run(arguments).ends_with(0).result()
    }

    /// A cluster on free ports, with its data in `cluster`.
    pub(crate) fn cluster(&self, arguments: &str) -> Cluster {
        let mut running = self.start(&format!("cluster --base-port 0 --data-dir cluster {arguments}"));
        running.until_it_says("Serving at");
        let ready = self.json("cluster/cluster.json").unwrap();
        Cluster {
            running,
            servers: ready["bootstrap_servers"].as_str().unwrap().to_owned(),
            nodes: ready["nodes"].as_array().unwrap().clone(),
        }
    }

    /// One node, on a free port, with its data in `data`. Returns its address too.
    pub(crate) fn broker(&self, arguments: &str) -> (Running, String) {
        let mut running =
            self.start(&format!("broker --exit-with-stdin --data-dir data --listeners 127.0.0.1:0 {arguments}"));
        let log = running.until_it_says("; metrics at");
        let address = log.split("serves Kafka at ").nth(1).unwrap().split(';').next().unwrap().to_owned();
        (running, address)
    }
}

pub(crate) struct Cluster {
    pub(crate) running: Running,
    pub(crate) servers: String,
    pub(crate) nodes: Vec<Value>,
}

impl Cluster {
    pub(crate) fn address_of(&self, id: i64) -> &str {
        self.nodes.iter().find(|node| node["id"] == id).unwrap()["kafka"].as_str().unwrap()
    }

    /// `None` while the node does not answer.
    pub(crate) fn metric(&self, id: i64, name: &str) -> Option<f64> {
        crate::clients::metric(
            self.nodes.iter().find(|node| node["id"] == id).unwrap()["metrics"].as_str().unwrap(),
            name,
        )
    }

    /// The nodes can then be started by hand.
    pub(crate) fn stop(&mut self) {
        signal(self.running.pid(), Signal::INT);
        eventually("the cluster to end", || self.running.child.try_wait().unwrap());
    }

    pub(crate) fn pid_of(&self, id: i64) -> u32 {
        self.nodes.iter().find(|node| node["id"] == id).unwrap()["pid"].as_u64().unwrap() as u32
    }
}

/// Dropping it kills the process.
pub(crate) struct Running {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
    json: PathBuf,
}

impl Running {
    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    fn output(&self) -> [String; 2] {
        [&self.stdout, &self.stderr].map(|path| fs::read_to_string(path).unwrap())
    }

    /// All that it has written by then.
    #[track_caller]
    pub(crate) fn until_it_says(&mut self, text: &str) -> String {
        eventually(text, || {
            let (has_ended, output) = (self.child.try_wait().unwrap().is_some(), self.output().concat());
            assert!(!has_ended || output.contains(text), "it ended without saying {text:?}:\n{output}");
            output.contains(text).then_some(output)
        })
    }

    pub(crate) fn until_measuring(mut self) -> Self {
        self.until_it_says(" s] ");
        self
    }

    #[track_caller]
    pub(crate) fn ends_with(mut self, code: i32) -> Ended {
        let status = eventually("the process to end", || self.child.try_wait().unwrap());
        let [stdout, stderr] = self.output();
        assert_eq!(status.code(), Some(code), "{stdout}\n{stderr}");
        Ended { stdout, stderr, json: fs::read(&self.json).ok() }
    }

    #[track_caller]
    pub(crate) fn stops_on(self, sent: Signal, code: i32) -> Ended {
        signal(self.pid(), sent);
        self.ends_with(code)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) struct Ended {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    json: Option<Vec<u8>>,
}

impl Ended {
    #[track_caller]
    pub(crate) fn result(&self) -> Value {
        serde_json::from_slice(self.json.as_ref().expect("no result was written")).unwrap()
    }

    #[track_caller]
    pub(crate) fn says(self, texts: &[&str]) -> Self {
        texts.iter().for_each(|text| assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr));
        self
    }
}

/// The number at a path such as `latency/ack/count`.
#[track_caller]
pub(crate) fn number(result: &Value, path: &str) -> f64 {
    result
        .pointer(&format!("/{path}"))
        .and_then(Value::as_f64)
        .unwrap_or_else(|| panic!("{path} is no number in {result:#}"))
}

pub(crate) fn seconds(result: &Value) -> f64 {
    number(result, "duration/secs") + number(result, "duration/nanos") / 1e9
}

pub(crate) fn over_intervals(result: &Value, field: &str) -> f64 {
    result["intervals"].as_array().unwrap().iter().filter_map(|interval| interval[field].as_f64()).sum()
}

pub(crate) fn warns(result: &Value, code: &str) -> bool {
    result["warnings"].as_array().unwrap().iter().any(|warning| warning["code"] == code)
}
