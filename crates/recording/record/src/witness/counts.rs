//! The kernel's count of the bytes that each task has read and written, which must be the log's.
//!
//! It covers the `read` and `write` families and in-kernel copies, but not `recv`, `send` or `splice`.

use std::collections::HashMap;
use std::io;

use cordon_abi::nr;
use cordon_log::schema::{Subject, Testimony};
use cordon_monitor::{Result, now};
use cordon_tracee::{Doing, Tid, procfs};
use cordon_witness::{Doubt, Findings, Way};

use crate::ids::TaskIds;

/// A task's counts are read at the first stop after this many microseconds, and at its exec and its end.
const CHECK_EVERY: u64 = 100_000;

/// Arrays are by [`Way`].
#[derive(Debug, Default)]
struct Tally {
    /// The kernel's counts at the latest check, and when that was. A new task's are zero.
    base: [u64; 2],
    checked: u64,
    /// What has been logged since.
    logged: [u64; 2],
    /// What `copy_file_range` has moved. An overlay makes the call again on the layer beneath, and both count.
    copied: u64,
    /// What the agent has asked to read back after copies. A file that has shrunk gives less.
    read_back: u64,
    /// So many bytes may have been moved and not logged, for this reason.
    excuses: [Option<(u64, Doubt)>; 2],
}

#[derive(Debug, Default)]
pub struct Counts(HashMap<Tid, Tally>);

fn read_counts(tid: Tid) -> Result<[u64; 2]> {
    let text = procfs::text(tid, &format!("task/{tid}/io"))?;
    let count = |name| text.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
    let counts = count("wchar: ").zip(count("rchar: ")).ok_or(io::ErrorKind::InvalidData);
    Ok(counts.doing("read a task's counts")?.into())
}

impl Counts {
    fn tally(&mut self, tid: Tid) -> &mut Tally {
        self.0.entry(tid).or_insert_with(|| Tally { checked: now(), ..Tally::default() })
    }

    /// Counts a syscall that has ended.
    pub fn add(&mut self, tid: Tid, number: u32, result: i64, is_fast: bool) {
        let Ok(bytes @ 1..) = u64::try_from(result) else { return };
        let read_back = if is_fast { bytes } else { 0 };
        let (written, read, read_back) = match number {
            nr::read | nr::pread64 | nr::readv | nr::preadv | nr::preadv2 => (0, bytes, 0),
            nr::write | nr::pwrite64 | nr::writev | nr::pwritev | nr::pwritev2 => (bytes, 0, 0),
            nr::sendfile | nr::copy_file_range => (bytes, bytes + read_back, read_back),
            _ => return,
        };
        let copied = if number == nr::copy_file_range { bytes } else { 0 };
        let Tally { logged: [all_written, all_read], copied: all_copied, read_back: all_read_back, .. } =
            self.tally(tid);
        for (sum, more) in [(all_written, written), (all_read, read), (all_copied, copied), (all_read_back, read_back)]
        {
            *sum = sum.saturating_add(more);
        }
    }

    /// Says that the next check may find up to so many more `bytes` than the log has.
    pub fn excuse(&mut self, tid: Tid, way: Way, bytes: u64, doubt: Doubt) {
        let excuse = &mut self.tally(tid).excuses[way as usize];
        *excuse = Some((bytes.saturating_add(excuse.map_or(0, |(earlier, _)| earlier)), doubt));
    }

    pub fn is_due(&mut self, tid: Tid) -> bool {
        self.tally(tid).checked + CHECK_EVERY <= now()
    }

    /// Starts afresh, after the kernel has read a program in the task's name.
    pub fn restart(&mut self, tid: Tid) -> Result<()> {
        self.0.insert(tid, Tally { base: read_counts(tid)?, checked: now(), ..Tally::default() });
        Ok(())
    }

    /// Compares the counts of a stopped task, all of whose syscalls have been counted. If it `may_dump_core`, the
    /// kernel may have written that in its name.
    pub fn check(&mut self, task: TaskIds, may_dump_core: bool, findings: &mut Findings) -> Result<()> {
        let counts = read_counts(task.tid)?;
        let fresh = Tally { base: counts, checked: now(), ..Tally::default() };
        let Tally { base, logged, copied, read_back, excuses, .. } = std::mem::replace(self.tally(task.tid), fresh);
        let seen = [0, 1].map(|way| counts[way].saturating_sub(base[way]));
        let twice = seen[Way::Out as usize].saturating_sub(logged[Way::Out as usize]).min(copied);
        let ways = [(Way::Out, Subject::Writes, 0, may_dump_core), (Way::In, Subject::Reads, read_back, false)];
        for (way, subject, shortfall, may_exceed) in ways {
            let (seen, logged) = (seen[way as usize].saturating_sub(twice), logged[way as usize]);
            if seen > logged && !may_exceed || seen < logged.saturating_sub(shortfall) {
                let excuse = excuses[way as usize].filter(|(bytes, _)| seen > logged && seen - logged <= *bytes);
                let doubt = excuse.map(|(_, doubt)| doubt);
                findings.add(subject, doubt, Testimony { pid: task.inner_pid, seen, logged, ..Testimony::default() });
            }
        }
        findings.totals.written += seen[Way::Out as usize];
        findings.totals.read += seen[Way::In as usize];
        Ok(())
    }

    pub fn forget(&mut self, tid: Tid) {
        self.0.remove(&tid);
    }
}
