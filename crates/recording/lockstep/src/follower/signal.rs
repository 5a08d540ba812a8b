//! Taking a stopped follower into a signal handler, and out again.

use cordon_abi::Form;
use cordon_monitor::Result;
use cordon_monitor::arch::direct_handler::{Action, DirectHandler};
use cordon_monitor::arch::{Interrupted, RegistersExt, SignalFrame};
use cordon_record::lockstep::SyncPoint;
use cordon_tracee::{Extended, Signal};

use super::process::Follower;
use crate::handlers::Delivery;

/// The follower's own addresses for the action that the leader has taken.
fn own_action(follower: &Follower, delivery: &Delivery) -> Action {
    let pointers = &follower.image.pointers;
    Action { handler: pointers.own(delivery.handler), restorer: pointers.own(delivery.frame.return_address()) }
}

/// Gives the follower a frame like the leader's, with `blank` vector registers. Returns false if there is no room for
/// it.
pub fn enter_handler(follower: &mut Follower, delivery: &Delivery, blank: &Extended) -> Result<bool> {
    let mut signal = delivery.signal;
    match follower.thread.point {
        Some(SyncPoint::Fault(own)) if signal.is_fault() => signal = own,
        _ => follower.image.pointers.translate(Form::Siginfo, &mut signal.0),
    }
    let action = own_action(follower, delivery);
    let (task, _) = follower.task()?;
    let (mut registers, extended) = (task.registers, task.replace_extended(blank)?);
    registers.set_ip(follower.image.patches.origin(registers.ip()));
    let alternate_stack = &follower.thread.alternate_stack;
    let task = Interrupted { registers: &mut registers, extended: Some(&extended), alternate_stack };
    let frame = delivery.frame.like(task, &signal, action.handler, action.restorer);
    if !frame.is_some_and(|frame| follower.write(frame.address, &frame.bytes)) {
        return Ok(false);
    }
    follower.thread.point = None;
    *follower.registers()? = registers;
    Ok(true)
}

/// The same by way of the agent, for another `signal` like that of `model`. Returns false if the stack must grow first.
pub fn enter_handler_directly(follower: &mut Follower, model: &Delivery, mut signal: Signal) -> Result<bool> {
    let mut registers = *follower.registers()?;
    if let Some(moved) = follower.image.patches.moved(registers.ip()) {
        registers.set_ip(moved);
    }
    follower.image.pointers.translate(Form::Siginfo, &mut signal.0);
    let (action, stack) = (own_action(follower, model), &follower.thread.alternate_stack);
    let Some(handler) = DirectHandler::enter(&model.frame, &signal, action, &mut registers, &follower.memory, stack)
    else {
        return Ok(false);
    };
    follower.entered_directly(handler);
    follower.thread.point = None;
    *follower.registers()? = registers;
    Ok(true)
}

/// Does the work of `rt_sigreturn`. Without a sound frame the follower faults, as it would in the kernel.
pub fn leave_handler(follower: &mut Follower) -> Result<()> {
    follower.handler_depth = follower.handler_depth.saturating_sub(1);
    let (task, memory) = follower.task()?;
    let is_sound = match SignalFrame::leave(&mut task.registers, memory).map(|it| task.set_extended(&it)) {
        Some(Ok(())) => true,
        // That is how the kernel refuses vector registers that make no sense.
        Some(Err(cordon_tracee::Error::Io(_, cause))) if cause.raw_os_error() == Some(libc::EINVAL) => false,
        Some(Err(error)) => return Err(error.into()),
        None => false,
    };
    follower.thread.point = (!is_sound).then(|| SyncPoint::Fault(Signal::from_kernel(libc::SIGSEGV)));
    Ok(())
}
