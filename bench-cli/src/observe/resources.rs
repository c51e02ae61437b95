//! CPU time and peak memory of the generator and of local nodes, from `/proc`. Without it, they are
//! not observed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use chronik_results::{NodeUsage, Resources, Usage};

/// A process that dies keeps its last sample.
const PERIOD: Duration = Duration::from_secs(1);

/// User and system time of a process or a thread.
fn cpu_s(folder: &Path) -> Option<f64> {
    let stat = fs::read_to_string(folder.join("stat")).ok()?;
    // The name, in brackets, may hold anything. The two times are fields 14 and 15.
    let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2).map(|ticks| ticks.parse::<u64>().ok());
    Some(ticks.sum::<Option<u64>>()? as f64 / rustix::param::clock_ticks_per_second() as f64)
}

/// A line such as `VmHWM:  1234 kB`.
pub(crate) fn bytes_in(file: &Path, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(value.trim().strip_suffix("kB")?.trim().parse::<u64>().ok()? << 10)
}

/// Of the process whose folder in `/proc` this is. A child's `ru_maxrss` would include its parent's memory
/// at the fork.
fn peak_memory_bytes(folder: &Path) -> Option<u64> {
    bytes_in(&folder.join("status"), "VmHWM:")
}

pub(crate) fn peak_memory_bytes_of(pid: u32) -> Option<u64> {
    peak_memory_bytes(&Process::new(pid).folder)
}

/// The CPU time so far of some JVMs, and of each of their threads that compile.
pub(crate) struct JvmTimes {
    total_s: f64,
    compilers_s: BTreeMap<PathBuf, f64>,
}

impl JvmTimes {
    pub(crate) fn of(pids: impl Iterator<Item = u32>) -> Self {
        let folders: Vec<_> = pids.map(|pid| Process::new(pid).folder).collect();
        let threads = folders.iter().flat_map(|folder| fs::read_dir(folder.join("task"))).flatten().flatten();
        // HotSpot's are named such as `C2 CompilerThread0`.
        let compiles =
            |thread: &PathBuf| fs::read_to_string(thread.join("comm")).is_ok_and(|name| name.contains(" Compil"));
        let compilers = threads.map(|entry| entry.path()).filter(compiles);
        Self {
            total_s: folders.iter().filter_map(|folder| cpu_s(folder)).sum(),
            compilers_s: compilers.filter_map(|thread| Some((thread.clone(), cpu_s(&thread)?))).collect(),
        }
    }

    /// From 0 to 1. `None` if no time was used.
    pub(crate) fn compiling_share_since(&self, before: &Self) -> Option<f64> {
        let growth_s = |(thread, now_s): (&PathBuf, &f64)| now_s - before.compilers_s.get(thread).unwrap_or(&0.0);
        let used_s = self.total_s - before.total_s;
        (used_s > 0.0).then(|| self.compilers_s.iter().map(growth_s).sum::<f64>() / used_s)
    }
}

/// CPU time at the first sample and at the latest.
#[derive(Debug, Clone, Copy)]
struct Span(f64, f64);

#[derive(Debug)]
struct Process {
    folder: PathBuf,
    cpu: Option<Span>,
    peak_memory_bytes: Option<u64>,
}

impl Process {
    fn new(pid: impl std::fmt::Display) -> Self {
        Self { folder: format!("/proc/{pid}").into(), cpu: None, peak_memory_bytes: None }
    }

    fn sample(&mut self) {
        if let Some(now_s) = cpu_s(&self.folder) {
            self.cpu.get_or_insert(Span(now_s, now_s)).1 = now_s;
        }
        self.peak_memory_bytes = self.peak_memory_bytes.max(peak_memory_bytes(&self.folder));
    }

    /// The node has been started again. All of the new process's time is in the window.
    fn go_on_as(&mut self, next: Self) {
        if self.folder != next.folder {
            let used_s = self.cpu.map_or(0.0, |Span(first_s, last_s)| last_s - first_s);
            (self.folder, self.cpu) = (next.folder, Some(Span(-used_s, 0.0)));
        }
    }

    fn usage(&self) -> Usage {
        let cpu_s = self.cpu.map(|Span(first_s, last_s)| ((last_s - first_s) * 1000.0).round() / 1000.0);
        Usage { cpu_s, peak_memory_bytes: self.peak_memory_bytes }
    }
}

#[derive(Debug)]
pub(crate) struct ResourceMeter {
    generator: Process,
    nodes: Vec<(i32, Process)>,
    threads: BTreeMap<PathBuf, Span>,
    /// The first sample and the latest.
    times: Option<(Instant, Instant)>,
}

impl ResourceMeter {
    pub(crate) fn new() -> Self {
        Self { generator: Process::new("self"), nodes: Vec::new(), threads: BTreeMap::new(), times: None }
    }

    pub(crate) fn follow(&mut self, id: i32, pid: u32) {
        match self.nodes.iter_mut().find(|(known, _)| *known == id) {
            Some((_, process)) => process.go_on_as(Process::new(pid)),
            None => self.nodes.push((id, Process { cpu: self.times.map(|_| Span(0.0, 0.0)), ..Process::new(pid) })),
        }
    }

    /// Call from the window's start on, as often as is handy.
    pub(crate) fn sample(&mut self) {
        let now = Instant::now();
        if self.times.is_some_and(|(_, latest)| now - latest < PERIOD) {
            return;
        }
        self.times.get_or_insert((now, now)).1 = now;
        self.finish();
        for thread in fs::read_dir("/proc/self/task").into_iter().flatten().flatten().map(|entry| entry.path()) {
            if let Some(now_s) = cpu_s(&thread) {
                self.threads.entry(thread).or_insert(Span(now_s, now_s)).1 = now_s;
            }
        }
    }

    /// The last sample, which leaves out the threads: those of the load have ended.
    pub(crate) fn finish(&mut self) {
        self.generator.sample();
        self.nodes.iter_mut().for_each(|(_, node)| node.sample());
    }

    /// The share of a core that the generator's busiest thread used.
    pub(crate) fn busiest_thread(&self) -> Option<f64> {
        let span = self.times.map(|(first, latest)| latest - first).filter(|span| !span.is_zero())?;
        let busiest_s = self.threads.values().map(|Span(first_s, last_s)| last_s - first_s).max_by(f64::total_cmp)?;
        Some(busiest_s / span.as_secs_f64())
    }

    pub(crate) fn resources(&self) -> Resources {
        let mut resources = Resources::default();
        resources.generator = self.generator.usage();
        resources.nodes = self.nodes.iter().map(|(id, node)| NodeUsage { id: *id, usage: node.usage() }).collect();
        resources
    }
}
