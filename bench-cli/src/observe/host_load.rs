//! How much of this machine the run could not have, from `/proc`. Without it, nothing is observed.

use std::fs;
use std::time::Instant;

use chronik_results::HostLoad;

/// In seconds since the machine started.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HostTimes {
    read_at: Instant,
    /// Of all cores: their whole time, the part in which they worked, and the part that the hypervisor took.
    cores: Option<[f64; 3]>,
    cpu_pressure: Option<f64>,
    memory_pressure: Option<f64>,
}

fn cores() -> Option<[f64; 3]> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let ticks = stat.lines().next()?.split_whitespace().skip(1).map_while(|ticks| ticks.parse::<f64>().ok());
    let seconds: Vec<_> = ticks.map(|ticks| ticks / rustix::param::clock_ticks_per_second() as f64).collect();
    let &[user, nice, system, idle, iowait, irq, softirq, steal] = seconds.first_chunk()?;
    // Interrupts are work that some process caused, most likely the run's own.
    Some([user + nice + system + idle + iowait + irq + softirq + steal, user + nice + system, steal])
}

fn pressure(resource: &str, kind: &str) -> Option<f64> {
    let text = fs::read_to_string(format!("/proc/pressure/{resource}")).ok()?;
    Some(text.lines().find(|line| line.starts_with(kind))?.rsplit_once("total=")?.1.parse::<f64>().ok()? / 1e6)
}

impl HostTimes {
    pub(crate) fn now() -> Self {
        let (cpu_pressure, memory_pressure) = (pressure("cpu", "some"), pressure("memory", "full"));
        Self { read_at: Instant::now(), cores: cores(), cpu_pressure, memory_pressure }
    }

    /// `own_s` is the CPU time of the run's processes meanwhile.
    pub(crate) fn load_since(&self, before: &Self, own_s: Option<f64>) -> HostLoad {
        let share = |part: f64, all: f64| (all > 0.0).then(|| ((part / all).clamp(0.0, 1.0) * 1e3).round() / 1e3);
        let waited =
            |now: Option<f64>, then: Option<f64>| share(now? - then?, (self.read_at - before.read_at).as_secs_f64());
        let mut load = HostLoad::default();
        load.cpu_pressure = waited(self.cpu_pressure, before.cpu_pressure);
        load.memory_pressure = waited(self.memory_pressure, before.memory_pressure);
        if let Some((now, then)) = self.cores.zip(before.cores) {
            let [all_s, busy_s, stolen_s] = [0, 1, 2].map(|index| now[index] - then[index]);
            (load.steal, load.other_processes) =
                (share(stolen_s, all_s), own_s.and_then(|own_s| share(busy_s - own_s, all_s)));
        }
        load
    }
}
