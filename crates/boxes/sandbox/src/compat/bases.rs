//! Telling the writer of base versions what each call is about to change.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use cordon_changes::{BaseWriter, Intent};
use parking_lot::MutexGuard;
use rustix::fs::{OFlags, RenameFlags, fstatfs};
use rustix::io::Errno;

use super::calls::{Call, Place, Unreadable};
use super::{Helper, Needs};
use crate::tree::fd_path;

impl Helper {
    /// Fails only if it cannot even be noted that something was missed.
    pub(super) fn note_bases(&self, call: &Result<Option<Call>, Unreadable>) -> io::Result<()> {
        match call {
            Ok(None) => Ok(()),
            Ok(Some(call)) => self.note_call(call).or_else(|_| self.bases().note_gap()),
            Err(Unreadable) => self.bases().note_gap(),
        }
    }

    fn note_call(&self, call: &Call) -> io::Result<()> {
        match call {
            Call::Write { file, truncates: false, appends: true } => {
                match self.real_path(file)?.map_or_else(|| self.real_name(file), |path| Ok(Some(path)))? {
                    Some(path) => self.bases().before_append(self.root.as_fd(), &path),
                    None => Ok(()),
                }
            }
            Call::Write { file, truncates, .. } => {
                self.note(file, if *truncates { Intent::Overwrite } else { Intent::Write })
            }
            Call::Alter(file) | Call::Touch(file) | Call::AlterOpen(file) => self.note(file, Intent::Alter),
            Call::Chown { file: Some(file), .. } | Call::Link { from: file, .. } => self.note(file, Intent::Alter),
            Call::Remove(file) => self.note(file, Intent::Remove),
            Call::Rename { from, to, flags } => {
                let (Some(old), Some(new)) = (self.real_name(from)?, self.real_name(to)?) else { return Ok(()) };
                let mut bases = self.bases();
                bases.before_rename(self.root.as_fd(), &old, &new)?;
                match flags.contains(RenameFlags::EXCHANGE) {
                    true => bases.before_rename(self.root.as_fd(), &new, &old),
                    false => bases.before_change(self.root.as_fd(), &new, Intent::Overwrite),
                }
            }
            Call::Chown { file: None, .. } | Call::CheckWritable { .. } => Ok(()),
        }
    }

    fn note(&self, file: &Place, intent: Intent) -> io::Result<()> {
        self.real_path(file)?.map_or(Ok(()), |path| self.bases().before_change(self.root.as_fd(), &path, intent))
    }

    /// The path, with no link in it, of what is at `place`. `None` if nothing is, or nothing that an overlay holds.
    pub(super) fn real_path(&self, place: &Place) -> io::Result<Option<PathBuf>> {
        match self.resolve(&place.path, if place.follow { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW }) {
            Ok(file) if fstatfs(&file)?.f_type == libc::OVERLAYFS_SUPER_MAGIC => {
                std::fs::read_link(fd_path(&file)).map(Some)
            }
            Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            // Only with `--root` may the box enter a folder that its supervisor may not.
            Err(Errno::ACCESS) if self.needs == Needs::User => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// As [`Self::real_path`], for a name that need not exist.
    pub(super) fn real_name(&self, place: &Place) -> io::Result<Option<PathBuf>> {
        let Some((folder, name)) = place.path.parent().zip(place.path.file_name()) else { return Ok(None) };
        Ok(self.real_path(&Place { path: folder.into(), follow: true })?.map(|folder| folder.join(name)))
    }

    fn bases(&self) -> MutexGuard<'_, BaseWriter> {
        self.bases.lock()
    }
}
