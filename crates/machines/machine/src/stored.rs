//! A machine on disk, in its box's directory.
//!
//! ```text
//! machine/
//!     kernel, modules.cpio, base.qcow2    never change, and are shared with the cache and with clones by hard links
//!     disk.qcow2                          the machine's own changes to the base
//!     kvm                                 exists if it runs under KVM when it is not recorded
//!     snapshots/TAG/                      a `State`, a copy of the disk, and the service; these never change either
//! ```
//!
//! A name that starts with a dot is something half made or half removed, by whoever has `machine/` locked.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use cordon_base::draft::Draft;
use cordon_base::{Context, Diagnostic, Result, durable};
use cordon_log::Freed;
use cordon_store::BoxName;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::guest::{self, BASE, KERNEL, MODULES, Progress, Recipe};
use crate::qemu::Rig;
use crate::state::About;
use crate::{Cache, Engine, Qemu, Replay, State, sparse};

const DISK: &str = "disk.qcow2";
const KVM: &str = "kvm";
const SNAPSHOTS: &str = "snapshots";
const SERVICE: &str = "service.json";
/// A snapshot that is being made or removed.
const IN_TRANSIT: &str = ".in-transit";

#[derive(Clone, Debug)]
pub struct Machine(PathBuf);

pub struct Snapshot {
    pub state: State,
    /// The definition of the service that was running.
    pub service: Option<serde_json::Value>,
    disk: File,
}

impl Machine {
    /// The machine in a box's directory.
    pub fn of(box_directory: &Path) -> Self {
        Self(box_directory.join("machine"))
    }

    pub fn create(&self, recipe: &Recipe, qemu: &Qemu, cache: &Cache, progress: Progress) -> Result<()> {
        fs::create_dir(&self.0).cannot_at("make", &self.0)?;
        // What the user gave is likelier to be wrong, and quicker to refuse.
        if let Some(kernel) = &recipe.kernel {
            guest::import_kernel(kernel, &self.0)?;
        }
        if let Some(image) = &recipe.image {
            guest::import_disk(qemu, image, &self.0)?;
        }
        for name in [KERNEL, MODULES, BASE].into_iter().filter(|name| !self.0.join(name).exists()) {
            let default = guest::default_guest(qemu, cache, progress)?;
            share(&default.join(name), &self.0.join(name)).cannot_at("write in", &self.0)?;
        }
        if recipe.kvm {
            self.create_file(KVM)?;
        }
        qemu.create_overlay(&self.create_file(DISK)?, &self.open(BASE)?)?;
        self.sync()
    }

    /// Makes a machine of a replay as it stands. It cannot be booted, but only restored to the snapshot `tag`.
    pub fn create_from(&self, replay: &mut Replay, tag: &BoxName) -> Result<()> {
        let state = replay.save()?;
        fs::create_dir(&self.0).cannot_at("make", &self.0)?;
        for (name, from) in [KERNEL, BASE, DISK].into_iter().zip(replay.files()?) {
            sparse::copy(from, &self.create_file(name)?).cannot_at("write in", &self.0)?;
        }
        self.save_snapshot(tag.as_str(), replay.rig(), &state.about, None)?;
        self.sync()
    }

    /// The machine must be stopped.
    pub fn clone_to(&self, new: &Self) -> Result<()> {
        let _alone = self.lock()?;
        share(&self.0, &new.0).and_then(|()| fs::remove_file(new.0.join(DISK))).cannot_at("copy", &self.0)?;
        new.replace_disk(&self.open(DISK)?)?;
        new.sync()
    }

    /// Its kernel, booted and waiting for a disk.
    pub fn booted(
        &self,
        qemu: &Qemu,
        cache: &Cache,
        memory: u64,
        is_recorded: bool,
        progress: Progress,
    ) -> Result<State> {
        let engine = match (is_recorded, self.0.join(KVM).exists()) {
            (true, _) => Engine::Counted,
            (false, true) => Engine::Kvm,
            (false, false) => Engine::Emulated,
        };
        guest::booted(qemu, cache, &self.0, engine, memory, progress)
    }

    /// The tags of its snapshots, in order.
    pub fn tags(&self) -> Result<Vec<BoxName>> {
        let entries = list(&self.0.join(SNAPSHOTS))?;
        // One that is being made or removed has a name that is no tag.
        let mut tags = Vec::from_iter(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
        tags.sort();
        Ok(tags)
    }

    pub fn snapshot(&self, tag: &BoxName) -> Result<Snapshot> {
        let directory = self.0.join(SNAPSHOTS).join(tag.as_str());
        if !directory.exists() {
            let tags = Vec::from_iter(self.tags()?.iter().map(BoxName::to_string)).join(", ");
            let remedy = if tags.is_empty() { "`cordon snapshot` takes one".into() } else { format!("it has {tags}") };
            return Err(Diagnostic::new(format_args!("the machine has no snapshot \"{tag}\""), remedy));
        }
        let open = |name| File::open(directory.join(name)).cannot_at("open", &directory.join(name));
        let service = serde_json::from_reader(open(SERVICE)?).cannot_at("read", &directory.join(SERVICE))?;
        Ok(Snapshot { state: State::open(&directory)?, service, disk: open(DISK)? })
    }

    pub fn remove_snapshot(&self, tag: &BoxName) -> Result<()> {
        let (_alone, snapshots) = (self.lock()?, self.0.join(SNAPSHOTS));
        let [directory, doomed] = [tag.as_str(), IN_TRANSIT].map(|name| snapshots.join(name));
        if !directory.exists() {
            return self.snapshot(tag).map(drop);
        }
        let hidden = fs::rename(&directory, &doomed).and_then(|()| durable::sync(&snapshots));
        hidden.and_then(|()| cordon_sys::tree::remove_tree(&doomed)).cannot_at("remove", &directory)
    }

    /// Takes the disk back to a snapshot's. The machine must be stopped.
    pub fn restore_disk(&self, snapshot: &Snapshot) -> Result<()> {
        self.replace_disk(&snapshot.disk)
    }

    /// Takes the place of any snapshot that has the tag, in one step. No QEMU may be running on the rig.
    pub(crate) fn save_snapshot(
        &self,
        tag: &str,
        rig: &Rig,
        about: &About,
        service: Option<&serde_json::Value>,
    ) -> Result<()> {
        let (_alone, snapshots) = (self.lock()?, self.0.join(SNAPSHOTS));
        let [directory, draft] = [tag, IN_TRANSIT].map(|name| snapshots.join(name));
        fs::create_dir_all(&draft).cannot_at("write in", &snapshots)?;
        let finish = || {
            sparse::copy(&rig.disk, &File::create_new(draft.join(DISK))?)?;
            fs::write(draft.join(SERVICE), serde_json::to_vec(&service)?)?;
            durable::sync_tree(&draft)?;
            let how = if directory.exists() { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
            renameat_with(CWD, &draft, CWD, &directory, how)?;
            durable::sync(&snapshots).and_then(|()| durable::sync(&self.0))
        };
        let saved = State::save(rig, about, &draft).and_then(|()| finish().cannot_at("write", &directory));
        // This is now the old snapshot, or else an unfinished new one.
        saved.and(cordon_sys::tree::remove_tree(&draft).cannot_at("remove", &draft))
    }

    /// Frees what a cordon that was killed left half made or half removed, unless another is at work here.
    pub fn collect_garbage(&self) -> Result<Freed> {
        let directory = match File::open(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Freed::default()),
            other => other.cannot_at("open", &self.0)?,
        };
        match directory.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(Freed::default()),
            locked => {
                locked.map_err(std::io::Error::from).cannot_at("lock", &self.0).and_then(|()| self.remove_leftovers())
            }
        }
    }

    /// The right to change its files, until the result is dropped.
    fn lock(&self) -> Result<File> {
        let directory = File::open(&self.0).and_then(|it| it.lock().map(|()| it)).cannot_at("lock", &self.0)?;
        self.remove_leftovers().map(|_| directory)
    }

    fn remove_leftovers(&self) -> Result<Freed> {
        let entries = [list(&self.0)?, list(&self.0.join(SNAPSHOTS))?];
        let leftovers = entries.iter().flatten().filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"."));
        leftovers.map(|entry| Freed::by_removing(&entry.path())).sum()
    }

    /// Puts a new machine on disk, before its box gets a name.
    fn sync(&self) -> Result<()> {
        let synced = durable::sync_tree(&self.0).and_then(|()| durable::sync(durable::directory_of(&self.0)));
        synced.cannot_at("write in", &self.0)
    }

    /// Its kernel, its base and its disk.
    pub(crate) fn files(&self) -> Result<[File; 3]> {
        let disk =
            File::options().read(true).write(true).open(self.0.join(DISK)).cannot_at("open", &self.0.join(DISK))?;
        Ok([self.open(KERNEL)?, self.open(BASE)?, disk])
    }

    /// A copy of its disk that has no name. The machine must be stopped.
    pub fn copy_disk(&self) -> Result<File> {
        let (disk, copy) = (self.open(DISK)?, tempfile::tempfile_in(&self.0).cannot_at("write in", &self.0)?);
        sparse::copy(&disk, &copy).map(|()| copy).cannot_at("write in", &self.0)
    }

    /// A power cut leaves the old disk or the new.
    pub fn replace_disk(&self, from: &File) -> Result<()> {
        let (_alone, draft) = (self.lock()?, Draft::new(&self.0).cannot_at("write in", &self.0)?);
        sparse::copy(from, draft.file()).and_then(|()| draft.publish(&self.0.join(DISK))).cannot_at("write in", &self.0)
    }

    fn open(&self, name: &str) -> Result<File> {
        File::open(self.0.join(name)).cannot_at("open", &self.0.join(name))
    }

    fn create_file(&self, name: &str) -> Result<File> {
        File::create_new(self.0.join(name)).cannot_at("make", &self.0.join(name))
    }
}

/// Gives a file, or each file of a directory, a second name if it can, and otherwise copies it.
fn share(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        fs::create_dir(to)?;
        return fs::read_dir(from)?
            .try_for_each(|entry| entry.and_then(|it| share(&it.path(), &to.join(it.file_name()))));
    }
    fs::hard_link(from, to).or_else(|_| sparse::copy(&File::open(from)?, &File::create_new(to)?))
}

/// A directory that is missing has no entries.
fn list(directory: &Path) -> Result<Vec<fs::DirEntry>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.and_then(Iterator::collect).cannot_at("list", directory),
    }
}
