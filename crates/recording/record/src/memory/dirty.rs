//! An address space's one tracker of dirty pages, which landmarks, checkpoints and the guard share.

use cordon_abi::agent::MONITOR_CALL;
use cordon_monitor::Result;
use cordon_monitor::layout::{OWN, SCRATCH};
use cordon_tracee::{DirtyPages, Stopped, SyscallSite};

use crate::pidfd::Pidfd;

/// Tracking slows the program down, so it starts only when someone needs it.
#[derive(Debug, Default)]
pub struct DirtyTracker {
    pages: Option<DirtyPages>,
    /// It has seen the mappings as they are.
    knows_mappings: bool,
}

impl DirtyTracker {
    pub fn mappings_changed(&mut self) {
        self.knows_mappings = false;
    }

    /// Starts to track, unless that has been done. This injects syscalls into `task`, which must be in none.
    pub fn start(&mut self, task: &mut Stopped, pidfd: &Pidfd) -> Result<&mut DirtyPages> {
        Ok(match &mut self.pages {
            Some(pages) => pages,
            none => none.insert(DirtyPages::new(task, SyscallSite::Filtered(MONITOR_CALL), pidfd.get()?)?),
        })
    }

    /// Makes sure of some tracker for a task that can no longer make the syscalls to set up a good one.
    pub fn start_without_syscalls(&mut self) {
        self.pages.get_or_insert_with(DirtyPages::without_marks);
    }

    /// Another handle on the tracker, if it has started.
    pub fn another(&self) -> Option<DirtyPages> {
        self.pages.as_ref().map(DirtyPages::another)
    }

    /// The same as [`Self::start`], and has the tracker watch all that is mapped.
    pub fn up_to_date(&mut self, task: &mut Stopped, pidfd: &Pidfd) -> Result<&mut DirtyPages> {
        let knew_mappings = std::mem::replace(&mut self.knows_mappings, true);
        let pages = self.start(task, pidfd)?;
        // The stack grows unannounced, which only the slow tracker needs to be told.
        if !knew_mappings || !pages.is_exact() {
            pages.watch(task.tid(), &[OWN, SCRATCH])?;
        }
        Ok(pages)
    }
}
