//! What a box's processes use, by its own `/proc`. A process that has ended uses nothing; any other gap is an error.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_sys::tree::{fd_path, open_directory};
use rustix::fs::{fstatfs, statfs};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::processes::{descendants, list, unless_ended};

/// The box's own `/proc`, and its file systems that live in memory.
pub(super) struct Gauges {
    init: Pid,
    proc: OwnedFd,
    in_memory: Vec<OwnedFd>,
}

/// The size on disk of each deleted file, by device and inode.
type Deleted = HashMap<(u64, u64), u64>;

impl Gauges {
    /// To be called before anything untrusted has run.
    pub fn new(init: Pid, root: BorrowedFd) -> io::Result<Self> {
        let in_memory =
            ["dev/shm", "run"].map(|path| open_directory(root, path)).into_iter().collect::<Result<_, _>>()?;
        Ok(Self { init, proc: open_directory(root, "proc")?, in_memory })
    }

    /// The directories in `/proc` of all processes.
    fn processes(&self) -> io::Result<Vec<PathBuf>> {
        Ok(list(fd_path(&self.proc))?.into_iter().filter(|path| number_of(path).is_some()).collect())
    }

    /// Processes and threads.
    pub fn tasks(&self) -> io::Result<u64> {
        let threads = |process: &PathBuf| Ok(sum(&read(&process.join("status"))?, &["Threads:"])?.unwrap_or(0));
        self.processes()?.iter().map(threads).sum()
    }

    /// Bytes of memory that cannot be dropped and read again. The figure is exact only if it is above `limit`.
    pub fn memory(&self, limit: u64) -> io::Result<u64> {
        let used = |found: rustix::fs::StatFs| (found.f_blocks - found.f_bfree) * found.f_bsize as u64;
        let files: u64 = self.in_memory.iter().map(|directory| fstatfs(directory).map(used)).sum::<Result<_, _>>()?;
        let tally = |measure: fn(&Path) -> io::Result<Usage>| {
            let (mut private, mut shared) = (0, 0);
            for process in self.processes()? {
                let usage = measure(&process)?;
                private += usage.private;
                shared += usage.shared;
            }
            // A mapped file of /dev/shm counts both as shared memory and as a file.
            Ok(private + files.max(shared))
        };
        match tally(Usage::resident)? {
            rough if rough <= limit => Ok(rough),
            _ => tally(Usage::proportional),
        }
    }

    /// Bytes on disk in files that the box has deleted but still has open, which no walk finds.
    pub fn deleted_files(&self) -> io::Result<u64> {
        let mut deleted = Deleted::new();
        for process in self.processes()? {
            // For a moment in an exec, a process is closed to us and is not yet what it will be.
            self.find_deleted(&process, &mut deleted).or_else(|_| self.find_deleted(&process, &mut deleted))?;
        }
        Ok(deleted.values().sum())
    }

    fn find_deleted(&self, process: &Path, deleted: &mut Deleted) -> io::Result<()> {
        let Some((task, _)) = live_task(process)? else { return Ok(()) };
        let by_links = list(task.join("fd")).and_then(|links| links.iter().try_for_each(|it| note(it, deleted)));
        if !by_links.as_ref().is_err_and(is_refusal) {
            return by_links;
        }
        // An ordinary user is shut out of that directory once a process is not dumpable, as ssh-agent is not.
        match self.find_deleted_by_copies(process, &task, deleted) {
            // cordon's own processes in the box are closed even to that.
            Err(error) if is_refusal(&error) && read(&process.join("comm"))?.starts_with("cordon-") => Ok(()),
            Err(_) if Usage::of_status(&read(&task.join("status"))?)?.is_none() => Ok(()),
            outcome => outcome,
        }
    }

    /// Takes a copy of each descriptor, as whoever owns the box's user namespace may.
    fn find_deleted_by_copies(&self, process: &Path, task: &Path, deleted: &mut Deleted) -> io::Result<()> {
        let descriptors = list(task.join("fdinfo"))?;
        let pidfd = pidfd_open(self.on_host(process)?, PidfdFlags::empty())?;
        for descriptor in descriptors.iter().filter_map(|path| number_of(path)) {
            match pidfd_getfd(&pidfd, descriptor, PidfdGetfdFlags::empty()) {
                Err(Errno::BADF) if task == process => {}
                copy => {
                    let copy = copy?;
                    note(fd_path(&copy).as_ref(), deleted)?;
                }
            }
        }
        Ok(())
    }

    /// The id that one of the box's processes has outside it.
    fn on_host(&self, process: &Path) -> io::Result<Pid> {
        for pid in descendants(self.init)? {
            let status = read(format!("/proc/{}/status", pid.as_raw_pid()).as_ref())?;
            let inner = status.lines().find_map(|line| line.strip_prefix("NSpid:")?.split_whitespace().next_back());
            if inner.is_some_and(|inner| process.ends_with(inner)) {
                return Ok(pid);
            }
        }
        Err(Errno::SRCH.into())
    }
}

/// Counts the file that a link in `/proc` leads to, if it is a deleted one of the box's.
fn note(link: &Path, deleted: &mut Deleted) -> io::Result<()> {
    let look = || -> io::Result<Option<Metadata>> {
        let file = link.metadata()?;
        Ok((file.nlink() == 0 && statfs(link)?.f_type == libc::OVERLAYFS_SUPER_MAGIC).then_some(file))
    };
    match unless_ended(look()) {
        Ok(Some(Some(file))) => {
            deleted.insert((file.dev(), file.ino()), file.blocks() * 512);
        }
        // The file is one of the host's, whose server has lost it.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ESTALE | libc::ENOTCONN)) => {}
        Err(error) => return Err(error),
        Ok(_) => {}
    }
    Ok(())
}

fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

fn number_of(path: &Path) -> Option<i32> {
    path.file_name()?.to_str()?.parse().ok()
}

/// The directory of a thread that still has the process's memory, and what that uses. The first may have exited.
fn live_task(process: &Path) -> io::Result<Option<(PathBuf, Usage)>> {
    if let Some(usage) = Usage::of_status(&read(&process.join("status"))?)? {
        return Ok(Some((process.to_owned(), usage)));
    }
    for thread in list(process.join("task"))? {
        if let Some(usage) = Usage::of_status(&read(&thread.join("status"))?)? {
            return Ok(Some((thread, usage)));
        }
    }
    Ok(None)
}

/// One process's memory, in bytes.
#[derive(Default)]
struct Usage {
    private: u64,
    shared: u64,
}

impl Usage {
    /// Quick, but counts a page once for each process that has it.
    fn resident(process: &Path) -> io::Result<Self> {
        Ok(live_task(process)?.map(|(_, usage)| usage).unwrap_or_default())
    }

    /// Walks the page tables, and shares each page out among its users. Failing that, it errs on the high side.
    fn proportional(process: &Path) -> io::Result<Self> {
        let rollup = read(&process.join("smaps_rollup"));
        match rollup.and_then(|text| Self::parse(&text, &["Pss_Anon:", "SwapPss:"], &["Pss_Shmem:"])) {
            Ok(Some(usage)) => Ok(usage),
            _ => Self::resident(process),
        }
    }

    /// `None` for a task that has no memory any more.
    fn of_status(status: &str) -> io::Result<Option<Self>> {
        Self::parse(status, &["RssAnon:", "VmSwap:"], &["RssShmem:"])
    }

    fn parse(text: &str, private: &[&str], shared: &[&str]) -> io::Result<Option<Self>> {
        let both = sum(text, private)?.zip(sum(text, shared)?);
        Ok(both.map(|(private, shared)| Self { private: private * 1024, shared: shared * 1024 }))
    }
}

/// A file of a process's, which is empty if that has ended.
fn read(file: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&unless_ended(fs::read(file))?.unwrap_or_default()).into_owned())
}

/// Adds up the numbers after `keys`. `None` if there are none. This runs for every process at every poll, which is too
/// often to have `procfs-core` parse the whole file.
fn sum(text: &str, keys: &[&str]) -> io::Result<Option<u64>> {
    let mut total = None;
    for value in text.lines().filter_map(|line| keys.iter().find_map(|key| line.strip_prefix(key))) {
        let number: u64 = value.split_whitespace().next().unwrap_or_default().parse().map_err(io::Error::other)?;
        total = Some(number.saturating_add(total.unwrap_or(0)));
    }
    Ok(total)
}
