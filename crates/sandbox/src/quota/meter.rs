//! Measuring what a box uses, where the kernel will not keep count.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, fstatfs};

use crate::StoredBox;
use crate::channel::{Channel, readable};
use crate::error::{Context, Result};
use crate::tree::{fd_path, open_folder, walk};
use crate::userns::Errand;

/// The box's own `/proc`, and its file systems that live in memory.
pub(super) struct Gauges {
    proc: OwnedFd,
    in_memory: Vec<OwnedFd>,
}

impl Gauges {
    /// To be called before anything untrusted has run.
    pub fn new(root: BorrowedFd) -> io::Result<Self> {
        let in_memory = ["dev/shm", "run"].map(|path| open_folder(root, path)).into_iter().collect::<Result<_, _>>()?;
        Ok(Self { proc: open_folder(root, "proc")?, in_memory })
    }

    /// The folders in `/proc` of all processes.
    fn processes(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(fd_path(&self.proc)).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit()).map(|entry| entry.path())
    }

    /// Processes and threads.
    pub fn tasks(&self) -> u64 {
        self.processes().filter_map(|process| sum(&fs::read(process.join("status")).ok()?, &["Threads:"])).sum()
    }

    /// Bytes of memory that cannot be dropped and read again. The figure is exact only if it is above `limit`.
    pub fn memory(&self, limit: u64) -> u64 {
        let used = |found: rustix::fs::StatFs| (found.f_blocks - found.f_bfree) * found.f_bsize as u64;
        let files: u64 = self.in_memory.iter().filter_map(|folder| fstatfs(folder).ok()).map(used).sum();
        let tally = |read: &dyn Fn(&Path) -> Option<Usage>| {
            let all = self.processes().filter_map(|process| read(&process));
            let (private, shared) =
                all.fold((0, 0), |(private, shared), usage| (private + usage.private, shared + usage.shared));
            // A mapped file of /dev/shm counts both as shared memory and as a file.
            private + files.max(shared)
        };
        match tally(&Usage::resident) {
            rough if rough <= limit => rough,
            _ => tally(&|process| Usage::proportional(process).or_else(|| Usage::resident(process))),
        }
    }

    /// Bytes on disk in files that the box has deleted but still has open, which no walk finds.
    pub fn deleted_files(&self) -> u64 {
        let mut seen = HashSet::new();
        let links = self.processes().filter_map(|process| fs::read_dir(process.join("fd")).ok()).flatten().flatten();
        let is_on_overlay =
            |path: &Path| rustix::fs::statfs(path).is_ok_and(|found| found.f_type == libc::OVERLAYFS_SUPER_MAGIC);
        let deleted = links.filter_map(|link| {
            link.path().metadata().ok().filter(|file| file.nlink() == 0 && is_on_overlay(&link.path()))
        });
        deleted.filter(|file| seen.insert((file.dev(), file.ino()))).map(|file| file.blocks() * 512).sum()
    }
}

/// One process's memory, in bytes.
struct Usage {
    private: u64,
    shared: u64,
}

impl Usage {
    /// Quick, but counts a page once for each process that has it.
    fn resident(process: &Path) -> Option<Self> {
        // A process whose first thread has exited shows no memory there.
        let threads = std::iter::once_with(|| fs::read_dir(process.join("task"))).flatten().flatten().flatten();
        let mut statuses = std::iter::once(process.to_owned()).chain(threads.map(|thread| thread.path()));
        statuses.find_map(|task| Self::read(&task.join("status"), &["RssAnon:", "VmSwap:"], &["RssShmem:"]))
    }

    /// Walks the page tables, and shares each page out among its users.
    fn proportional(process: &Path) -> Option<Self> {
        Self::read(&process.join("smaps_rollup"), &["Pss_Anon:", "SwapPss:"], &["Pss_Shmem:"])
    }

    fn read(file: &Path, private: &[&str], shared: &[&str]) -> Option<Self> {
        let text = fs::read(file).ok()?;
        Some(Self { private: sum(&text, private)? * 1024, shared: sum(&text, shared)? * 1024 })
    }
}

/// Adds up the numbers after `keys`. `None` if there are none.
fn sum(text: &[u8], keys: &[&str]) -> Option<u64> {
    let value =
        |line: &str| keys.iter().find_map(|key| line.strip_prefix(key))?.split_whitespace().next()?.parse::<u64>().ok();
    String::from_utf8_lossy(text).lines().filter_map(value).reduce(u64::saturating_add)
}

/// Bytes on disk in a box's layers. Each entry counts for at least a block, so that empty files are not free.
fn disk_usage(store: &Path) -> io::Result<u64> {
    let (mut total, mut linked) = (0, HashSet::new());
    // `work` holds the file that is being copied up.
    for layer in ["upper", "work"].into_iter().filter_map(|name| open_folder(CWD, store.join(name)).ok()) {
        walk(layer.as_fd(), &mut |_, _, status| {
            let is_new = status.st_nlink == 1 || linked.insert(status.st_ino);
            total += if is_new { (status.st_blocks as u64 * 512).max(4096) } else { 256 };
            Ok(())
        })?;
    }
    Ok(total)
}

/// A process that measures a box's layers on request. It has the power to enter folders that the box has closed,
/// which the supervisor lacks, and a long walk holds up nobody.
pub(super) struct DiskMeter {
    channel: Channel<(), Result<u64, String>>,
    errand: Errand,
    asked: Option<Instant>,
    due: Instant,
}

impl DiskMeter {
    pub fn start(stored: &StoredBox) -> Result<Self> {
        let (channel, far) = Channel::pair().cannot("make a socket")?;
        let errand = Errand::start(stored.owner(), &[far.as_raw_fd()], || {
            let far = Channel::<_, ()>::new(far);
            while far.receive().is_some() {
                far.send(&disk_usage(stored.path()).map_err(|error| error.to_string())).cannot("report")?;
            }
            Ok(())
        })?;
        Ok(Self { channel, errand, asked: None, due: Instant::now() })
    }

    /// A new measurement, if one has come in. At most a tenth of the time is spent on measuring.
    pub fn poll(&mut self) -> Option<Result<u64, String>> {
        let Some(asked) = self.asked else {
            if self.due <= Instant::now() {
                self.ask();
            }
            return None;
        };
        readable(&[self.channel.as_fd()], Some(Duration::ZERO)).is_ok_and(|ready| ready[0]).then(|| {
            self.due = Instant::now() + asked.elapsed().saturating_sub(super::LONGEST_PAUSE) * 9;
            self.answer()
        })
    }

    /// Waits for a measurement that begins now.
    pub fn measure(&mut self) -> Result<u64, String> {
        if self.asked.is_some() {
            self.answer()?;
        }
        self.ask();
        self.answer()
    }

    fn ask(&mut self) {
        // A meter that is gone shows when its answer is read.
        let _ = self.channel.send(&());
        self.asked = Some(Instant::now());
    }

    fn answer(&mut self) -> Result<u64, String> {
        self.asked = None;
        self.channel.receive().unwrap_or_else(|| Err("the process that measures it was killed".into()))
    }

    pub fn stop(self) {
        drop(self.channel);
        let _ = self.errand.finish();
    }
}
