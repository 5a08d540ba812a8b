//! The entry and the end of a syscall. The table drives both, and each subsystem sees to the irregular ones of its own.

use cordon_abi::errno::{self, ERESTART_RESTARTBLOCK};
use cordon_abi::{Class, PAGE, Refusal, Region, Role, Shape, Traits, failed, input_checksum, inputs, nr, row};
use cordon_log::schema::{Call, Fact, Outcome, Point};
use cordon_monitor::Result;
use cordon_monitor::arch::RegistersExt;
use cordon_tracee::{Stop, Until};

use super::recorder::Recorder;
use super::{notices, witness};
use crate::agent::{call_sites, control};
use crate::checkpoint::save::keep_entry_registers;
use crate::code::generated;
use crate::current::Current;
use crate::files::sockets;
use crate::hidden_writes;
use crate::lockstep::{Leader, LeaderSyscall, Rendezvous, SyncPoint};
use crate::memory::{mapping, scratch};
use crate::next::{Next, Verdict};
use crate::pi_locks;
use crate::process::{attach, attributes};
use crate::seccomp::{emulate as seccomp, outer};
use crate::signal::{delivery, kernel};
use crate::syscall::{Syscall, is_progress, logged_args};
use crate::waits::{repeat, resume};

/// Returns from the calling function unless a subsystem's verdict is to allow the syscall.
macro_rules! unless_allowed {
    ($verdict:expr) => {
        match $verdict {
            Verdict::Allow => {}
            objection => return Ok(objection),
        }
    };
}

pub fn enter(recorder: &mut Recorder, current: &mut Current) -> Result<Next> {
    let (registers, was_throttled) = (current.stopped.registers, current.task.signals.is_throttled());
    let (number, args) = (registers.syscall_number(), registers.args());
    let rendezvous = recorder.lockstep.rendezvous(Leader::new(current), SyncPoint::Syscall)?;
    if rendezvous == Rendezvous::Wait {
        return Ok(Next::AwaitFollowers(Stop::Seccomp));
    }
    let call = Call { number, args: logged_args(number, &args), registers: registers.checksum(), fast: false };
    current.arrive(Point::Call(call), &mut recorder.scheduler)?;

    let shape = row(number).map_or(Err(Refusal::UNKNOWN), |row| row.shape(&args));
    // A deferred signal is pending during the syscall, and so ends a wait, as it would have a moment later. It comes
    // first if the syscall could block it or lose it, unless the task has only just left that signal's handler.
    let could_lose_it = |it: Shape| matches!(it.class, Class::Signal | Class::Process) && !it.is(Traits::BLOCKS);
    let signal_comes_first = current.task.signals.has_deferred() && !was_throttled && shape.is_ok_and(could_lose_it);
    if signal_comes_first && recorder.lockstep.is_in_sync(current.stream()) || rendezvous == Rendezvous::SignalFirst {
        current.rewind_syscall();
        return Ok(Next::Proceed);
    }
    if let Err(refusal) = shape {
        current.warnings.refused_by_table(number, &args, refusal);
    }
    let mut syscall = Syscall::new(number, args, shape.unwrap_or(Shape::PLAIN));
    syscall.measure(&current.space.memory);
    syscall.is_leaders_alone = rendezvous == Rendezvous::Alone;
    if recorder.checkpoints.is_some() {
        keep_entry_registers(&current.stopped, &mut syscall, recorder.scheduler.group(current.stream()))?;
    }
    if let Some(mut cut) = current.task.cut_wait {
        // The agent began this wait, and the kernel wrote to the syscall's arguments as it gave up.
        let written = syscall.collect_outputs(&mut cut.result, &current.space.memory, &current.space.layout);
        current.event.actions.extend(written.into_iter().map(Into::into));
    }

    let verdict = match (seccomp::apply_filters(current, number, &args, &mut *recorder.lockstep)?, shape) {
        (Verdict::Allow, Ok(_)) => prepare(recorder, current, &mut syscall)?,
        (Verdict::Allow, Err(refusal)) if refusal.is_fast() && call_sites::is_at_new_site(current) => {
            // A site is patched at the end of a syscall, so this one goes through the kernel, which skips it.
            current.stopped.registers.set_result(errno::result(refusal.errno));
            current.mark_at_event();
            syscall.shape = Shape::new(&[], Class::Input, &[Traits::FAST]);
            Verdict::Allow
        }
        (Verdict::Allow, Err(refusal)) => Verdict::fail(refusal.errno),
        (objection, _) => {
            recorder.hooks.refused(number, &args);
            objection
        }
    };
    match verdict {
        Verdict::Allow => start(recorder, current, syscall),
        Verdict::Return(result) => {
            current.stopped.registers.set_result(result);
            current.mark_at_event();
            log_outcome(recorder, current, &syscall, result, None)?;
            Ok(Next::Proceed)
        }
        Verdict::Cancelled(next) => Ok(next),
    }
}

/// Asks each subsystem in turn, until one has an objection.
fn prepare(recorder: &mut Recorder, current: &mut Current, syscall: &mut Syscall) -> Result<Verdict> {
    let stream = current.stream();
    unless_allowed!(repeat::prepare(current, syscall));
    notices::entering(recorder, current, syscall)?;
    unless_allowed!(generated::prepare(current, syscall)?);
    unless_allowed!(attributes::prepare(current, syscall, recorder.scheduler.group(stream)));
    unless_allowed!(attach::prepare(current, syscall, &mut recorder.tasks, &mut recorder.scheduler)?);
    unless_allowed!(pi_locks::prepare(current, syscall));
    unless_allowed!(hidden_writes::prepare(current, syscall));
    unless_allowed!(seccomp::prepare(current, syscall, &mut recorder.tasks)?);
    unless_allowed!(mapping::prepare(current, syscall));
    if let Some(file) = mapping::file_to_map(current, syscall)? {
        unless_allowed!(mapping::check_file(current, &file));
        if recorder.agent.is_some() && recorder.contents.may_be_written(&file.status) {
            recorder.drain_running()?;
            control::revoke_writes(current, file.status.id, &mut recorder.spaces, &mut recorder.scheduler);
        }
        unless_allowed!(mapping::prepare_file(current, syscall, file, &mut recorder.sharing())?);
    }
    unless_allowed!(recorder.file_io().prepare(current, syscall)?);
    control::vouch_for_buffers(current, syscall);
    unless_allowed!(scratch::prepare(current, syscall, recorder.scheduler.group(stream))?);
    if let Some(errno) = recorder.lockstep.prepare_syscall(Leader::new(current), LeaderSyscall::new(syscall)) {
        return Ok(Verdict::fail(errno));
    }
    // The box comes last, since it may do the syscall's work, which must not happen twice.
    Ok(recorder.hooks.assist(current.tid(), syscall.number, &syscall.args).map_or(Verdict::Allow, Verdict::Return))
}

/// Sends the task into the kernel.
fn start(recorder: &mut Recorder, current: &mut Current, mut syscall: Box<Syscall>) -> Result<Next> {
    syscall.continues = current.task.interrupted.take().filter(|_| syscall.number == nr::restart_syscall);
    repeat::begin(current, &mut syscall, &mut recorder.scheduler)?;
    witness::entering(recorder, current, &syscall)?;
    current.guard.entering_syscall(&current.stopped, syscall.number);
    kernel::raise_deferred(current)?;
    repeat::shield(current, &syscall)?;
    if let Some(channel) = syscall.files.channel {
        recorder.outputs.begin_write(channel, current.tid());
    }
    if syscall.is_timed_at_entry() {
        current.event.time = syscall.began;
    }
    outer::displace(current, syscall.number);
    syscall.entry_event = Some(current.take_event());
    current.task.syscall = Some(syscall);
    Ok(Next::Enter(Until::Syscall))
}

pub fn leave(recorder: &mut Recorder, current: &mut Current) -> Result<Next> {
    if let Some(next) = resume::go_on(current, &mut recorder.scheduler)? {
        return Ok(next);
    }
    let Some(mut syscall) = current.task.syscall.take() else { return Ok(Next::Proceed) };
    if !current.space.has_begun {
        recorder.exec().begin_stream(current)?;
        witness::began(recorder, current);
        return Ok(Next::Proceed);
    }
    current.guard.left_syscall(current.tid(), syscall.number);
    if let Some(event) = syscall.entry_event.take() {
        current.event = event;
    }
    if syscall.number == nr::rt_sigreturn {
        return delivery::returned_from_handler(current, &mut *recorder.lockstep);
    }
    current.stopped.registers.set_args(&syscall.args);
    let result = repeat::end(current, &syscall, current.stopped.registers.result(), &mut recorder.scheduler)?;
    let result = log_effects(recorder, current, &mut syscall, result)?;
    current.stopped.registers.set_result(result);

    if result == errno::result(ERESTART_RESTARTBLOCK) {
        current.task.interrupted = Some(syscall.continues.take().unwrap_or(syscall));
    } else if !errno::restarts(result) {
        call_sites::follow_patches(current);
        call_sites::patch(current, syscall.number, &syscall.shape, &mut recorder.scheduler, &recorder.tasks)?;
    }
    Ok(Next::Proceed)
}

/// Logs all that a syscall did, and returns the result that the program is to see.
pub fn log_effects(
    recorder: &mut Recorder,
    current: &mut Current,
    syscall: &mut Syscall,
    mut result: i64,
) -> Result<i64> {
    recorder.tasks.wake(recorder.outputs.end_write(current.tid()), &mut recorder.scheduler);
    let (memory, layout) = (&current.space.memory, &current.space.layout);
    let mut written = match &mut syscall.continues {
        Some(original) => original.collect_outputs(&mut result, memory, layout),
        None => syscall.collect_outputs(&mut result, memory, layout),
    };
    // The writes go after those of an earlier attempt at the syscall, and before what follows from this one.
    let place = current.event.actions.len();
    if let Some(socket) = sockets::finish(current, syscall, result, &recorder.tasks)? {
        recorder.file_io().grant(current, &socket, 0)?;
    }
    let offset = recorder.file_io().finish(current, syscall, result, &mut written)?;
    current.event.actions.splice(place..place, written.into_iter().map(Into::into));
    hidden_writes::finish(current, syscall, result);
    mapping::finish(current, syscall, result, &mut recorder.sharing())?;
    if !failed(result) {
        attributes::finish(current, syscall, &mut *recorder.lockstep)?;
    }
    kernel::follow_syscall(current, syscall, result)?;
    log_outcome(recorder, current, syscall, result, offset)?;
    Ok(result)
}

/// Gives a syscall's result to the scheduler, the log and any followers. `offset` is where in a file it moved data.
fn log_outcome(
    recorder: &mut Recorder,
    current: &mut Current,
    syscall: &Syscall,
    result: i64,
    offset: Option<u64>,
) -> Result<()> {
    let Syscall { number, args, shape, .. } = syscall;
    if is_progress(*number, shape, result) {
        recorder.scheduler.group(current.stream()).note_progress();
    }
    if current.is_logged() {
        let memory = &current.space.memory;
        if shape.class != Class::Input && shape.position(Role::Path).is_some() {
            inputs(shape, args, result, memory, &mut |role, region: Region| {
                if role == Role::Path {
                    current.event.note(Fact::Path(memory.read(region)));
                }
            });
        }
        if let Some(name) = shape.arg(Role::Path, args).filter(|_| result == errno::result(errno::ENOENT)) {
            let path = Some(memory.string(name, PAGE as usize)).filter(|path| recorder.hidden.may_be_in(path));
            current.event.notes.extend(path.map(|path| Fact::Path(path).into()));
        }
        current.event.outcome = Some(Outcome { result, checksum: input_checksum(shape, args, result, memory), offset });
    }
    witness::finished(recorder, current, syscall, result, offset)?;
    if syscall.is_leaders_alone {
        return Ok(());
    }
    let agreed = LeaderSyscall::new(syscall.continues.as_deref().unwrap_or(syscall));
    recorder.lockstep.syscall_ended(Leader::new(current), agreed, result, offset, &mut recorder.contents)
}
