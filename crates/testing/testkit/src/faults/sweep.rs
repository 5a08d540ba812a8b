//! Failing each place in cordon that makes a syscall, one place a run.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::io::Errno;

use super::fault::{Fault, Syscall};
use super::injector::Trace;

/// With valid arguments these cannot fail, or have done their work even if they do.
const INFALLIBLE: &str = "alarm arch_prctl clock_gettime clock_nanosleep close close_range exit exit_group futex getegid \
    geteuid getgid getpgrp getpid getppid getrandom gettid getuid kill nanosleep pidfd_send_signal restart_syscall rseq \
    rt_sigaction rt_sigprocmask rt_sigreturn sched_getaffinity sched_yield set_robust_list set_tid_address sigaltstack \
    tgkill timer_delete timer_settime tkill umask uname wait4 waitid";

/// If these fail Rust aborts, as it does whenever it is out of memory.
const ALLOCATING: &str = "brk madvise mprotect mremap munmap";

/// Runs `trial` once for each of a sample of faults, and fails if any of those runs panics.
///
/// `survey` is a run with no fault. The sample has `size` of the places at which that made a syscall, spread evenly
/// over cordon's threads. `CORDON_FAULT_SEED` chooses another sample, and `CORDON_FAULT_TRIALS` another size or `all`.
#[track_caller]
pub fn sweep(survey: &Trace, size: usize, mut trial: impl FnMut(&Fault) -> Trace) {
    let variable = |name| std::env::var(name).ok();
    let seed = variable("CORDON_FAULT_SEED").unwrap_or_default();
    let size = match variable("CORDON_FAULT_TRIALS").as_deref() {
        None => size,
        Some("all") => usize::MAX,
        Some(number) => number.parse().expect("CORDON_FAULT_TRIALS is a number or `all`"),
    };
    let faults = sample(&survey.syscalls, &seed, size);
    let mut failed = Vec::new();
    let mut struck = 0;
    for fault in &faults {
        match catch_unwind(AssertUnwindSafe(|| trial(fault))) {
            Ok(trace) => struck += usize::from(trace.has_struck()),
            Err(_) => {
                eprintln!("that was when {fault}\n");
                failed.push(fault.to_string());
            }
        }
    }
    eprintln!("{struck} of {} faults struck and were survived", faults.len());
    assert!(failed.is_empty(), "with the seed {seed:?}, cordon went wrong when:\n{}", failed.join("\n"));
    // Threads race, so a run need not reach every syscall that the survey did.
    assert!(2 * struck > faults.len(), "most faults never struck");
}

fn sample(syscalls: &[Syscall], seed: &str, size: usize) -> Vec<Fault> {
    // What comes before the first `sigaltstack` is the loader's and the Rust runtime's.
    let start = syscalls.iter().position(|syscall| syscall.name == "sigaltstack").unwrap_or(0);
    let mut counts = HashMap::new();
    let mut sites = HashSet::new();
    let mut by_task = BTreeMap::<_, Vec<_>>::new();
    for (index, syscall) in syscalls.iter().enumerate() {
        let Syscall { task, name, site, .. } = syscall;
        let nth = counts.entry((task, name)).or_insert(0);
        *nth += 1;
        let mut hasher = DefaultHasher::new();
        (seed, task, name, *nth).hash(&mut hasher);
        let random = hasher.finish();
        if let Some(errno) = plausible_errno(syscall, random)
            && index >= start
            && sites.insert((task, name, site))
        {
            by_task.entry(task).or_default().push((random, Fault::fail(name, errno).in_task(task).nth(*nth)));
        }
    }
    // Each task's first choice comes before any task's second.
    let mut ranked = Vec::new();
    for mut faults in by_task.into_values() {
        faults.sort_by_key(|(random, _)| *random);
        ranked.extend(faults.into_iter().enumerate().map(|(rank, (random, fault))| ((rank, random), fault)));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().take(size).map(|(_, fault)| fault).collect()
}

/// Returns an error that a troubled host could give for `syscall`. It is never one that would be a lie about the thing
/// asked about, as `ENOENT` and `ESRCH` would, since cordon has to believe those.
fn plausible_errno(syscall: &Syscall, random: u64) -> Option<Errno> {
    let name = syscall.name.as_str();
    let is_anonymous_mapping = name == "mmap" && syscall.args[3] as i32 & libc::MAP_ANONYMOUS != 0;
    let only_reads_limit = name == "prlimit64" && syscall.args[2] == 0;
    let is_listed = INFALLIBLE.split_whitespace().chain(ALLOCATING.split_whitespace()).any(|it| it == name);
    if is_anonymous_mapping || only_reads_limit || is_listed {
        return None;
    }
    let choices: &[Errno] = match name {
        "open" | "openat" | "openat2" => &[Errno::MFILE, Errno::IO],
        "accept4" | "memfd_create" | "pidfd_getfd" | "pidfd_open" | "pipe2" | "socket" | "socketpair" => {
            &[Errno::MFILE]
        }
        "copy_file_range" | "ftruncate" | "linkat" | "mkdir" | "mkdirat" | "write" => &[Errno::NOSPC],
        "fdatasync" | "fsync" | "rename" | "renameat" | "renameat2" | "syncfs" | "unlink" | "unlinkat" => &[Errno::IO],
        "clone" | "clone3" => &[Errno::AGAIN],
        _ => &[Errno::NOMEM],
    };
    Some(choices[random as usize % choices.len()])
}
