//! As much of ptrace as a program needs to stop its own threads and read their registers, which leak checkers do.
//!
//! The kernel allows a task one tracer, so the guard's does this work itself, within one address space. An attached
//! task's next stop is put aside until it is detached.

use std::collections::HashMap;

use cordon_abi::command::ptrace::{PTRACE_ATTACH, PTRACE_DETACH, PTRACE_GETREGS, PTRACE_GETREGSET};
use cordon_abi::{errno, nr};
use cordon_tracee::{Memory, Stop, Stopped, Tid, halt};
use libc::{EFAULT, EINVAL, EPERM, ESRCH, NT_PRFPREG, NT_PRSTATUS, SIGSTOP, W_STOPCODE};

use crate::space::SpaceTable;

#[derive(Default)]
pub struct Attachments {
    attached: HashMap<Tid, Attachment>,
    /// The stops of tasks that have been detached, which are yet to be handled.
    released: Vec<(Stopped, Stop)>,
}

struct Attachment {
    tracer: Tid,
    /// The attached task's id inside the box.
    id: u32,
    /// A wait has told the tracer that it has stopped.
    is_reported: bool,
    stop: Option<(Stopped, Stop)>,
}

impl Attachments {
    /// Keeps the stop of a task that is attached, and gives back any other.
    pub fn unless_attached(&mut self, task: Stopped, stop: Stop) -> Option<(Stopped, Stop)> {
        match self.attached.get_mut(&task.tid()) {
            Some(attachment) if !matches!(stop, Stop::Exiting(_) | Stop::Executed(_)) => {
                attachment.stop = Some((task, stop));
                None
            }
            Some(attachment) => {
                attachment.stop = None;
                Some((task, stop))
            }
            None => Some((task, stop)),
        }
    }

    pub fn next_released(&mut self) -> Option<(Stopped, Stop)> {
        self.released.pop()
    }

    /// Forgets a task that has ended, and lets go of all that it had attached.
    pub fn forget(&mut self, tid: Tid) {
        self.attached.remove(&tid);
        self.released.extend(self.attached.extract_if(|_, it| it.tracer == tid).filter_map(|(_, it)| it.stop));
    }

    /// Does the work of the `ptrace` or `wait4` at whose entry `task` stands, and returns its result. With `None`, the
    /// kernel is to answer.
    pub fn answer(&mut self, task: &Stopped, spaces: &SpaceTable) -> Option<i64> {
        let (tracer, [first, second, third, fourth, ..]) = (task.tid(), task.registers.args());
        let memory = Memory::of(tracer);
        let outcome = |is_stored: bool, result: i64| if is_stored { result } else { errno::result(EFAULT) };
        if task.registers.syscall_number() == nr::wait4 {
            let is_wanted = |it: &Attachment| it.id == first as u32 || first as i32 == -1;
            let found =
                self.attached.values_mut().find(|it| it.tracer == tracer && !it.is_reported && is_wanted(it))?;
            found.is_reported = true;
            let is_stored = second == 0 || memory.write(second, &W_STOPCODE(SIGSTOP).to_le_bytes());
            return Some(outcome(is_stored, found.id.into()));
        }
        if first as u32 == PTRACE_ATTACH {
            return self.attach(tracer, second as u32, spaces);
        }
        let (&tid, _) = self.attached.iter().find(|(_, it)| it.tracer == tracer && it.id == second as u32)?;
        if first as u32 == PTRACE_DETACH {
            self.released.extend(self.attached.remove(&tid)?.stop);
            return Some(0);
        }
        let Some(halted) = halt(&[tid]).pop() else { return Some(errno::result(ESRCH)) };
        let general = halted.registers.0.map(u64::to_le_bytes).concat();
        Some(match (first as u32, third as i32) {
            (PTRACE_GETREGS, _) => outcome(memory.write(fourth, &general), 0),
            (PTRACE_GETREGSET, NT_PRSTATUS) => outcome(store_in_vector(&memory, fourth, &general), 0),
            (PTRACE_GETREGSET, NT_PRFPREG) => outcome(store_in_vector(&memory, fourth, &halted.extended.fxsave()), 0),
            (PTRACE_GETREGSET, _) => errno::result(EINVAL),
            _ => errno::result(EPERM),
        })
    }

    fn attach(&mut self, tracer: Tid, id: u32, spaces: &SpaceTable) -> Option<i64> {
        let space = spaces.get(tracer)?;
        let tid = {
            let tasks = &space.lock().tasks;
            let own = tasks.get(&tracer)?.pid;
            *tasks.iter().find(|(tid, it)| it.id == id && it.pid != own && !self.attached.contains_key(tid))?.0
        };
        // It runs no further instruction, even if the kernel keeps it waiting for longer than this does.
        halt(&[tid]);
        self.attached.insert(tid, Attachment { tracer, id, is_reported: false, stop: None });
        Some(0)
    }
}

/// Puts what fits in the buffer of the `iovec` at `address`, and sets its length. Returns false if either is bad.
fn store_in_vector(memory: &Memory, address: u64, bytes: &[u8]) -> bool {
    memory.fitting(address, bytes).is_some_and(|stores| stores.iter().all(|(at, bytes)| memory.write(*at, bytes)))
}
