//! What a run leaves to be cleared up, by its supervisor or, if that was killed, by whoever next locks the box.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::fs::{CWD, FileType, Mode, OFlags, fsync, openat, syncfs};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

use super::stored::{HISTORY, MANIFEST, PATIENCE};
use super::{LockedBox, StoredBox};
use crate::channel::readable;
use crate::error::{Context, Error, Result};
use crate::mounts::scaffold::{self, Pole};
use crate::tree::{open_folder, walk};

const REMAINS: &str = "remains";
const UNCLEAN: &str = "unclean";

/// Syncing a file costs a flush of the disk. Beyond this many, one sync of the whole file system is quicker.
const SYNCED_SINGLY: usize = 32;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Remains {
    pub init: Option<Identity>,
    pub scaffold: Vec<Pole>,
    #[serde(with = "crate::os_text::list")]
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
    pub fn of(pid: Pid) -> Option<Self> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let started = crate::supervisor::processes::stat_field(pid, 22).ok()??.parse().ok()?;
        Some(Self { boot: boot.trim().to_owned(), pid: pid.as_raw_pid(), started })
    }

    /// Waits for the process to end. False if it does not.
    fn has_ended(&self) -> bool {
        let Some(pid) = Pid::from_raw(self.pid) else { return true };
        let Ok(process) = pidfd_open(pid, PidfdFlags::empty()) else { return true };
        Self::of(pid).as_ref() != Some(self) || readable(&[process.as_fd()], Some(PATIENCE)).is_ok_and(|ended| ended[0])
    }
}

impl Remains {
    pub fn record(&self, locked: &LockedBox) -> Result<()> {
        locked.write(REMAINS, self)
    }

    pub fn release_cgroups(&self) {
        for cgroup in &self.cgroups {
            // An empty group that will not go costs nothing, and goes at the next boot.
            let _ = std::fs::remove_dir(cgroup);
        }
    }

    /// Leaves the box as a clean stop does, with what changed `since` safely on disk. Its overlays must be gone.
    pub fn settle(&self, locked: &LockedBox, since: SystemTime) -> Result<()> {
        self.release_cgroups();
        scaffold::prune(locked.folder(), &self.scaffold, locked.owner());
        sync(locked, since).cannot("write the box's changes to disk")?;
        locked.delete(REMAINS)
    }
}

/// The overlays are volatile, so nothing that the box wrote has been synced, whatever it asked for.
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
        // The changes are of no use without the files that describe them.
        let records = [MANIFEST, HISTORY, "upper", ".", ".."].map(|name| std::fs::File::open(locked.path().join(name)));
        changed.extend(records.into_iter().flatten().map(Into::into));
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
    if !remains.init.as_ref().is_none_or(Identity::has_ended) {
        return Err(Error::Busy(locked.name().clone()));
    }
    locked.write(UNCLEAN, &true)?;
    remains.settle(locked, SystemTime::UNIX_EPOCH)
}

impl StoredBox {
    /// Whether the last run ended with its supervisor killed or the machine down, so that files may be half written.
    pub fn stopped_uncleanly(&self) -> bool {
        let has = |file| self.path().join(file).exists();
        has(UNCLEAN) || has(REMAINS) && !self.is_locked()
    }
}

/// What to tell the user, once, about an unclean stop.
pub(crate) fn take_warning(locked: &LockedBox) -> Result<Option<String>> {
    let was_unclean = locked.path().join(UNCLEAN).exists();
    locked.delete(UNCLEAN)?;
    let name = locked.name();
    Ok(was_unclean
        .then(|| format!("box \"{name}\" did not stop cleanly last time; its latest writes may be incomplete")))
}
