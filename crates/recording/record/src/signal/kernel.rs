//! Keeping the kernel's masks, actions and pending signals in step with what the recorder knows.

use cordon_abi::agent::MONITOR_ARGS;
use cordon_abi::{failed, nr};
use cordon_monitor::Result;
use cordon_tracee::{Signal, signal_bit};

use super::actions::{Action, is_trap};
use crate::current::Current;
use crate::syscall::Syscall;

/// Takes note of a syscall that has ended, if it may have changed a mask or an action.
pub fn follow_syscall(current: &mut Current, syscall: &Syscall, result: i64) -> Result<()> {
    let [signal, new, old, ..] = syscall.args;
    match syscall.number {
        nr::rt_sigprocmask if new != 0 => current.task.signals.set_mask(current.stopped.signal_mask()?),
        nr::rt_sigaction if new != 0 => {
            // The kernel may have written the old action over the new one, or failed to write it after the change.
            let is_doubtful = failed(result) || old.abs_diff(new) < size_of::<Action>() as u64;
            let mut address = new;
            if is_doubtful && is_trap(signal as i32) {
                current.inject("read a signal's action", nr::rt_sigaction, &[signal, 0, MONITOR_ARGS, 8])?;
                address = MONITOR_ARGS;
            }
            let read = || current.space.memory.bytes(address, size_of::<Action>() as u64).try_into().map(Action).ok();
            current.task.actions.note_change(signal as i32, read);
        }
        _ => {}
    }
    Ok(())
}

/// Blocks a set of signals that keep the task from getting anywhere, until its next event.
pub fn throttle(current: &mut Current, signals: u64) -> Result<()> {
    let mask = current.stopped.signal_mask()? | signals;
    current.stopped.set_signal_mask(mask)?;
    current.task.signals.throttle();
    Ok(())
}

pub fn unthrottle(current: &mut Current) -> Result<()> {
    if let Some(mask) = current.task.signals.unthrottle() {
        current.stopped.set_signal_mask(mask)?;
    }
    Ok(())
}

/// Makes the deferred signals pending again.
pub fn raise_deferred(current: &mut Current) -> Result<()> {
    unthrottle(current)?;
    for signal in current.task.signals.take_deferred() {
        current.task.raise(signal)?;
    }
    Ok(())
}

/// Ends the process by a signal, whatever it has done about that signal. The task must be in no syscall.
pub fn force_fatal(current: &mut Current, signal: Signal) -> Result<()> {
    current.task.actions.note_change(signal.number(), || Some(Action::default()));
    set_action(current, signal.number(), Action::default())?;
    current.stopped.set_signal_mask(current.task.signals.mask() & !signal_bit(signal.number()))?;
    current.task.signals.defer(signal);
    Ok(())
}

/// Hides a trap of the recorder's own from the program. A trap that finds its signal blocked or ignored makes the
/// kernel unblock it and reset its action.
pub fn undo_trap(current: &mut Current, signal: i32) -> Result<()> {
    let action = current.task.actions.of_trap(signal);
    let is_blocked = current.task.signals.blocks(signal);
    if is_blocked {
        current.stopped.set_signal_mask(current.task.signals.mask())?;
    }
    if action.handler() == libc::SIG_IGN as u64 || is_blocked && action.handler() != libc::SIG_DFL as u64 {
        set_action(current, signal, action)?;
    }
    Ok(())
}

fn set_action(current: &mut Current, signal: i32, action: Action) -> Result<()> {
    current.space.memory.force(MONITOR_ARGS, &action.0)?;
    current.inject("restore a signal's action", nr::rt_sigaction, &[signal as u64, MONITOR_ARGS, 0, 8])?;
    Ok(())
}
