//! What a run leaves to be cleaned up, by its supervisor or, if that was killed, by whoever next locks the box.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::SystemTime;

use cordon_base::{Context, OrLog, Result};
use cordon_boxfs::scaffold::{self, ScaffoldDirectory};
use cordon_confine::processes;
use cordon_sys::channel::readable;
use cordon_sys::tree::{open_directory, remove_tree, walk};
use rustix::fs::{FileType, Mode, OFlags, fsync, openat, syncfs};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

use crate::layout::{BACKUP, BUSY_TIMEOUT, CLEANUP, UNCLEAN};
use crate::{StoredBox, error};

/// Syncing a file costs a flush of the disk. Beyond this many, one sync of the whole file system is quicker.
const SYNCED_SINGLY: usize = 32;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cleanup {
    pub init: Option<ProcessIdentity>,
    pub scaffold: Vec<ScaffoldDirectory>,
    #[serde(with = "cordon_base::os_text::list")]
    pub cgroups: Vec<PathBuf>,
}

/// Names one process for all time, as a pid alone does not.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct ProcessIdentity {
    boot: String,
    pid: i32,
    started: u64,
}

impl ProcessIdentity {
    /// `None` if it has ended.
    pub fn of(pid: Pid) -> io::Result<Option<Self>> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned();
        Ok(processes::stat(pid)?.map(|stat| Self { boot, pid: pid.as_raw_pid(), started: stat.starttime }))
    }

    /// Waits for the process to end. False if it does not.
    fn has_ended(&self) -> io::Result<bool> {
        let Some(pid) = Pid::from_raw(self.pid) else { return Ok(true) };
        let process = pidfd_open(pid, PidfdFlags::empty());
        if Self::of(pid)?.as_ref() != Some(self) {
            return Ok(true);
        }
        Ok(readable(&[process?.as_fd()], Some(BUSY_TIMEOUT))?[0])
    }
}

impl Cleanup {
    pub fn release_cgroups(&self) {
        for cgroup in &self.cgroups {
            // It is listed once for each controller, and after a reboot it is gone. One that will not go costs nothing.
            let _ = fs::remove_dir(cgroup);
        }
    }

    /// Cleans up, and puts what has changed `since` safely on disk. `directory` is the box's, locked.
    pub fn carry_out(&self, stored: &StoredBox, directory: BorrowedFd, since: SystemTime) -> Result<()> {
        self.release_cgroups();
        scaffold::prune(directory, &self.scaffold, stored.owner());
        sync_changes(stored, directory, since).cannot("write the box's changes to disk")
    }
}

/// A box that has stopped cleanly holds whole files, whether or not its programs synced them.
fn sync_changes(stored: &StoredBox, directory: BorrowedFd, since: SystemTime) -> io::Result<()> {
    // File times come from a clock that lags by a tick.
    let since = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() as i64 - 1;
    let upper = match open_directory(directory, "upper") {
        Ok(upper) => upper,
        Err(Errno::NOENT) => return Ok(()),
        Err(_) => return Ok(syncfs(directory)?),
    };
    let mut changed = Vec::new();
    let listed = walk(upper.as_fd(), &mut |parent, name, status| {
        let kind = FileType::from_raw_mode(status.st_mode);
        if status.st_ctime >= since && (kind.is_file() || kind.is_dir()) {
            changed.push(openat(parent, name, OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?);
        }
        if changed.len() > SYNCED_SINGLY { Err(io::ErrorKind::QuotaExceeded.into()) } else { Ok(()) }
    });
    if listed.is_err() {
        return Ok(syncfs(upper)?);
    }
    if !changed.is_empty() {
        // Without their bases, the changes would be conflicts.
        match File::open(stored.path().join("bases")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            bases => changed.push(bases?.into()),
        }
        changed.push(upper);
    }
    Ok(changed.iter().try_for_each(fsync)?)
}

/// Finishes the work of a supervisor that was killed, if there was one. `directory` is the box's, locked.
pub fn recover(stored: &StoredBox, directory: BorrowedFd) -> Result<()> {
    let cleanup = match stored.read::<Cleanup>(CLEANUP) {
        Ok(Some(cleanup)) => cleanup,
        Ok(None) => return Ok(()),
        Err(error) if error.is_io() => return Err(error),
        // A crash of the machine may leave the file torn, and then no process of the run is left.
        Err(_) => Cleanup::default(),
    };
    // The kernel lets an upper layer be mounted twice, and then corrupts it.
    if let Some(init) = &cleanup.init
        && !init.has_ended().cannot("tell whether the box's last run has ended")?
    {
        return Err(error::busy(stored.name()));
    }
    cleanup.carry_out(stored, directory, SystemTime::UNIX_EPOCH)?;
    remove_tree(&stored.path().join(BACKUP)).or_log("remove the copy of the box's files");
    // A rename, which a full disk does not refuse.
    fs::rename(stored.path().join(CLEANUP), stored.path().join(UNCLEAN)).cannot_at("write", stored.path())
}
