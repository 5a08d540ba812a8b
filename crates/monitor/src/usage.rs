//! How much memory the processes of an empty box use, which no quota watches.

use cordon_tracee::{Tid, procfs};

/// In bytes. It is exact only if it is more than `enough`, and otherwise may be too high.
pub fn memory_of(processes: impl Iterator<Item = Tid> + Clone, enough: u64) -> u64 {
    // The quick measure counts a page once for each fork that shares it.
    match processes.clone().map(|it| amount(it, "status", &["RssAnon", "VmSwap", "VmPTE"])).sum() {
        quick if quick <= enough => quick,
        _ => processes
            .map(|it| amount(it, "smaps_rollup", &["Pss_Anon", "SwapPss"]) + amount(it, "status", &["VmPTE"]))
            .sum(),
    }
}

/// The sum, in bytes, of some lines of a file in /proc. A process that has gone uses nothing.
pub fn amount(process: Tid, file: &str, names: &[&str]) -> u64 {
    let text = std::fs::read_to_string(procfs::path(process, file)).unwrap_or_default();
    let lines = text.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| names.contains(name));
    lines.filter_map(|(_, value)| value.split_whitespace().next()?.parse::<u64>().ok()).sum::<u64>() * 1024
}
