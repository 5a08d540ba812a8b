//! A file that the user has asked for, which appears whole or not at all.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cordon_changes::escape;
use tempfile::{NamedTempFile, TempPath};

/// It holds what a run read and wrote, secrets included, so only its owner may read it.
pub struct Draft {
    pub out: BufWriter<File>,
    path: PathBuf,
    /// `None` for a pipe or a device, which is written as it is.
    passing_name: Option<TempPath>,
}

impl Draft {
    /// `-` means standard output.
    pub fn of(path: &Path) -> Result<Self> {
        let opened = if path == Path::new("-") {
            std::io::stdout().as_fd().try_clone_to_owned().map(|out| (out.into(), None))
        } else if path.starts_with("/dev/fd") || path == Path::new("/dev/stdout") || path.exists() && !path.is_file() {
            File::options().append(true).open(path).map(|file| (file, None))
        } else {
            let draft = NamedTempFile::new_in(path.parent().unwrap_or(path)).map_err(|error| error.kind().into());
            draft.map(NamedTempFile::into_parts).map(|(file, name)| (file, Some(name)))
        };
        let (file, passing_name) = opened.with_context(|| format!("cannot write {}", escape(path)))?;
        Ok(Self { out: BufWriter::new(file), path: path.into(), passing_name })
    }

    pub fn finish(mut self) -> Result<()> {
        let publish = |name: TempPath| name.persist(&self.path).map_err(|failure| failure.error);
        let finished = self.out.flush().and_then(|()| self.passing_name.map_or(Ok(()), publish));
        finished.with_context(|| format!("cannot write {}", escape(&self.path)))
    }
}
