//! What a process does on each signal, as far as the recorder has to remember that.

use std::cell::RefCell;
use std::rc::Rc;

use cordon_monitor::Result;
use cordon_tracee::procfs::Status;
use cordon_tracee::{Signal, Tid, signal_bit};
use libc::{SIGSEGV, SIGSYS, SIGTRAP};

/// The signals that the recorder's own traps raise.
const TRAPS: [i32; 3] = [SIGSEGV, SIGTRAP, SIGSYS];

/// The kernel's `struct sigaction`. The default one is all zeros.
#[derive(Clone, Copy, Debug, Default)]
pub struct Action(pub [u8; 32]);

impl Action {
    fn word(&self, index: usize) -> u64 {
        u64::from_le_bytes(self.0.as_chunks().0[index])
    }

    pub fn handler(&self) -> u64 {
        self.word(0)
    }

    fn set_handler(&mut self, handler: u64) {
        self.0[..8].copy_from_slice(&handler.to_le_bytes());
    }

    fn is_one_shot(&self) -> bool {
        self.word(1) as i32 & libc::SA_RESETHAND != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// It is ignored, by the program's choice or by default.
    Ignored,
    /// It ends or stops the process.
    Default,
    Caught,
}

#[derive(Clone, Copy, Debug, Default)]
struct Table {
    /// The actions of the [`TRAPS`].
    traps: [Action; 3],
    /// The signals whose handlers have run since an action last changed, and those of them that were then still caught.
    /// These spare a fast timer a read of /proc at each tick.
    handled: u64,
    still_caught: u64,
    /// When a task last took a signal that it ignores.
    ignored_at: u64,
}

/// A task's handle on a table of actions, which the threads of a process share.
#[derive(Debug, Default)]
pub struct Actions(Rc<RefCell<Table>>);

fn trap_index(signal: i32) -> Option<usize> {
    TRAPS.iter().position(|it| *it == signal)
}

/// Whether the recorder's own traps raise this signal, so that its action is kept.
pub fn is_trap(signal: i32) -> bool {
    TRAPS.contains(&signal)
}

impl Actions {
    /// After exec, only what was ignored still is.
    pub fn after_exec(status: &Status) -> Self {
        let mut table = Table::default();
        for (action, signal) in table.traps.iter_mut().zip(TRAPS) {
            if status.ignores(signal) {
                action.set_handler(libc::SIG_IGN as u64);
            }
        }
        Self(Rc::new(RefCell::new(table)))
    }

    /// The handle for a new task, which with `CLONE_SIGHAND` shares the table and otherwise gets a copy.
    pub fn for_child(&self, is_shared: bool) -> Self {
        Self(if is_shared { Rc::clone(&self.0) } else { Rc::new(RefCell::clone(&self.0)) })
    }

    /// What the kernel will do with a signal for which the task `tid` is stopped.
    pub fn disposition(&self, tid: Tid, signal: &Signal) -> Result<Disposition> {
        let (number, mut table) = (signal.number(), self.0.borrow_mut());
        // The kernel resets the action of a fault that is blocked.
        if table.still_caught & signal_bit(number) != 0 && !signal.is_fault() {
            return Ok(Disposition::Caught);
        }
        let status = Status::of(tid)?;
        if !status.catches(number) {
            return Ok(if status.ignores(number) { Disposition::Ignored } else { Disposition::Default });
        }
        table.still_caught |= table.handled & signal_bit(number);
        Ok(Disposition::Caught)
    }

    /// Notes that the kernel has entered the signal's handler.
    pub fn note_handled(&self, signal: i32) {
        let mut table = self.0.borrow_mut();
        table.handled |= signal_bit(signal);
        if let Some(index) = trap_index(signal).filter(|index| table.traps[*index].is_one_shot()) {
            table.traps[index].set_handler(libc::SIG_DFL as u64);
        }
    }

    pub fn note_ignored(&self, now: u64) {
        self.0.borrow_mut().ignored_at = now;
    }

    /// Whether any task with this table has taken a signal that it ignores, at `time` or later.
    pub fn has_ignored_since(&self, time: u64) -> bool {
        self.0.borrow().ignored_at >= time
    }

    /// Notes that the action of `signal` may have changed. `read` gives the new one, if it did, and is called only for
    /// a signal whose action is kept.
    pub fn note_change(&self, signal: i32, read: impl FnOnce() -> Option<Action>) {
        let mut table = self.0.borrow_mut();
        (table.handled, table.still_caught) = (0, 0);
        if let Some(index) = trap_index(signal)
            && let Some(action) = read()
        {
            table.traps[index] = action;
        }
    }

    /// The program's action for one of the [`TRAPS`], and the default one for any other signal.
    pub fn of_trap(&self, signal: i32) -> Action {
        trap_index(signal).map_or(Action::default(), |index| self.0.borrow().traps[index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn action(handler: u64, flags: i32) -> Action {
        Action([handler, u64::from(flags as u32), 0, 0].map(u64::to_le_bytes).concat().try_into().unwrap())
    }

    #[test]
    fn a_one_shot_handler_is_reset_for_threads_but_not_for_forks() {
        let parent = Actions::default();
        parent.note_change(SIGSEGV, || Some(action(0x1000, libc::SA_RESETHAND)));
        parent.note_change(SIGTRAP, || Some(action(0x2000, libc::SA_SIGINFO)));
        let (thread, fork) = (parent.for_child(true), parent.for_child(false));
        parent.note_handled(SIGSEGV);
        parent.note_handled(SIGTRAP);
        assert_eq!(TRAPS.map(|signal| thread.of_trap(signal).handler()), [0, 0x2000, 0]);
        assert_eq!(TRAPS.map(|signal| fork.of_trap(signal).handler()), [0x1000, 0x2000, 0]);
    }
}
