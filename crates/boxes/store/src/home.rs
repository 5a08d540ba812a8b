//! The state directory.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cordon_base::{Context, Diagnostic, Result};
use cordon_sys::tree::{remove_tree, walk};

use crate::{BoxName, reserve};

/// The directory that holds all of cordon's state. No box can see into it.
#[derive(Clone, Debug)]
pub struct Home {
    path: PathBuf,
}

impl Home {
    /// Opens `chosen`, or else `$CORDON_HOME`, `$XDG_STATE_HOME/cordon` or `~/.local/state/cordon`, making it if needed.
    pub fn open(chosen: Option<&Path>) -> Result<Self> {
        let path = chosen.map(Path::to_owned).or_else(|| variable("CORDON_HOME")).or_else(Self::usual_path);
        let path = path.ok_or_else(|| Diagnostic::new("there is no home directory for state", "set CORDON_HOME"))?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path.join("boxes"));
        match made.and_then(|()| path.canonicalize()) {
            Ok(path) => Ok(Self { path }),
            Err(error) => Err(Diagnostic::new(
                format_args!("cannot use {path:?} as the state directory: {error}"),
                "set CORDON_HOME, or pass --home, to a folder that you can write",
            )),
        }
    }

    /// Where state lives when the user has not chosen.
    pub fn usual_path() -> Option<PathBuf> {
        let state = variable("XDG_STATE_HOME").filter(|path| path.is_absolute());
        Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("cordon"))
    }

    /// Absolute, with links resolved.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn boxes_path(&self) -> PathBuf {
        self.path.join("boxes")
    }

    pub(crate) fn box_path(&self, name: &BoxName) -> PathBuf {
        self.boxes_path().join(name.as_str())
    }

    /// Holds back some room on the disk, if it can be spared. Without that, cordon works until the disk is full.
    pub fn fill_reserve(&self) {
        reserve::fill(&self.path);
    }

    /// Gives the reserve up if the disk is all but full.
    pub fn make_room(&self) {
        reserve::release_if_needed(&self.path);
    }

    /// The names of all boxes, in order.
    pub fn box_names(&self) -> Result<Vec<BoxName>> {
        let directory = self.boxes_path();
        let mut names = Vec::new();
        for entry in fs::read_dir(&directory).cannot_at("list", &directory)? {
            let name = entry.cannot_at("list", &directory)?.file_name();
            names.extend(name.to_str().and_then(|name| name.parse::<BoxName>().ok()));
        }
        names.sort();
        Ok(names)
    }

    /// Notes that `name` is meant for a machine. Should making that fail, the name must not pass for a new, ordinary box.
    pub fn intend_machine(&self, name: &BoxName) -> Result<()> {
        let file = self.intent_path(name);
        cordon_base::durable::replace(&file, &[]).cannot_at("write", &file)
    }

    pub fn is_meant_for_machine(&self, name: &BoxName) -> bool {
        self.intent_path(name).exists()
    }

    /// Says whether there was one.
    pub fn forget_intent(&self, name: &BoxName) -> Result<bool> {
        match fs::remove_file(self.intent_path(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).cannot_at("remove", &self.intent_path(name)),
        }
    }

    fn intent_path(&self, name: &BoxName) -> PathBuf {
        self.boxes_path().join(format!("{name}.machine"))
    }

    /// A name in `boxes/` that no box can have, for one that is being made or removed.
    pub(crate) fn limbo_path(&self) -> PathBuf {
        self.boxes_path().join(format!(".{}-{}", std::process::id(), BoxName::fresh()))
    }

    /// Takes a box's directory, whose lock the caller holds, out of sight at one stroke, so that a crash while it is being
    /// removed leaves no half box. Returns where it now is.
    pub(crate) fn retire(&self, directory: &Path) -> Result<PathBuf> {
        let limbo = self.limbo_path();
        fs::rename(directory, &limbo).cannot_at("remove", directory).map(|()| limbo)
    }

    pub(crate) fn discard(&self, directory: &Path) -> Result<()> {
        let limbo = self.retire(directory)?;
        remove_tree(&limbo).cannot_at("remove", &limbo)
    }

    /// Removes what a cordon that was killed left half made or half removed. Returns how many files and bytes that was.
    pub fn sweep(&self) -> Result<(u64, u64)> {
        let (mut files, mut bytes) = (0, 0);
        let directory = self.boxes_path();
        for entry in fs::read_dir(&directory).cannot_at("list", &directory)? {
            let entry = entry.cannot_at("list", &directory)?;
            let name = entry.file_name();
            let maker = name.to_str().and_then(|name| name.strip_prefix('.')?.split_once("-box-"));
            let gone = |pid| fs::metadata(format!("/proc/{pid}")).is_err_and(|e| e.kind() == ErrorKind::NotFound);
            // Its maker locks it at once, so after a while a process with that id is some other.
            let age = entry
                .metadata()
                .ok()
                .and_then(|found| SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs().checked_sub(found.ctime() as u64));
            if maker.is_some_and(|(pid, _)| gone(pid) || age.is_some_and(|seconds| seconds > 600))
                && let Ok(leftover) = fs::File::open(entry.path())
                && leftover.try_lock().is_ok()
            {
                // What cannot be read is removed all the same, and only goes uncounted.
                let _ = walk(leftover.as_fd(), &mut |_, _, status| {
                    (files, bytes) = (files + 1, bytes + status.st_blocks as u64 * 512);
                    Ok(())
                });
                remove_tree(&entry.path()).cannot_at("remove", &entry.path())?;
            }
        }
        Ok((files, bytes))
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
