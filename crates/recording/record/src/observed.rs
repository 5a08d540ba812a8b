//! What the recorder does for an observer, which is the guard. The two share one tracker of dirty pages.

use std::time::Duration;

use cordon_abi::agent::MONITOR_CALL;
use cordon_abi::nr;
use cordon_tracee::{DirtyPages, Stopped, SyscallSite, TraceHooks, Until, is_killing};

use super::Recorder;
use super::space::Space;
use super::step::Step;
use super::task::Task;
use cordon_monitor::Result;

impl Recorder<'_> {
    /// Keeps the log up to date for as long as the observer keeps the box halted.
    pub fn await_observer(&mut self) -> Result<()> {
        while self.observer.as_ref().is_some_and(|observer| !observer.may_resume()) {
            self.drain_running()?;
            self.journal.tick()?;
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }
}

impl Step<'_, '_> {
    pub fn tell(&mut self, news: impl FnOnce(&dyn TraceHooks, &mut Stopped)) {
        let Some(observer) = &self.run.observer else { return };
        news(&**observer, &mut self.stopped);
        if !observer.may_resume() {
            // The step will resume it, and this stops it again before it runs an instruction.
            let _ = self.task.tid.interrupt();
        }
    }

    pub fn tell_of_start(&mut self) -> Result<()> {
        if self.run.observer.is_some() {
            let dirty = another_tracker(self.space, self.task, &mut self.stopped)?;
            self.tell(|observer, task| observer.started(task, dirty));
        }
        Ok(())
    }

    /// The child has a `space` if it does not share its parent's.
    pub fn tell_of_child(&mut self, child: &mut Task, stopped: &mut Stopped, space: Option<&mut Space>) -> Result<()> {
        if self.run.observer.is_some() {
            match space.map(|space| another_tracker(space, child, stopped)).transpose() {
                // It has run nothing, and reports its end next.
                Err(error) if error.is_gone() => {}
                dirty => {
                    let dirty = dirty?;
                    self.tell(|observer, parent| observer.spawned(parent.tid(), child.tid, dirty));
                }
            }
        }
        Ok(())
    }

    pub fn tell_of_call(&mut self, number: u32) {
        match number {
            nr::execve | nr::execveat => self.tell(|observer, task| observer.executing(task.tid())),
            nr::mmap | nr::mprotect => self.tell(|observer, task| observer.mapping(task)),
            _ => {}
        }
    }

    /// Resumes the task into the kernel.
    pub fn enter_observed(self, until: Until) -> Result<()> {
        let kills = self.task.call.is_some() && is_killing(&self.stopped.registers);
        let Some(observer) = self.run.observer.as_ref().filter(|_| kills) else {
            return Ok(self.stopped.resume(until)?);
        };
        observer.killing(&self.stopped);
        let resumed = self.stopped.resume(until);
        observer.killed(self.task.tid);
        Ok(resumed?)
    }

    /// An exec that succeeds returns in another space.
    pub fn tell_of_return(&mut self, number: u32) {
        if matches!(number, nr::execve | nr::execveat) {
            self.tell(|observer, task| observer.exec_failed(task.tid()));
        }
    }
}

fn another_tracker(space: &mut Space, task: &mut Task, stopped: &mut Stopped) -> Result<DirtyPages> {
    let dirty = match &mut space.dirty {
        Some(dirty) => dirty,
        none => none.insert(DirtyPages::new(stopped, SyscallSite::Filtered(MONITOR_CALL), task.pidfd()?)?),
    };
    Ok(dirty.another())
}
