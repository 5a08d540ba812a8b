//! Going on with a syscall that was cut short after it had moved some of its data.
//!
//! The task stays in the one syscall, as far as the log, the witnesses and any followers can tell.

use cordon_abi::agent::MONITOR_CALL;
use cordon_abi::errno::{self, EFAULT, is_interruption};
use cordon_abi::{Role, failed};
use cordon_log::schema::FileKind;
use cordon_monitor::arch::RegistersExt;
use cordon_monitor::{Result, now};
use cordon_tracee::procfs::Status;
use cordon_tracee::{Stop, Until, signal_bit};
use libc::{EAGAIN, EPIPE};

use super::limit;
use super::remainder::Remainder;
use super::state::{Piece, Transfer};
use crate::agent::control;
use crate::agent::state::AFTER_UNTRACED_CALL;
use crate::current::Current;
use crate::next::Next;
use crate::schedule::scheduler::Scheduler;
use crate::signal::actions::Disposition;
use crate::signal::kernel;
use crate::syscall::Syscall;

/// At the end of the task's syscall, or of a piece of it, sends the task on if an untraced one would still be waiting.
/// Otherwise this returns `None`, and the registers have the result of the whole syscall.
pub fn go_on(current: &mut Current, scheduler: &mut Scheduler) -> Result<Option<Next>> {
    let Some(mut syscall) = current.task.syscall.take() else { return Ok(None) };
    let next = advance(current, &mut syscall, scheduler);
    // If the task has been killed, its end is logged as that of this syscall.
    current.task.syscall = Some(syscall);
    next
}

fn advance(current: &mut Current, syscall: &mut Syscall, scheduler: &mut Scheduler) -> Result<Option<Next>> {
    let (args, result) = (current.stopped.registers.args(), current.stopped.registers.result());
    // A piece that came back short needs a reason, which is looked for from when it began.
    let (args, done, short_since) = match &mut syscall.wait.transfer {
        Some(transfer) => {
            let short_since = transfer.settle(result, &current.space.memory)?.filter(|_| !is_interruption(result));
            (transfer.args, transfer.done, short_since)
        }
        None if result > 0 => (args, result as u64, Some(syscall.began)),
        None => return Ok(None),
    };
    if short_since.is_some() && result <= 0 {
        owe_error(current, syscall, result);
    } else if let rest =
        (Remainder { number: syscall.number, args: &args, done, control_room: syscall.wait.control_room })
        && let Some(piece) = rest.next_piece(current)
        && short_since.map_or(Ok(true), |since| was_disturbed(current, since))?
        && rest.would_wait(current)?
    {
        syscall.wait.transfer.get_or_insert_with(|| Box::new(Transfer { args, done, piece: None }));
        if syscall.is_in_place && scheduler.group(current.stream()).must_yield(now()) {
            return Ok(Some(pause(current, syscall, done)));
        }
        if enter(current, syscall, piece, scheduler)? {
            return Ok(Some(Next::Enter(Until::Syscall)));
        }
    }
    current.stopped.registers.set_result(done as i64);
    Ok(None)
}

/// Whether anything has happened since a time that could have woken only a traced task.
fn was_disturbed(current: &Current, since: u64) -> Result<bool> {
    // Another thread may have taken the signal that woke this one.
    Ok(current.tid().take_interruption()
        || current.task.actions.has_ignored_since(since)
        || current.stopped.has_signal_due()?)
}

/// Logs what a syscall with no scratch memory has written so far, and lets others have the turn.
fn pause(current: &mut Current, syscall: &mut Syscall, done: u64) -> Next {
    if let Some(event) = syscall.entry_event.take() {
        current.event = event;
    }
    let written = syscall.collect_outputs(&mut (done as i64), &current.space.memory, &current.space.layout);
    current.event.actions.extend(written.into_iter().map(Into::into));
    current.stopped.registers.set_result(0);
    Next::Yield
}

/// Brings the task to the entry of `piece`, unless its time is up or it has a signal to take.
fn enter(current: &mut Current, syscall: &mut Syscall, piece: Piece, scheduler: &mut Scheduler) -> Result<bool> {
    limit::learn(current, syscall)?;
    let status = Status::of(current.tid())?;
    if syscall.wait.limit.is_some_and(|limit| limit.deadline <= now()) || status.due().any(|it| !status.ignores(it)) {
        return Ok(false);
    }
    let (ended, began) = (current.stopped.registers, now());
    // The program's own instruction may have been patched meanwhile.
    current.stopped.registers.aim_at_syscall(MONITOR_CALL, piece.number);
    let approach = current.stopped.run_to_syscall(status.due().map(signal_bit).sum())?;
    current.stopped.registers = ended;
    if approach.was_stopped || approach.refusal.is_some() {
        current.mark_at_event();
        return Ok(false);
    }
    if approach.timers != 0 {
        kernel::throttle(current, approach.timers)?;
    }
    start(current, syscall, piece, began)?;
    if let Some(limit) = syscall.wait.limit {
        scheduler.set_timer(current.tid(), limit.deadline);
    }
    Ok(true)
}

/// Turns the syscall at whose entry the task stands into `piece`.
fn start(current: &mut Current, syscall: &mut Syscall, piece: Piece, began: u64) -> Result<()> {
    for edit in &piece.edits {
        current.space.memory.force(edit.address, &edit.new)?;
    }
    current.stopped.registers.replace_syscall(piece.number, &piece.args);
    if let Some(transfer) = &mut syscall.wait.transfer {
        transfer.piece = Some((piece, began));
    }
    Ok(())
}

/// If this stop has cut short a syscall of the agent's, brings the task to the entry of the same syscall in the monitor.
/// Returns that one's number, and how much the agent had moved.
pub fn take_from_agent(current: &mut Current, stop: Stop) -> Result<Option<(u32, i64)>> {
    let registers = current.stopped.registers;
    let (number, result) = (registers.syscall_number(), registers.result());
    if registers.ip() != AFTER_UNTRACED_CALL || !registers.is_in_syscall() || result <= 0 || current.space.has_followers
    {
        return Ok(None);
    }
    let is_unfelt = match stop {
        Stop::Signal(signal) => current.task.actions.disposition(current.tid(), &signal)? == Disposition::Ignored,
        other => other == Stop::Interrupted,
    };
    let rest = Remainder { number, args: &registers.args(), done: result as u64, control_room: 0 };
    if !is_unfelt || rest.next_piece(current).is_none() || !rest.would_wait(current)? || !control::leave_wait(current) {
        return Ok(None);
    }
    current.stopped.run_to_syscall(0)?;
    Ok(Some((number, result)))
}

/// At the entry of a syscall of which the agent has moved `done` bytes, leaves the kernel only the rest.
pub fn continue_agents(current: &mut Current, syscall: &mut Syscall, done: u64) -> Result<()> {
    let args = current.stopped.registers.args();
    if let Some(relocation) = &syscall.relocation {
        relocation.copy_in(&syscall.shape, syscall.room, done, &current.space.memory)?;
    }
    let began = syscall.began;
    syscall.began = syscall.waits_since();
    syscall.wait.transfer = Some(Box::new(Transfer { args, done, piece: None }));
    match (Remainder { number: syscall.number, args: &args, done, control_room: 0 }).next_piece(current) {
        Some(piece) => start(current, syscall, piece, began),
        None => {
            current.stopped.registers.set_result(0);
            current.mark_at_event();
            Ok(())
        }
    }
}

/// What the syscall of a task that is being killed would have returned.
pub fn last_result(current: &Current, syscall: &mut Syscall) -> Result<i64> {
    let result = current.stopped.registers.result();
    let Some(transfer) = &mut syscall.wait.transfer else { return Ok(result) };
    transfer.settle(result, &current.space.memory)?;
    Ok(transfer.done as i64)
}

/// A socket tells its error once, and not to a syscall that has moved data. So the error that a piece has taken is kept
/// for the next syscall.
fn owe_error(current: &mut Current, syscall: &Syscall, result: i64) {
    let (fd, space) = (syscall.args[0] as u32, &mut *current.space);
    let is_told_once = failed(result) && ![EAGAIN, EFAULT, EPIPE].map(errno::result).contains(&result);
    if let Some(socket) = space.descriptors.status(fd).filter(|it| is_told_once && it.kind() == FileKind::Socket) {
        space.owed_errors.insert(socket.id, result);
        space.descriptors.revoke_aliases(fd, &space.memory);
    }
}

/// The error that an earlier syscall has taken from the socket of this one.
pub fn take_owed_error(current: &mut Current, syscall: &Syscall) -> Option<i64> {
    let space = Some(&mut *current.space).filter(|space| !space.owed_errors.is_empty())?;
    let fd = [Role::Sink, Role::Source].into_iter().find_map(|role| syscall.shape.arg(role, &syscall.args))?;
    space.owed_errors.remove(&space.descriptors.status(fd as u32)?.id)
}
