//! The resources that a tracer needs: its own descriptors, and the memory of an empty box, which no quota watches.

use std::io;

use cordon_base::OrLog;
use cordon_tracee::{Doing, Result, Tid, if_alive, procfs};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises this process's limit on descriptors. A tracer holds a few for each process, and the usual soft limit is 1024.
pub fn allow_many_descriptors() {
    let most = getrlimit(Resource::Nofile).maximum;
    // With fewer, only a very wide process tree fails, and says why.
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).or_log("raise the limit on open files");
}

/// The memory that the processes use, in bytes. It is exact only if it is more than `enough`, and otherwise may be too
/// high.
pub fn memory_of(processes: impl Iterator<Item = Tid> + Clone, enough: u64) -> Result<u64> {
    // The quick measure counts a page once for each fork that shares it.
    let quick = processes.clone().map(|it| amount(it, "status", &["RssAnon", "VmSwap", "VmPTE"])).sum::<Result<_>>()?;
    if quick <= enough {
        return Ok(quick);
    }
    let exact = |it| Ok(amount(it, "smaps_rollup", &["Pss_Anon", "SwapPss"])? + amount(it, "status", &["VmPTE"])?);
    processes.map(exact).sum()
}

/// The sum, in bytes, of some lines of a file in /proc. A process that has gone uses nothing.
pub fn amount(process: Tid, file: &str, names: &[&str]) -> Result<u64> {
    let text = if_alive(procfs::text(process, file))?.unwrap_or_default();
    let lines = text.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| names.contains(name));
    let total: Option<u64> = lines.map(|(_, value)| value.split_whitespace().next()?.parse::<u64>().ok()).sum();
    total.map(|total| total * 1024).ok_or(io::ErrorKind::InvalidData).doing("measure a process's memory")
}
