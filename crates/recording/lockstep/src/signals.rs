//! Delivering the leader's signals to all variants.
//!
//! Only the leader has dispositions, masks and queues. When the kernel has entered its handler, each follower is given
//! a frame like the leader's. If the variants are in sync, that is at the same instruction, and they have a rendezvous
//! at the handler's return. Otherwise they are only between the same two syscalls; such a handler is *asynchronous*,
//! and each variant returns from it by itself.
//!
//! An asynchronous handler stops the leader four times and each follower twice, which a fast timer cannot afford. When
//! a timer's signal comes again with no rendezvous between, its action and the mask cannot have changed. So each
//! variant enters the handler *directly*, with a copy of the last frame, at one stop each.

use cordon_abi::errno;
use cordon_monitor::arch::direct_handler::{Action, DirectHandler, Progress};
use cordon_monitor::arch::{RegistersExt, SignalFrame};
use cordon_monitor::{Result, now};
use cordon_record::lockstep::{Interruption, Leader, OpenHandler, STOP_GRACE};
use cordon_tracee::Signal;

use crate::activity::Mismatch;
use crate::follower::signal as follower_signal;
use crate::handlers::Delivery;
use crate::set::FollowerSet;

const NO_STACK: &str = "had no stack for a signal's handler";

/// Decides whether a signal has waited long enough for a rendezvous, and if so halts the followers to take it.
pub fn interrupt(set: &mut FollowerSet, leader: &Leader, signal: &Signal) -> Result<Interruption> {
    let delay = set.signal_delay(signal);
    let can_stop = if leader.is_logged() { leader.is_at_event() } else { !leader.is_in_agent() };
    if delay == 0 && can_stop {
        if set.halt_level()? {
            set.sync.break_sync();
            return Ok(Interruption::Now);
        }
        // A leader that has read ahead cannot share a signal yet. It is to wait at its syscall, and not rewind again at
        // once.
        if !set.any_waits() {
            set.pacing.end_variant_wait();
        }
    }
    Ok(Interruption::RetryAt(now() + if can_stop { delay.max(STOP_GRACE) } else { delay }))
}

/// Gives the followers, which must be stopped, the signal whose handler the leader has entered.
pub fn enter_handler(
    set: &mut FollowerSet,
    leader: &Leader,
    signal: Signal,
    frame: &SignalFrame,
) -> Result<Option<Mismatch>> {
    let delivery =
        Delivery { signal, frame: frame.clone(), handler: leader.registers().ip(), mask: leader.signal_mask() };
    let is_asynchronous = !set.sync.is_in_sync();
    set.pacing.signal_delivered();
    let mut failed = Vec::new();
    for follower in &mut set.followers {
        follower.handler_depth += u32::from(is_asynchronous);
        // The kernel has decided whether a syscall that was interrupted ends or starts again.
        if !is_asynchronous && frame.saved_result() == errno::result(errno::EINTR) {
            follower.complete_syscall(frame.saved_result())?;
        }
        if !follower_signal::enter_handler(follower, &delivery, set.handlers.blank())? {
            failed.push(follower.variant);
        }
    }
    set.handlers.entered(delivery, is_asynchronous);
    Ok(set.failure(&failed, NO_STACK))
}

/// What came of trying to enter a handler directly.
pub enum DirectEntry {
    /// The kernel must deliver the signal.
    Impossible,
    Entered(Option<Mismatch>),
}

/// Puts every variant in the handler of a signal that is like the last one, if that needs no help from the kernel.
pub fn enter_handler_directly(set: &mut FollowerSet, leader: &mut Leader, signal: Signal) -> Result<DirectEntry> {
    // The kernel may yet restart a syscall, and replay knows only the kernel's frames.
    if set.sync.is_in_sync() || !leader.has_agent() || leader.registers().is_in_syscall() || leader.is_logged() {
        return Ok(DirectEntry::Impossible);
    }
    let Some(model) = set.handlers.model_for(&signal, leader.signal_mask()) else { return Ok(DirectEntry::Impossible) };
    let action = Action { handler: model.handler, restorer: model.frame.return_address() };
    let ((registers, memory), stack) = (leader.state_mut(), model.frame.alternate_stack());
    let Some(handler) = DirectHandler::enter(&model.frame, &signal, action, registers, memory, &stack) else {
        return Ok(DirectEntry::Impossible);
    };
    set.handlers.entered_directly(handler, model.mask);
    set.pacing.signal_delivered();

    let mut failed = Vec::new();
    for follower in &mut set.followers {
        if !follower_signal::enter_handler_directly(follower, &model, signal)? {
            follower.handler_depth += 1;
            let delivery = Delivery { signal, ..Delivery::clone(&model) };
            if !follower_signal::enter_handler(follower, &delivery, set.handlers.blank())? {
                failed.push(follower.variant);
            }
        }
    }
    set.spread_over_cpus();
    Ok(DirectEntry::Entered(set.failure(&failed, NO_STACK)))
}

/// Call this at each of the leader's stops. If it is still in a handler that it entered directly, it is put in the
/// state that the kernel would have given it, so that nothing else need know.
pub fn finish_direct_handler(set: &mut FollowerSet, leader: &mut Leader) -> Option<OpenHandler> {
    let (handler, mask) = set.handlers.take_direct()?;
    let (registers, memory) = leader.state_mut();
    let progress = handler.finish(registers, memory);
    if progress == Progress::Returned {
        set.pacing.resumed_computing();
        return None;
    }
    set.handlers.direct_became_asynchronous();
    Some(OpenHandler { mask, is_returning: progress == Progress::Diverted })
}

/// Follows the leader's `rt_sigreturn`.
pub fn leave_handler(set: &mut FollowerSet) -> Result<()> {
    if !set.handlers.returned() {
        return set.followers.iter_mut().try_for_each(follower_signal::leave_handler);
    }
    set.pacing.resumed_computing();
    set.spread_over_cpus();
    Ok(())
}
