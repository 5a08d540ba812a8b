//! What a box's service printed. The service writes to a pipe, since a host file must never be open in a box.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use cordon_base::{Context, Result};

use crate::{Stdio, StoredBox};

/// When the log reaches this size it replaces the older one, so a service cannot fill the disk by talking.
const LIMIT: u64 = 16 << 20;

/// The two files of a box's log, the older first. Either may be missing.
pub fn log_paths(stored: &StoredBox) -> [PathBuf; 2] {
    ["output.old", "output"].map(|name| stored.path().join(name))
}

pub(super) struct Log {
    pipe: PipeWriter,
    scribe: JoinHandle<()>,
}

impl Log {
    pub fn open(stored: &StoredBox) -> Result<Self> {
        let paths = log_paths(stored);
        let file = append_to(&paths[1]).cannot_at("open", &paths[1])?;
        let (from, pipe) = io::pipe().cannot("make a pipe")?;
        let scribe = thread::Builder::new().name("log".into()).spawn(move || copy(from, file, &paths));
        Ok(Self { pipe, scribe: scribe.cannot("start a thread")? })
    }

    /// Streams for a service: empty input, and both outputs to the log.
    pub fn stdio(&self) -> io::Result<Stdio> {
        let streams = [io::pipe()?.0.into(), self.pipe.try_clone()?.into(), self.pipe.try_clone()?.into()];
        Ok(Stdio { streams, terminal: None, in_foreground: false })
    }

    pub fn note(&self, note: &str) {
        let _ = (&self.pipe).write_all(format!("cordon: {}\n", note.replace('\n', "\n  ")).as_bytes());
    }

    /// Waits until everything is written. The box's processes must be gone.
    pub fn close(self) {
        drop(self.pipe);
        let _ = self.scribe.join();
    }
}

fn append_to(path: &PathBuf) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

/// Goes on reading when the disk is full: losing output is better than stopping the service.
fn copy(mut from: PipeReader, mut file: File, [older, newer]: &[PathBuf; 2]) {
    let mut size = file.metadata().map_or(0, |found| found.len());
    let mut chunk = [0; 8192];
    while let Ok(length @ 1..) = from.read(&mut chunk) {
        if size >= LIMIT
            && let Ok(fresh) = fs::rename(newer, older).and_then(|()| append_to(newer))
        {
            (file, size) = (fresh, 0);
        }
        if size < LIMIT && file.write_all(&chunk[..length]).is_ok() {
            size += length as u64;
        }
    }
}
