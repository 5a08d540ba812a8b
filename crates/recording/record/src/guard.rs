//! Telling the guard, if there is one, what the recorded tasks do.

use std::sync::Arc;

use cordon_abi::nr;
use cordon_monitor::Result;
use cordon_tracee::{DirtyPages, Signal, Stopped, Tid, TraceHooks, Until, defer, is_killing};

/// Without hooks, every method does nothing but what it must do to the task.
pub struct GuardLink(Option<Arc<dyn TraceHooks>>);

impl GuardLink {
    pub fn new(hooks: Option<Arc<dyn TraceHooks>>) -> Self {
        Self(hooks)
    }

    /// Whether anyone listens, and so needs trackers of dirty pages.
    pub fn is_present(&self) -> bool {
        self.0.is_some()
    }

    /// Lets the guard work on this thread. While this returns false, no task may be resumed.
    pub fn may_resume(&self) -> bool {
        self.0.as_ref().is_none_or(|hooks| hooks.may_resume())
    }

    /// Calls a hook during a stop of the task `tid`.
    fn notify(&self, tid: Tid, call: impl FnOnce(&dyn TraceHooks)) {
        let Some(hooks) = &self.0 else { return };
        call(&**hooks);
        if !hooks.may_resume() {
            // The driver will resume the task, and this stops it again before it runs an instruction.
            defer(tid.interrupt());
        }
    }

    pub fn started(&self, task: &mut Stopped, dirty: DirtyPages) {
        self.notify(task.tid(), |hooks| hooks.started(task, dirty));
    }

    pub fn spawned(&self, parent: Tid, child: Tid, dirty: Option<DirtyPages>) {
        self.notify(parent, |hooks| hooks.spawned(parent, child, dirty));
    }

    pub fn entering_syscall(&self, task: &Stopped, number: u32) {
        match number {
            nr::execve | nr::execveat => self.notify(task.tid(), |hooks| hooks.executing(task.tid())),
            nr::mmap | nr::mprotect => self.notify(task.tid(), |hooks| hooks.mapping(task)),
            _ => {}
        }
    }

    /// An exec that succeeds returns in another address space, and is not reported here.
    pub fn left_syscall(&self, tid: Tid, number: u32) {
        if matches!(number, nr::execve | nr::execveat) {
            self.notify(tid, |hooks| hooks.exec_failed(tid));
        }
    }

    pub fn faulted(&self, tid: Tid, signal: &Signal) {
        self.notify(tid, |hooks| hooks.faulted(tid, signal));
    }

    pub fn patching(&self, tid: Tid, address: u64, bytes: &[u8]) {
        self.notify(tid, |hooks| hooks.patching(tid, address, bytes));
    }

    pub fn exiting(&self, task: &Stopped) {
        self.notify(task.tid(), |hooks| hooks.exiting(task));
    }

    pub fn left(&self, tid: Tid) {
        if let Some(hooks) = &self.0 {
            hooks.left(tid);
        }
    }

    /// Resumes a task that is in a syscall. If that sends SIGKILL, the guard first has a last look at its victims.
    pub fn resume_in_syscall(&self, task: Stopped, until: Until) -> Result<()> {
        let Some(hooks) = self.0.as_ref().filter(|_| is_killing(&task.registers)) else {
            return Ok(task.resume(until)?);
        };
        let tid = task.tid();
        hooks.killing(&task);
        let resumed = task.resume(until);
        hooks.killed(tid);
        Ok(resumed?)
    }
}
