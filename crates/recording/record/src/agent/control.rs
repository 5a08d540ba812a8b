//! Telling the agent what it may do.

use cordon_abi::agent::{CONTROL, may_spill, mode};
use cordon_abi::lockstep::may_ask_approval;
use cordon_abi::{Traits, errno};
use cordon_monitor::Result;
use cordon_monitor::arch::RegistersExt;
use cordon_monitor::layout::FileId;
use cordon_tracee::{Memory, Stop, Until};

use super::state::{AFTER_UNTRACED_CALL, waiting_since};
use crate::current::Current;
use crate::files::inspect::is_plain_socket;
use crate::lockstep::{Approval, Leader, Lockstep};
use crate::next::Next;
use crate::schedule::group::Group;
use crate::schedule::scheduler::Scheduler;
use crate::spaces::Spaces;
use crate::syscall::Syscall;
use crate::task::State;
use crate::waits::state::CutWait;

/// Sets the agent's mode for a task that is about to run, and empties the ring if nobody needs it.
pub fn prepare_to_run(current: &mut Current, group: &Group, lockstep: &mut dyn Lockstep) {
    let stream = current.stream();
    let is_awaited = current.task.is_stop_requested || current.task.cut_wait.is_some();
    let mode = if !current.space.agent.is_present() || !current.task.uses_agent || is_awaited {
        mode::OFF
    } else if current.space.has_followers {
        if lockstep.is_leader_awaited(stream) { mode::OFF } else { mode::LEAD }
    } else if !group.is_shared() {
        mode::ALONE
    } else if group.has_waiters() {
        mode::OTHERS_READY
    } else {
        mode::OTHERS_BLOCKED
    };
    let is_ring_in_use = current.is_in_agent() || !lockstep.is_in_sync(stream);
    let space = &mut *current.space;
    if is_ring_in_use || !space.agent.needs_reset() {
        space.agent.set_mode(&space.memory, mode);
    } else {
        lockstep.ring_emptied(stream);
        space.agent.reset(&space.memory, mode);
    }
}

/// Lets the agent make later syscalls with the buffers of this one, as far as those are writable.
pub fn vouch_for_buffers(current: &mut Current, syscall: &Syscall) {
    let space = &mut *current.space;
    let reads_file = syscall.files.has_source && !syscall.files.reads_stream();
    if space.agent.is_present()
        && syscall.shape.is(Traits::FAST)
        && may_spill(syscall.number, &syscall.shape)
        && !reads_file
    {
        let buffers = syscall.buffers.writable(&space.layout).map(|it| it.address..it.end());
        space.writable.learn(buffers, &space.layout, &space.memory);
    }
}

/// If the task was interrupted while it waited in the agent, has it bring that syscall to the recorder.
pub fn cut_wait(current: &mut Current) {
    let registers = &current.stopped.registers;
    let was_interrupted = errno::is_interruption(registers.result());
    if registers.ip() == AFTER_UNTRACED_CALL && registers.is_in_syscall() && was_interrupted {
        leave_wait(current);
    }
}

/// Has a task whose syscall in the agent has just ended make it again in the monitor. Returns false if it cannot.
pub fn leave_wait(current: &mut Current) -> bool {
    let (since, result) = (waiting_since(&current.space.memory) / 1000, current.stopped.registers.result());
    let has_left = current.space.agent.bail(&mut current.stopped.registers);
    current.task.cut_wait = has_left.then_some(CutWait { since, result, was_stopped: false });
    has_left
}

/// Takes a file that is about to be mapped off every agent's fast path for writing. The rings must have been drained,
/// since an agent may have made the file.
pub fn revoke_writes(current: &mut Current, file: FileId, spaces: &mut Spaces, scheduler: &mut Scheduler) {
    let own = current.stream();
    for space in spaces.iter_mut_with(current.space) {
        let writers = space.descriptors.granted_writes_to(file);
        if !writers.is_empty() && space.stream != own {
            // Some of its tasks may have ended, or be past an exec.
            let mut tasks = scheduler.group(space.stream).members_in(space.stream);
            if let Some(task) = tasks.find(|task| Memory::of(task.tid).word(CONTROL).is_some()) {
                space.memory.through = task.tid;
            }
        }
        for fd in writers {
            space.descriptors.revoke(fd, &space.memory);
        }
    }
}

/// Whether a seccomp stop is for a send that a leader's agent has begun, and needs [approval](approve_send) for.
pub fn asks_approval(current: &Current) -> bool {
    current.space.has_followers && current.space.agent.is_present() && current.ip() == AFTER_UNTRACED_CALL
}

/// Lets the agent make its send if the variants agree on it, which spares a busy server one stop in three. Whenever
/// anything else is afoot the agent is made to bail out, and the syscall comes again in the usual way.
pub fn approve_send(current: &mut Current, group: &Group, lockstep: &mut dyn Lockstep) -> Result<Next> {
    let registers = current.stopped.registers;
    let is_plain = may_ask_approval(registers.syscall_number()) && is_plain_socket(current, registers.args()[0] as u32);
    let is_calm = !current.task.is_stop_requested && !current.task.signals.has_deferred() && !group.has_waiters();
    let approval = if is_plain && is_calm { lockstep.approve_send(Leader::new(current))? } else { Approval::Refused };
    Ok(match approval {
        Approval::Granted => {
            current.task.state = State::Running;
            current.task.has_run = true;
            Next::Enter(Until::Event)
        }
        Approval::Wait => Next::AwaitFollowers(Stop::Seccomp),
        Approval::Refused => {
            current.space.agent.bail(&mut current.stopped.registers);
            Next::Run(Until::Event)
        }
    })
}
