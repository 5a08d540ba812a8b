//! A file that the user has asked for, which appears whole or not at all, and is on disk once it is finished.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cordon_base::{draft, durable, escape};
use cordon_log::Scratch;
use cordon_store::Home;

/// It holds what a run read and wrote, secrets included, so only its owner may read it.
pub struct Draft {
    pub out: BufWriter<File>,
    path: PathBuf,
    /// `None` for a pipe or a device, which is written as it is.
    unfinished: Option<draft::Draft>,
    /// Tells `gc` what to remove if this process is killed.
    _note: Option<Scratch>,
}

/// Whether this is `-`, which means standard input or output.
pub fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Whether this names a descriptor that cordon was given.
pub fn is_descriptor(path: &Path) -> bool {
    is_standard_stream(path) || path.starts_with("/dev/fd") || path == Path::new("/dev/stdout")
}

impl Draft {
    /// `-` means standard output.
    pub fn of(path: &Path, home: &Home) -> Result<Self> {
        Self::open(path, home).with_context(|| format!("cannot write {}", escape(path)))
    }

    fn open(path: &Path, home: &Home) -> io::Result<Self> {
        let (file, unfinished, note) = if is_standard_stream(path) {
            (io::stdout().as_fd().try_clone_to_owned()?.into(), None, None)
        } else if is_descriptor(path) || path.exists() && !path.is_file() {
            (File::options().append(true).open(path)?, None, None)
        } else {
            let name = draft::Draft::passing_name_in(durable::directory_of(path))?;
            // It must work without the note, since exporting is how one saves what is on a full state disk.
            let note = Scratch::new(&cordon_runtime::catalog(home)).ok().filter(|it| it.adopt_draft(&name).is_ok());
            let unfinished = draft::Draft::with_passing_name(name)?;
            (unfinished.file().try_clone()?, Some(unfinished), note)
        };
        Ok(Self { out: BufWriter::new(file), path: path.into(), unfinished, _note: note })
    }

    pub fn finish(mut self) -> Result<()> {
        let finished = self.out.flush().and_then(|()| match self.unfinished {
            Some(unfinished) => unfinished.publish(&self.path),
            // Standard output may be a file.
            None => durable::sync_file(self.out.get_ref()),
        });
        finished.with_context(|| format!("cannot write {}", escape(&self.path)))
    }
}
