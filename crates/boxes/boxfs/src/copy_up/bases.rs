//! Telling the writer of base versions what each call is about to change.

use std::io;

use cordon_changes::{BaseWriter, Intent};
use parking_lot::Mutex;
use rustix::fs::RenameFlags;

use super::calls::{Call, Named, Place, Unreadable};
use super::resolve::Resolver;

pub(super) struct BaseNotes {
    paths: Resolver,
    writer: Mutex<BaseWriter>,
}

impl BaseNotes {
    pub fn new(paths: Resolver, writer: BaseWriter) -> Self {
        Self { paths, writer: Mutex::new(writer) }
    }

    /// Fails only if it cannot even be noted that something was missed.
    pub fn note(&self, call: &Result<Option<Call>, Unreadable>) -> io::Result<()> {
        match call {
            Ok(None) => Ok(()),
            Ok(Some(call)) => self.note_call(call).or_else(|_| self.writer.lock().note_gap()),
            Err(Unreadable) => self.writer.lock().note_gap(),
        }
    }

    fn note_call(&self, call: &Call) -> io::Result<()> {
        match call {
            Call::Write { file, truncates: false, appends: true } => {
                match self.paths.real_path(file)?.map_or_else(|| self.paths.real_name(file), |path| Ok(Some(path)))? {
                    Some(path) => self.writer.lock().before_append(self.paths.root(), &path),
                    None => Ok(()),
                }
            }
            Call::Write { file, truncates, .. } => {
                self.note_file(file, if *truncates { Intent::Overwrite } else { Intent::Write })
            }
            Call::Chmod { file, .. } | Call::Touch(file) | Call::AlterOpen(file) => self.note_file(file, Intent::Alter),
            Call::Chown { named: Named::WritableDescriptor, .. } => Ok(()),
            Call::Chown { file: Some(file), .. } | Call::Link { from: file, .. } => self.note_file(file, Intent::Alter),
            Call::Remove(file) => self.note_file(file, Intent::Remove),
            Call::Rename { from, to, flags } => {
                let (Some(old), Some(new)) = (self.paths.real_name(from)?, self.paths.real_name(to)?) else {
                    return Ok(());
                };
                let mut bases = self.writer.lock();
                bases.before_rename(self.paths.root(), &old, &new)?;
                match flags.contains(RenameFlags::EXCHANGE) {
                    true => bases.before_rename(self.paths.root(), &new, &old),
                    false => bases.before_change(self.paths.root(), &new, Intent::Overwrite),
                }
            }
            Call::Chown { file: None, .. } | Call::CheckWritable { .. } => Ok(()),
        }
    }

    fn note_file(&self, file: &Place, intent: Intent) -> io::Result<()> {
        self.paths
            .real_path(file)?
            .map_or(Ok(()), |path| self.writer.lock().before_change(self.paths.root(), &path, intent))
    }
}
