//! Waits that were cut short before they had done anything.
//!
//! The kernel repeats most by itself. The rest fail with EINTR, and the recorder has those repeated too.

use cordon_abi::errno::{self, EINTR, ERESTARTNOHAND};
use cordon_abi::{Class, Role, nr, socket};
use cordon_monitor::{Result, now};
use cordon_tracee::Stop;

use super::state::CutWait;
use super::{limit, resume};
use crate::current::Current;
use crate::next::Verdict;
use crate::schedule::scheduler::Scheduler;
use crate::signal::kernel;
use crate::syscall::Syscall;
use crate::task::Task;

/// Takes each stop of a task.
pub fn stopped(task: &mut Task, stop: Stop) {
    if let Some(cut) = &mut task.cut_wait {
        cut.was_stopped |= stop == Stop::JobControl || matches!(stop, Stop::Signal(it) if it.number() == libc::SIGSTOP);
    }
}

/// At a syscall's entry, fails it if that is owed from an earlier one.
pub fn prepare(current: &mut Current, syscall: &Syscall) -> Verdict {
    if current.task.cut_wait.take_if(|cut| cut.was_stopped && cut.result == errno::result(EINTR)).is_some() {
        return Verdict::fail(EINTR);
    }
    resume::take_owed_error(current, syscall).map_or(Verdict::Allow, Verdict::Return)
}

/// Readies a syscall that is about to go into the kernel. One that repeats another gets only what is left of its time,
/// and of its data.
pub fn begin(current: &mut Current, syscall: &mut Syscall, scheduler: &mut Scheduler) -> Result<()> {
    if syscall.number == nr::recvmsg && socket::waits_for_all(syscall.number, &syscall.args) {
        syscall.wait.control_room = current.space.memory.word(syscall.args[1].wrapping_add(40)).unwrap_or(0);
    }
    let Some(cut) = current.task.cut_wait.take() else { return Ok(()) };
    syscall.wait.since = Some(cut.since).filter(|since| *since != 0);
    if let Some(index) = syscall.shape.position(Role::Millis).filter(|index| syscall.args[*index] as i32 > 0) {
        let mut args = current.stopped.registers.args();
        let waited = syscall.began.saturating_sub(syscall.waits_since());
        args[index] = u64::from(args[index] as u32).saturating_sub(waited / 1000);
        current.stopped.registers.set_args(&args);
    } else if !errno::restarts(cut.result) {
        limit::learn(current, syscall)?;
    }
    if cut.has_moved_data() {
        resume::continue_agents(current, syscall, cut.result as u64)?;
    }
    if let Some(limit) = syscall.wait.limit {
        scheduler.set_timer(current.tid(), limit.deadline);
    }
    Ok(())
}

/// Keeps ignored timers from a syscall that each of their ticks would start again. A fast one would never let it end.
pub fn shield(current: &mut Current, syscall: &Syscall) -> Result<()> {
    let timers = std::mem::take(&mut current.task.signals.ignored_timers);
    let forks = matches!(syscall.number, nr::clone | nr::fork | nr::vfork);
    // Giving the task its mask back would spoil one that the syscall has set for a handler's sake.
    let has_own_mask = syscall.shape.class == Class::Signal && syscall.number != nr::restart_syscall
        || matches!(syscall.number, nr::pselect6 | nr::ppoll | nr::epoll_pwait | nr::epoll_pwait2);
    if timers != 0 && (forks || syscall.may_block && !has_own_mask) {
        kernel::throttle(current, timers)?;
    }
    Ok(())
}

/// Returns what a syscall that has ended with `result` is to return instead.
pub fn end(current: &mut Current, syscall: &Syscall, result: i64, scheduler: &mut Scheduler) -> Result<i64> {
    if syscall.wait.limit.is_some() {
        scheduler.cancel_timer(current.tid());
    }
    if result != errno::result(EINTR) || !syscall.may_block {
        return Ok(result);
    }
    if let Some(limit) = syscall.wait.limit.filter(|limit| limit.deadline <= now()) {
        return Ok(limit.result);
    }
    // The kernel is to repeat the syscall unless a handler runs. It looks at that only if something is pending.
    current.task.cut_wait = Some(CutWait { since: syscall.waits_since(), result, was_stopped: false });
    current.tid().interrupt()?;
    Ok(errno::result(ERESTARTNOHAND))
}

/// Ends the wait of a task in the kernel if its time is up, and otherwise sets its timer for then.
pub fn check_deadline(task: &Task, scheduler: &mut Scheduler) -> Result<()> {
    match task.syscall.as_ref().and_then(|syscall| syscall.wait.limit) {
        Some(limit) if limit.deadline <= now() => task.ids.tid.interrupt()?,
        Some(limit) => scheduler.set_timer(task.ids.tid, limit.deadline),
        None => {}
    }
    Ok(())
}
