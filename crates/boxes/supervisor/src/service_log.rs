//! What a box's service printed. The service writes to a pipe, since a host file must never be open in a box.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use cordon_base::logging::RotatingFile;
use cordon_base::{Context, OrLog, Result};
use cordon_store::StoredBox;

use crate::Stdio;

/// When the log reaches this size it replaces the older one, so a service cannot fill the disk by talking.
const LIMIT: u64 = 16 << 20;

/// The two files of a box's log, the older first. Either may be missing.
pub fn log_paths(stored: &StoredBox) -> [PathBuf; 2] {
    ["output.old", "output"].map(|name| stored.path().join(name))
}

pub(crate) struct ServiceLog {
    pipe: PipeWriter,
    writer: JoinHandle<()>,
    deferred: Vec<String>,
}

impl ServiceLog {
    pub fn open(stored: &StoredBox) -> Result<Self> {
        let paths = log_paths(stored);
        let file = RotatingFile::open(paths.clone(), LIMIT).cannot_at("open", &paths[1])?;
        let (from, pipe) = io::pipe().cannot("make a pipe")?;
        let writer = thread::Builder::new().name("log".into()).spawn(move || copy(from, file));
        Ok(Self { pipe, writer: writer.cannot("start a thread")?, deferred: Vec::new() })
    }

    /// Streams for a service: empty input, and both outputs to the log.
    pub fn stdio(&self) -> io::Result<Stdio> {
        let streams = [io::pipe()?.0.into(), self.writer()?.into(), self.writer()?.into()];
        Ok(Stdio::plain(streams))
    }

    /// A way into the log, which must be closed before the log can be.
    pub fn writer(&self) -> io::Result<PipeWriter> {
        self.pipe.try_clone()
    }

    pub fn note(&self, note: &str) {
        let line = format!("cordon: {}\n", note.replace('\n', "\n  "));
        (&self.pipe).write_all(line.as_bytes()).or_log("add to the service's log");
    }

    /// Keeps a note for [`Self::write_deferred`], so that it comes after output that is still on its way.
    pub fn defer(&mut self, note: &str) {
        self.deferred.push(note.into());
    }

    pub fn write_deferred(&mut self) {
        for note in std::mem::take(&mut self.deferred) {
            self.note(&note);
        }
    }

    /// Waits until everything is written. The box's processes must be gone.
    pub fn close(self) {
        drop(self.pipe);
        self.writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

/// Goes on reading when the disk is full: losing output is better than stopping the service.
fn copy(mut from: PipeReader, mut file: RotatingFile) {
    let mut chunk = [0; 8192];
    let mut was_failing = false;
    while let Ok(length @ 1..) = from.read(&mut chunk) {
        let appended = file.append(&chunk[..length]);
        if !std::mem::replace(&mut was_failing, appended.is_err()) {
            appended.or_log("keep the service's output");
        }
    }
}
