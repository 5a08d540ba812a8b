//! Locks with priority inheritance, whose words the kernel writes on behalf of tasks that wait.
//!
//! Most such writes are made by a syscall that keeps the turn, and are logged as its output. Two are not. A task marks
//! the lock on its way to sleep, and takes it over on waking when the owner has died. Each time, no task gets the turn
//! until the waiter has come to rest and its lock has been logged.

use cordon_abi::Role;
use cordon_log::schema::Act;
use cordon_tracee::{Memory, Tid, defer, procfs};

use crate::current::Current;
use crate::journal::Journal;
use crate::next::Verdict;
use crate::schedule::scheduler::Scheduler;
use crate::syscall::Syscall;
use crate::task::Task;

/// At a syscall's entry, refuses such a lock to variants. The C library then says so when one is made.
pub fn prepare(current: &Current, syscall: &Syscall) -> Verdict {
    if !current.space.has_followers || syscall.shape.position(Role::Lock).is_none() {
        return Verdict::Allow;
    }
    let reason = "the kernel would mark only the leader's";
    Verdict::refuse(current.warnings, "in lockstep, a lock with priority inheritance", reason, libc::ENOSYS)
}

/// If `task` is in a syscall on such a lock, waits for it to come to rest and logs the lock. No task may be running in
/// its group, and the entry of the syscall must have been logged.
pub fn settle(task: &Task, journal: &mut Journal, scheduler: &mut Scheduler) {
    let Some(address) = task.syscall.as_ref().and_then(|it| it.shape.arg(Role::Lock, &it.args)) else { return };
    scheduler.group(task.ids.stream).note_pi_waiter();
    await_rest(task.ids.tid);
    let word = Memory::of(task.ids.tid).bytes(address, 4);
    if !word.is_empty() {
        let mut event = task.blank_event();
        event.act(Act::write(address, word));
        journal.log(event, scheduler);
    }
}

/// This takes microseconds, since the task has only a lock to look at before it sleeps or stops.
fn await_rest(tid: Tid) {
    while defer(procfs::is_busy(tid)) == Some(true) {
        std::thread::yield_now();
    }
}
