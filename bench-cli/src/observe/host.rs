//! What measured, and on which machine.

use chronik_results::{Host, Tool};

use super::resources::bytes_in;
use crate::driver::rdkafka;
use crate::plan::{DriverKind, Plan};

pub(crate) fn tool(plan: &Plan) -> Tool {
    let mut tool = Tool::default();
    (tool.name, tool.version) = (env!("CARGO_PKG_NAME").into(), env!("CARGO_PKG_VERSION").into());
    tool.commit = option_env!("CHRONIK_BENCH_COMMIT").map(Into::into);
    tool.profile = if cfg!(debug_assertions) { "debug" } else { "release" }.into();
    tool.client = match (plan.is_native(), plan.has_native_consumers()) {
        (true, true) => DriverKind::Native.name().to_owned(),
        (true, false) => format!("{} and {}", DriverKind::Native.name(), rdkafka::client_version()),
        (false, _) => rdkafka::client_version(),
    };
    tool
}

pub(crate) fn host() -> Host {
    let (mut host, system) = (Host::default(), rustix::system::uname());
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    host.cpu = model.map(|(_, name)| name.trim().to_owned());
    host.cores = std::thread::available_parallelism().ok().map(|cores| cores.get() as u32);
    host.memory_bytes = bytes_in("/proc/meminfo".as_ref(), "MemTotal:");
    host.kernel =
        Some([system.sysname(), system.release(), system.machine()].map(|part| part.to_string_lossy()).join(" "));
    host
}
