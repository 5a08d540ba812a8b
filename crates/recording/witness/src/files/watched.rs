//! One file that may be open for writing.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use cordon_log::schema::{Subject, Testimony};
use cordon_sys::tree::fd_path;
use rustix::fs::{Mode, OFlags, open};

use super::extents::read;
use super::shadow::Shadow;
use super::workspace::Workspace;
use crate::doubt::{Doubt, Span};
use crate::findings::{EXCERPT, Findings};

#[derive(Debug)]
pub(super) enum Expected {
    Shadow(Shadow),
    /// Programs change it through their memory, as this shared object, so only a replay can say what it must hold.
    Object(u32),
    /// The log has been found wrong about it, or it cannot be followed.
    Nothing,
}

#[derive(Debug)]
pub(super) struct Watched {
    /// It only names the file if that could not be opened for reading.
    handle: File,
    is_readable: bool,
    /// A program may have a write lease on it, which opening it would break.
    pub is_leased: bool,
    pub expected: Expected,
    /// The latest write, or before any, the open.
    pub latest: Span,
    /// The claims that came from other files lie within this.
    pub copied: Range<u64>,
    pub doubt: Option<Doubt>,
    /// When it is next asked whether anyone can write to it, in microseconds.
    pub next_look: u64,
}

/// Opens a file again, so that neither its access time nor a program's lease on it has a part.
fn reopen(file: impl AsFd) -> io::Result<File> {
    let with = |flags| open(fd_path(&file), flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    Ok(with(OFlags::NOATIME).or_else(|_| with(OFlags::empty()))?.into())
}

fn name_only(file: impl AsFd) -> io::Result<File> {
    Ok(open(fd_path(&file), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into())
}

impl Watched {
    /// Starts to watch a file that has `size` bytes. `file` is a descriptor of a program's, and is not kept.
    pub fn new(file: BorrowedFd, size: u64, opener: Span, workspace: Arc<Workspace>) -> io::Result<Self> {
        let readable = reopen(file);
        Ok(Self {
            is_readable: readable.is_ok(),
            is_leased: false,
            handle: readable.or_else(|_| name_only(file))?,
            expected: Expected::Shadow(Shadow::new(size, workspace)),
            latest: Span { until: 0, ..opener },
            copied: 0..0,
            doubt: None,
            next_look: 0,
        })
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(self.handle.metadata()?.len())
    }

    /// A program may make a file unreadable until it has written it.
    pub fn real(&mut self) -> io::Result<&File> {
        if self.is_leased {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        if !self.is_readable {
            (self.handle, self.is_readable) = (reopen(&self.handle)?, true);
        }
        Ok(&self.handle)
    }

    /// Closes the file while a program may have a write lease, which the kernel gives on none that is open elsewhere.
    pub fn make_way_for_lease(&mut self) -> io::Result<()> {
        (self.handle, self.is_readable, self.is_leased) = (name_only(&self.handle)?, false, true);
        Ok(())
    }

    /// Whether the kernel says that nobody has it open or mapped for writing.
    pub fn is_released(&mut self) -> bool {
        self.real().is_ok_and(|real| cordon_sys::lease::has_writers(real) == Some(false))
    }

    /// Does some work on the shadow, if there is one. If that fails, the file is given up.
    pub fn with_shadow<T>(
        &mut self,
        findings: &mut Findings,
        work: impl FnOnce(&mut Shadow, &mut Self) -> io::Result<T>,
    ) -> Option<T> {
        let mut expected = std::mem::replace(&mut self.expected, Expected::Nothing);
        let outcome =
            if let Expected::Shadow(shadow) = &mut expected { work(shadow, self).map(Some) } else { Ok(None) };
        match outcome {
            Ok(_) => self.expected = expected,
            Err(ref error) => {
                let doubt = if error.kind() == io::ErrorKind::Interrupted { Doubt::Stopped } else { Doubt::Unreadable };
                self.testify(Some(doubt), Testimony::default(), findings);
            }
        }
        outcome.unwrap_or(None)
    }

    /// Compares a range with the shadow, and the two sizes. No write may be under way.
    pub fn compare(&mut self, range: Range<u64>, findings: &mut Findings) {
        let difference = self.with_shadow(findings, |shadow, file| {
            let (seen, logged) = (file.size()?, shadow.size());
            let differs = if shadow.known() == 0 { None } else { shadow.first_difference(file.real()?, range)? };
            let Some(offset) = differs.or((seen != logged).then_some(seen.min(logged))) else { return Ok(None) };
            // The sizes alone may contradict the log of a file that cannot be read.
            let excerpt = file.real().and_then(|real| read(real, offset..offset + EXCERPT as u64)).unwrap_or_default();
            Ok(Some(Testimony { seen, logged, offset: Some(offset), excerpt, ..Testimony::default() }))
        });
        if let Some(testimony) = difference.flatten() {
            let is_copied = testimony.seen == testimony.logged
                && testimony.offset.is_some_and(|offset| self.copied.contains(&offset));
            self.testify(self.doubt.or(is_copied.then_some(Doubt::Copy)), testimony, findings);
        }
    }

    /// Says the last word on the file.
    pub fn testify(&mut self, doubt: Option<Doubt>, testimony: Testimony, findings: &mut Findings) {
        // A path may be too long for the kernel to tell.
        let name = std::fs::read_link(fd_path(&self.handle)).unwrap_or_default().into_os_string().into_vec();
        findings.add(Subject::File, doubt, Testimony { name, pid: self.latest.pid, ..testimony });
        self.expected = Expected::Nothing;
    }
}
