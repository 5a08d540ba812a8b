//! Deciding what becomes of a signal for which a task has stopped, and logging the entry into its handler.

use cordon_abi::PAGE;
use cordon_abi::agent::{ENTRY, PROBE, PROBED};
use cordon_log::schema::{Act, Fact, Fault, Point};
use cordon_monitor::arch::{CpuModel, RegistersExt, SignalFrame, Trapped};
use cordon_monitor::{Error, Result, now};
use cordon_tracee::{Signal, Stop, Until, signal_bit};
use libc::{SIGSEGV, SIGTRAP};

use super::actions::Disposition;
use super::kernel;
use super::state::Arrival;
use crate::agent::call_sites;
use crate::code::{generated, traps};
use crate::current::Current;
use crate::lockstep::{Interruption, Leader, Lockstep, OpenHandler, Rendezvous, SyncPoint};
use crate::next::Next;
use crate::preempt::preemptor::{Preemptor, is_search_trap};
use crate::schedule::scheduler::{STOP_GRACE, Scheduler};
use crate::task::State;

/// More than a signal's frame takes with the red zone, for all the registers that a recorded program can use.
const LARGEST_FRAME: u64 = 2 * PAGE;

/// What is left to do about a stop for a signal.
enum Outcome {
    Done(Next),
    /// The signal was dropped, so the task has stopped for no reason of its own.
    Dropped,
    /// The signal was kept from the task, which is between events.
    Deferred,
    /// The trap is one of the search for a landmark.
    SearchTrap,
}

/// Handles a stop for `signal`. A task that cannot take it where it is goes to the `preemptor`.
pub fn signalled(current: &mut Current, signal: Signal, preemptor: &mut Preemptor, cpu: &CpuModel) -> Result<Next> {
    let (scheduler, lockstep) = (&mut *preemptor.scheduler, &mut *preemptor.lockstep);
    let entering = current.task.signals.end_entry();
    if let Some(delivered) = entering.filter(|_| signal.number() == SIGTRAP) {
        return entered_handler(current, delivered, lockstep);
    }
    if is_foreign_syscall(&signal) {
        return Err(Error::Unrecordable("the program made a 32-bit system call"));
    }
    // The kernel raises SIGSEGV if it cannot write or read a signal's frame, and a crash handler sends its own fault
    // again. No instruction raises those, so replay could not run to them.
    let has_no_instruction = current.is_at_event() && lockstep.is_in_sync(current.stream());
    let outcome = if signal.is_fault() && has_no_instruction {
        if entering.is_some() {
            log_unfinished_frame(current);
        }
        match current.task.actions.disposition(current.tid(), &signal)? {
            Disposition::Ignored => Outcome::Dropped,
            disposition => {
                current.guard.faulted(current.tid(), &signal);
                Outcome::Done(deliver(current, signal, disposition, lockstep)?)
            }
        }
    } else if signal.is_fault() {
        faulted(current, signal, scheduler, lockstep, cpu)?
    } else {
        arrived(current, signal, scheduler, lockstep)?
    };
    match outcome {
        Outcome::Done(next) => Ok(next),
        Outcome::Dropped => preemptor.interrupted(current),
        Outcome::Deferred => preemptor.carry_on(current),
        Outcome::SearchTrap => preemptor.search(current, true),
    }
}

/// Whether the recorder's filter has raised the signal. A program can send itself one that differs only in the
/// architecture.
fn is_foreign_syscall(signal: &Signal) -> bool {
    const ARCHITECTURE: usize = 28;
    signal.seccomp_trap().is_some() && signal.0[ARCHITECTURE..].starts_with(&cordon_sys::bpf::I386.to_le_bytes())
}

/// Logs what the kernel may have written below the stack pointer before it found no room for the rest of a frame.
fn log_unfinished_frame(current: &mut Current) {
    let top = current.stopped.registers.sp();
    for page in (top.saturating_sub(LARGEST_FRAME) / PAGE * PAGE..top).step_by(PAGE as usize) {
        current.log_memory(page, current.space.layout.writable(page, PAGE.min(top - page)));
    }
}

fn is_stop_signal(signal: &Signal) -> bool {
    matches!(signal.number(), libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)
}

/// Handles an asynchronous signal.
fn arrived(
    current: &mut Current,
    signal: Signal,
    scheduler: &mut Scheduler,
    lockstep: &mut dyn Lockstep,
) -> Result<Outcome> {
    let original = current.task.signals.take_raised(&signal);
    let (signal, is_fresh) = (original.unwrap_or(signal), original.is_none());
    let disposition = current.task.actions.disposition(current.tid(), &signal)?;
    let is_outvoted =
        is_fresh && disposition == Disposition::Caught && !lockstep.accepts_signal(current.stream(), &signal);
    // A timer can expire again before the recorder has resumed the task, which would then never run an instruction.
    let may_starve = is_fresh && signal.is_timer() && !current.space.has_followers;
    if disposition == Disposition::Ignored {
        current.task.actions.note_ignored(now());
    }
    if disposition == Disposition::Ignored && may_starve {
        current.task.signals.ignored_timers |= signal_bit(signal.number());
        return run_on_without(current, Some(&signal), scheduler);
    }
    if disposition == Disposition::Ignored || is_outvoted {
        return Ok(Outcome::Dropped);
    }

    // Where a process stops or dies matters only to others that see its memory. Variants die as one wherever they are,
    // but to stop is to give up the turn.
    let (group, has_followers) = (scheduler.group(current.stream()), current.space.has_followers);
    let place_matters = if has_followers {
        is_stop_signal(&signal) && group.is_shared()
    } else {
        // The witnesses may have seen a syscall that the agent has yet to log.
        group.has_others_than(current.task.ids.process) || current.is_logged() && current.is_in_agent()
    };
    let arrival = Arrival { is_at_event: current.is_at_event(), has_followers, is_logged: current.is_logged() };
    let is_too_soon = is_fresh && current.task.signals.is_too_soon(&signal, arrival);
    if disposition == Disposition::Default && !place_matters
        || !is_too_soon && may_deliver_here(current, &signal, scheduler, lockstep)?
    {
        return deliver(current, signal, disposition, lockstep).map(Outcome::Done);
    }

    let is_repeated = may_starve && current.task.signals.is_deferred(signal.number());
    current.task.signals.defer(signal);
    run_on_without(current, Some(&signal).filter(|_| is_too_soon || is_repeated), scheduler)
}

/// Lets a task go on that has not been given the signal for which it stopped, and keeps `throttled` from it until its
/// next event.
fn run_on_without(current: &mut Current, throttled: Option<&Signal>, scheduler: &mut Scheduler) -> Result<Outcome> {
    // Any stop swallows an interrupt that was on its way, and there may be no other to bring the task back.
    if current.task.is_stop_requested && current.task.search.is_none() {
        scheduler.set_timer_if_unset(current.tid(), now() + STOP_GRACE);
    }
    if let Some(signal) = throttled {
        kernel::throttle(current, signal_bit(signal.number()))?;
    }
    Ok(if current.is_at_event() { Outcome::Done(Next::Run(Until::Event)) } else { Outcome::Deferred })
}

/// Whether replay, and any followers, can give the task a signal where it stands.
fn may_deliver_here(
    current: &mut Current,
    signal: &Signal,
    scheduler: &mut Scheduler,
    lockstep: &mut dyn Lockstep,
) -> Result<bool> {
    if current.task.cut_wait.is_some_and(|cut| cut.has_moved_data()) {
        // The signal is to end that syscall, which the task is about to enter again.
        return Ok(false);
    }
    if current.is_at_event() && lockstep.is_in_sync(current.stream()) {
        return Ok(true);
    }
    match lockstep.signal_out_of_sync(Leader::new(current), signal)? {
        Interruption::Now => {
            current.end_stop_request(scheduler)?;
            return Ok(true);
        }
        Interruption::RetryAt(time) => {
            current.task.is_stop_requested = true;
            scheduler.set_timer(current.tid(), time);
        }
        Interruption::AtNextEvent => {}
    }
    Ok(false)
}

/// Handles a fault, which is a point that replay can run to. Many faults are the recorder's own doing.
fn faulted(
    current: &mut Current,
    signal: Signal,
    scheduler: &mut Scheduler,
    lockstep: &mut dyn Lockstep,
    cpu: &CpuModel,
) -> Result<Outcome> {
    if signal.number() == SIGTRAP && is_search_trap(current, &signal) {
        kernel::undo_trap(current, SIGTRAP)?;
        return Ok(Outcome::SearchTrap);
    }
    // The agent asks whether memory is bad, which it is not if only a watch keeps it from being written.
    let is_answer = current.ip() == PROBE && current.space.watches.cause_of(&signal, PROBE).is_none();
    if is_answer {
        current.stopped.registers.set_ip(PROBED);
    }
    // A program that has set the trap flag cannot step through the agent, so it steps over it.
    let steps_into_agent = (signal.number(), signal.code(), current.ip()) == (SIGTRAP, libc::TRAP_TRACE, ENTRY);
    if is_answer
        || !steps_into_agent && current.is_in_agent() && current.space.agent.bail(&mut current.stopped.registers)
    {
        kernel::undo_trap(current, signal.number())?;
        return Ok(Outcome::Done(Next::Run(Until::Event)));
    }
    let (registers, ip) = (current.stopped.registers, current.ip());
    let trapped = Trapped::recognise(&signal, ip, &current.space.memory);
    let watch = current.space.watches.cause_of(&signal, ip);
    let point = match trapped {
        Some(instruction) => instruction.is_nondeterministic().then_some(SyncPoint::Instruction(instruction)),
        None => watch.is_none().then_some(SyncPoint::Fault(signal)),
    };
    if let Some(point) = point
        && lockstep.rendezvous(Leader::new(current), point)? == Rendezvous::Wait
    {
        return Ok(Outcome::Done(Next::AwaitFollowers(Stop::Signal(signal))));
    }

    let fault = Fault { signal: signal.number() as u32, address: ip, registers: registers.checksum() };
    current.arrive(Point::Fault(fault), scheduler)?;
    current.mark_at_event();
    if steps_into_agent {
        current.stopped.registers.skip_agent();
        current.log_registers();
    }
    let is_recorders = match (trapped, watch) {
        (Some(instruction), _) => traps::emulate(current, instruction, cpu, lockstep)?,
        (None, Some(watch)) => {
            generated::watch_faulted(current, watch)?;
            true
        }
        (None, None) => false,
    };
    if is_recorders {
        kernel::undo_trap(current, SIGSEGV)?;
        return Ok(Outcome::Done(Next::Proceed));
    }
    current.guard.faulted(current.tid(), &signal);
    let disposition = current.task.actions.disposition(current.tid(), &signal)?;
    deliver(current, signal, disposition, lockstep).map(Outcome::Done)
}

fn deliver(
    current: &mut Current,
    signal: Signal,
    disposition: Disposition,
    lockstep: &mut dyn Lockstep,
) -> Result<Next> {
    kernel::unthrottle(current)?;
    if disposition != Disposition::Caught {
        if !is_stop_signal(&signal) {
            current.note(Fact::Signal(signal.0.to_vec()));
        }
        // It may yet run on: the kernel drops a terminal's stop signal in an orphaned process group.
        current.task.state = State::Running;
        return Ok(Next::Deliver(signal, Until::Event));
    }
    current.task.cut_wait = None;
    if lockstep.enter_handler_directly(Leader::new(current), signal)? {
        return Ok(Next::Proceed);
    }
    let origin = current.space.patches.origin(current.ip());
    current.stopped.registers.set_ip(origin);
    current.task.signals.begin_entry(signal);
    // A single step stops the task once the kernel has built the frame, before the handler's first instruction.
    Ok(Next::Deliver(signal, Until::NextInstruction))
}

fn entered_handler(current: &mut Current, signal: Signal, lockstep: &mut dyn Lockstep) -> Result<Next> {
    let mut frame = SignalFrame::read(current.stopped.registers.sp(), &current.space.memory);
    if frame.clear_tracers_trap_flag(&current.task.last_registers) {
        current.space.memory.force(frame.address, &frame.bytes)?;
    }
    current.task.signals.entered_handler(current.stopped.signal_mask()?);
    lockstep.handler_entered(Leader::new(current), signal, &frame)?;
    current.event.act(Act::write(frame.address, frame.bytes));
    current.note(Fact::Signal(signal.0.to_vec()));
    current.log_all_registers()?;
    current.mark_at_event();
    current.task.actions.note_handled(signal.number());
    Ok(Next::Proceed)
}

/// Handles the end of `rt_sigreturn`.
pub fn returned_from_handler(current: &mut Current, lockstep: &mut dyn Lockstep) -> Result<Next> {
    current.log_all_registers()?;
    call_sites::follow_patches(current);
    current.mark_at_event();
    current.task.signals.returned_from_handler(current.stopped.signal_mask()?);
    lockstep.handler_returned(current.stream())?;
    Ok(Next::Proceed)
}

/// Hands the kernel a handler that lockstep entered directly, and in which the leader has stopped. Returns what comes
/// next, if that deals with the whole stop.
pub fn adopt_open_handler(
    current: &mut Current,
    handler: OpenHandler,
    stop: Option<Stop>,
    lockstep: &mut dyn Lockstep,
) -> Result<Option<Next>> {
    current.stopped.set_signal_mask(handler.mask)?;
    current.task.signals.set_mask(handler.mask);
    let Some(Stop::Signal(signal)) = stop else { return Ok(None) };
    if signal.is_fault() && handler.is_returning {
        kernel::undo_trap(current, signal.number())?;
        return Ok(Some(Next::Run(Until::Event)));
    }
    if signal.is_fault() || !current.task.signals.blocks(signal.number()) {
        return Ok(None);
    }

    // The leader has taken a signal that should have been blocked, and which must become pending again.
    if signal.timer().is_none() {
        current.task.state = State::Running;
        return Ok(Some(Next::Deliver(signal, Until::Event)));
    }
    // The kernel would drop a timer's signal if the timer had expired again meanwhile, and count no overrun.
    if lockstep.accepts_signal(current.stream(), &signal) {
        current.task.raise(signal)?;
    }
    Ok(Some(Next::Run(Until::Event)))
}
