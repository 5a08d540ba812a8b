//! What a run leaves to be cleared up, by its supervisor or, if that was killed, by whoever next locks the box.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use cordon_base::{Context, Result};
use rustix::fs::{CWD, FileType, Mode, OFlags, Stat, fsync, openat, syncfs};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

use super::stored::PATIENCE;
use super::{LockedBox, StoredBox};
use crate::channel::readable;
use crate::error;
use crate::mounts::scaffold::{self, Pole};
use crate::tree::{open_folder, walk};

const REMAINS: &str = "remains";
pub(super) const UNCLEAN: &str = "unclean";
pub(super) const TORN: &str = "torn";

/// Syncing a file costs a flush of the disk. Beyond this many, one sync of the whole file system is quicker.
const SYNCED_SINGLY: usize = 32;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Remains {
    pub init: Option<Identity>,
    pub scaffold: Vec<Pole>,
    #[serde(with = "cordon_base::os_text::list")]
    pub cgroups: Vec<PathBuf>,
}

/// Names one process for all time, as a pid alone does not.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    boot: String,
    pid: i32,
    started: u64,
}

impl Identity {
    /// `None` if it has ended.
    pub fn of(pid: Pid) -> io::Result<Option<Self>> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned();
        let Some(started) = crate::supervisor::processes::stat_field(pid, 22)? else { return Ok(None) };
        Ok(Some(Self { boot, pid: pid.as_raw_pid(), started: started.parse().map_err(io::Error::other)? }))
    }

    /// Waits for the process to end. False if it does not.
    fn has_ended(&self) -> io::Result<bool> {
        let Some(pid) = Pid::from_raw(self.pid) else { return Ok(true) };
        let process = pidfd_open(pid, PidfdFlags::empty());
        if Self::of(pid)?.as_ref() != Some(self) {
            return Ok(true);
        }
        Ok(readable(&[process?.as_fd()], Some(PATIENCE))?[0])
    }
}

impl Remains {
    /// Writes the record of a run that is beginning, and returns its file, which has yet to be synced. It needs no draft:
    /// [`clear_up`] makes do with a torn one.
    pub(super) fn create(&self, locked: &LockedBox) -> Result<File> {
        let path = locked.path().join(REMAINS);
        let write = || {
            let mut file = File::create(&path)?;
            file.write_all(&serde_json::to_vec(self)?).map(|()| file)
        };
        write().cannot_at("write", &path)
    }

    /// Replaces the record of a run that is under way.
    pub fn record(&self, locked: &LockedBox) -> Result<()> {
        locked.write(REMAINS, self)
    }

    pub fn release_cgroups(&self) {
        for cgroup in &self.cgroups {
            // An empty group that will not go costs nothing, and goes at the next boot.
            let _ = std::fs::remove_dir(cgroup);
        }
    }

    /// Ends the run that `started` then. The box's processes must be gone.
    pub fn stop_cleanly(&self, locked: &LockedBox, started: SystemTime) -> Result<()> {
        locked.home().make_room();
        self.settle(locked, started)?;
        locked.end_run()?;
        forget(locked)
    }

    /// Puts what has changed `since` safely on disk.
    fn settle(&self, locked: &LockedBox, since: SystemTime) -> Result<()> {
        self.release_cgroups();
        scaffold::prune(locked.folder(), &self.scaffold, locked.owner());
        sync(locked, since).cannot("write the box's changes to disk")
    }
}

fn forget(locked: &LockedBox) -> Result<()> {
    locked.delete(REMAINS)?;
    fsync(locked.folder()).cannot_at("write", locked.path())
}

/// A box that has stopped cleanly holds whole files, whether or not its programs synced them.
fn sync(locked: &LockedBox, since: SystemTime) -> std::io::Result<()> {
    // File times come from a clock that lags by a tick.
    let since = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() as i64 - 1;
    let Ok(upper) = open_folder(CWD, locked.path().join("upper")) else { return Ok(syncfs(locked.folder())?) };
    let mut changed = Vec::new();
    let listed = walk(upper.as_fd(), &mut |folder, name, status| {
        let kind = FileType::from_raw_mode(status.st_mode);
        if status.st_ctime >= since && (kind.is_file() || kind.is_dir()) {
            changed.push(openat(folder, name, OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?);
        }
        if changed.len() > SYNCED_SINGLY { Err(std::io::ErrorKind::QuotaExceeded.into()) } else { Ok(()) }
    });
    if listed.is_err() {
        return Ok(syncfs(upper)?);
    }
    if !changed.is_empty() {
        // Without their bases, the changes would be conflicts.
        changed.extend(File::open(locked.path().join("bases")).map(Into::into));
        changed.push(upper);
    }
    Ok(changed.iter().try_for_each(fsync)?)
}

/// Finishes the work of a supervisor that was killed.
pub(super) fn clear_up(locked: &LockedBox) -> Result<()> {
    // A crash of the machine may leave the file empty.
    let Some(remains) = locked.read::<Remains>(REMAINS).unwrap_or_else(|_| Some(Remains::default())) else {
        return Ok(());
    };
    // The kernel lets an upper layer be mounted twice, and then corrupts it.
    if !remains
        .init
        .as_ref()
        .map_or(Ok(true), Identity::has_ended)
        .cannot("tell whether the box's last run has ended")?
    {
        return Err(error::busy(locked.name()));
    }
    remains.settle(locked, SystemTime::UNIX_EPOCH)?;
    locked.forget_saved_files();
    // A rename, which a full disk does not refuse.
    std::fs::rename(locked.path().join(REMAINS), locked.path().join(UNCLEAN)).cannot_at("write", locked.path())
}

impl StoredBox {
    /// Whether the last run ended with its supervisor killed or the machine down, so that files may be half written.
    pub fn stopped_uncleanly(&self) -> bool {
        let has = |file| self.path().join(file).exists();
        has(UNCLEAN) || has(REMAINS) && !self.is_locked()
    }

    /// Whether any run has stopped uncleanly since the box last had no change. Later runs do not mend its files.
    pub fn may_have_torn_files(&self) -> bool {
        self.stopped_uncleanly() || self.path().join(TORN).exists()
    }
}

impl LockedBox {
    /// For a box that has no change.
    pub(crate) fn forget_unclean_stops(&self) -> Result<()> {
        self.delete(TORN)
    }

    /// False only if the box has made, written or removed nothing since then. It must be stopped.
    pub(crate) fn may_have_changed_since(&self, since: SystemTime) -> bool {
        // File times come from a clock that lags by a tick.
        let since =
            since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().saturating_sub(Duration::from_millis(10));
        let since = (since.as_secs() as i64, u64::from(since.subsec_nanos()));
        let mut check = |_: BorrowedFd, _: &CStr, status: &Stat| {
            // Raising and pruning the scaffold moves the ctime of the folders round it.
            let is_folder = FileType::from_raw_mode(status.st_mode).is_dir();
            let time = if is_folder {
                (status.st_mtime, status.st_mtime_nsec)
            } else {
                (status.st_ctime, status.st_ctime_nsec)
            };
            if time >= since { Err(std::io::ErrorKind::AlreadyExists.into()) } else { Ok(()) }
        };
        let upper = open_folder(self.folder(), "upper");
        self.options().machine || !upper.is_ok_and(|upper| walk(upper.as_fd(), &mut check).is_ok())
    }
}

/// What to tell the user, once, about an unclean stop.
pub(crate) fn take_warning(locked: &LockedBox) -> Result<Option<String>> {
    let was_unclean = locked.path().join(UNCLEAN).exists();
    if was_unclean {
        std::fs::rename(locked.path().join(UNCLEAN), locked.path().join(TORN)).cannot_at("write", locked.path())?;
    }
    let name = locked.name();
    Ok(was_unclean
        .then(|| format!("box \"{name}\" did not stop cleanly last time; its latest writes may be incomplete")))
}
