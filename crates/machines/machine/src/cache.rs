//! What is slow to make and the same for everyone: the default guest, and kernels that have booted.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Diagnostic, OrLog, Result, durable};

/// It may be deleted at any time. Machines keep their own links to what they need.
#[derive(Clone, Debug)]
pub struct Cache(PathBuf);

impl Cache {
    /// `$CORDON_CACHE`, `$XDG_CACHE_HOME/cordon` or `~/.cache/cordon`.
    pub fn open() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let usual =
            || Some(variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("cordon"));
        let path = variable("CORDON_CACHE").or_else(usual).and_then(|path| std::path::absolute(path).ok());
        path.map(Self).ok_or_else(|| Diagnostic::new("there is no home directory for the cache", "set CORDON_CACHE"))
    }

    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The directory `name`. Unless it has all of `files`, `make` fills an empty one, while any other cordon that wants it
    /// waits.
    pub(crate) fn entry(&self, name: &str, files: &[&str], make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let [path, draft, lock] = ["", ".new", ".lock"].map(|suffix| self.0.join(format!("{name}{suffix}")));
        // Whoever deletes the cache may stop half way, or take only its oldest files.
        let is_whole = || files.iter().all(|file| fs::metadata(path.join(file)).is_ok_and(|it| it.len() > 0));
        if is_whole() {
            return Ok(path);
        }
        let lock = DirBuilder::new().recursive(true).mode(0o700).create(&self.0).and_then(|()| File::create(lock));
        let _lock = lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(|error| {
            Diagnostic::new(
                format_args!("cannot use {:?} as the cache: {error}", self.0),
                "set CORDON_CACHE to a folder that you can write",
            )
        })?;
        if !is_whole() {
            cordon_sys::tree::remove_tree(&path).cannot_at("remove", &path)?;
            cordon_sys::tree::remove_tree(&draft).and_then(|()| fs::create_dir(&draft)).cannot_at("make", &draft)?;
            make(&draft).inspect_err(|_| {
                cordon_sys::tree::remove_tree(&draft).or_log("remove an unfinished entry of the cache");
            })?;
            let published = durable::sync_tree(&draft).and_then(|()| fs::rename(&draft, &path));
            published.and_then(|()| durable::sync(&self.0)).cannot_at("make", &path)?;
        }
        Ok(path)
    }
}
