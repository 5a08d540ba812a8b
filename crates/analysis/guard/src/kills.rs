//! Processes that are killed.
//!
//! SIGKILL takes a task past its exit stop, and so past its last audit, if the task is already on its way out: as after
//! `kill $pid; kill -9 $pid`. So when one process of the box kills another, that is halted and audited first.

use std::sync::Arc;

use cordon_abi::nr;
use cordon_tracee::procfs::{self, Status};
use cordon_tracee::{Result, Stopped, Tid, await_report, halt, if_alive};
use parking_lot::Mutex;

use crate::space::{Space, Task};
use crate::{Guard, Mode};

/// Whom a signal is for, by ids inside the box.
#[derive(Clone, Copy)]
enum Target {
    /// A process, or the process of a thread.
    Process(u32),
    Group(u32),
    AllBut(u32),
}

impl Target {
    fn of(killer: &Stopped) -> Result<Option<Self>> {
        let (tid, first) = (killer.tid(), killer.registers.args()[0] as i32);
        Ok(match (killer.registers.syscall_number(), first) {
            (nr::pidfd_send_signal, descriptor) => {
                // The call itself fails if that is not open.
                let about = procfs::text(tid, &format!("fdinfo/{descriptor}")).unwrap_or_default();
                let ids = about.lines().find_map(|line| line.strip_prefix("NSpid:"));
                ids.and_then(|ids| ids.split_whitespace().next_back()?.parse().ok()).map(Self::Process)
            }
            (nr::kill, 0) => Some(Self::Group(Status::of(tid)?.inner_group)),
            (nr::kill, -1) => Some(Self::AllBut(Status::of(tid)?.inner_pid)),
            (nr::kill, ..-1) => Some(Self::Group(first.unsigned_abs())),
            _ => Some(Self::Process(first as u32)),
        })
    }

    /// Whether no task of the space would be left.
    fn covers(self, space: &Space) -> bool {
        let named = |id| space.tasks.values().find(|it| it.id == id || it.pid == id).map(|it| it.pid);
        let is_hit = |(tid, task): (&Tid, &Task)| match self {
            Self::Process(id) => named(id) == Some(task.pid),
            Self::Group(group) => Status::of(*tid).is_ok_and(|status| status.inner_group == group),
            Self::AllBut(own) => task.pid != own,
        };
        space.tasks.iter().all(is_hit)
    }
}

impl Guard {
    /// Returns the spaces that the call is about to end, halted.
    pub(crate) fn halt_victims(&self, killer: &Stopped) -> Result<Vec<Arc<Mutex<Space>>>> {
        let Some(target) = Target::of(killer)? else { return Ok(Vec::new()) };
        let mut victims = self.all_spaces();
        victims.retain(|space| {
            let space = space.lock();
            !space.is_settled && target.covers(&space)
        });
        halt(&Vec::from_iter(victims.iter().flat_map(|space| Vec::from_iter(space.lock().readers()))));
        Ok(victims)
    }

    /// Waits for the call to end. Whoever has survived it will run again, and has not had a last audit after all.
    pub(crate) fn release_survivors(&self, killer: Tid) -> Result<()> {
        let victims = std::mem::take(&mut *self.victims.lock());
        if !victims.is_empty() {
            await_report(killer)?;
        }
        for space in victims {
            let mut space = space.lock();
            for tid in Vec::from_iter(space.readers()) {
                let status = if_alive(Status::of(tid))?;
                space.is_settled &= status.is_none_or(|it| it.due().any(|signal| signal == libc::SIGKILL));
            }
        }
        Ok(())
    }

    /// The space has gone without a last audit. Nothing tells which of the output that waits was written from it.
    pub(crate) fn miss(&self, space: &Space) {
        let cause = format!("{:?} was killed as it ended, and missed its last audit", space.program);
        let is_ending = self.hooks.is_killed();
        if self.options.mode == Mode::BestEffort {
            return self.note_once(Vec::from_iter((!is_ending && self.is_open()).then_some(cause)));
        }
        self.state.lock().doubt.get_or_insert(cause);
        // A box that is ending anyway may have no more output, and then nothing is amiss.
        if !is_ending {
            self.fail_if_in_doubt();
        }
    }

    pub(crate) fn fail_if_in_doubt(&self) {
        let doubt = self.state.lock().doubt.clone();
        if let Some(cause) = doubt {
            self.fail(format_args!("{cause}\nrun it again, and give a process time to end before it is sent SIGKILL"));
        }
    }
}
