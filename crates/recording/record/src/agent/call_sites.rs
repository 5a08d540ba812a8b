//! Patching the places from which a program makes syscalls, so that they go to the agent.

use cordon_abi::lockstep::{may_ask_approval, may_lead};
use cordon_abi::{Shape, Traits};
use cordon_monitor::Result;
use cordon_monitor::arch::{IP_REGISTER, RegistersExt};
use cordon_monitor::patches::PatchTarget;

use crate::code::patcher::Patcher;
use crate::current::Current;
use crate::schedule::scheduler::Scheduler;
use crate::task::{State, Task};
use crate::tasks::Tasks;

/// Whether the task's syscall comes from a place that is yet to be considered for the agent.
pub fn is_at_new_site(current: &Current) -> bool {
    let may_use_agent = current.space.agent.is_present() && current.task.uses_agent && !current.is_in_agent();
    may_use_agent && !current.space.patches.knows(current.ip())
}

/// At the end of a syscall, sends later ones from the same place to the agent, if it can make them.
pub fn patch(
    current: &mut Current,
    number: u32,
    shape: &Shape,
    scheduler: &mut Scheduler,
    tasks: &Tasks,
) -> Result<()> {
    let is_fast = if current.space.has_followers {
        may_lead(number, shape) || may_ask_approval(number)
    } else {
        shape.is(Traits::FAST)
    };
    if is_fast && is_at_new_site(current) {
        let (after, own) = (current.ip(), current.task.ids);
        let is_occupied = || {
            let threads = scheduler.group(own.stream).members_in(own.stream).filter(|it| it.tid != own.tid);
            threads.filter_map(|it| tasks.get(it.tid)).any(|task| may_resume_at(task, after))
        };
        Patcher(current).patch_site(after, number, is_occupied)?;
        follow_patches(current);
    }
    Ok(())
}

/// Whether a task may go on from `address` with no call of [`follow_patches`].
fn may_resume_at(task: &Task, address: u64) -> bool {
    match &task.state {
        _ if task.syscall.is_some() => false,
        State::Parked(stopped, _) => stopped.registers.ip() == address,
        // It is in a job-control stop, and could be anywhere.
        State::InKernel => true,
        _ => false,
    }
}

/// If the task stands just after a `syscall` that has been overwritten, moves it to the same place in the stub.
pub fn follow_patches(current: &mut Current) {
    if let Some(moved) = current.space.patches.moved(current.ip()) {
        current.stopped.registers.set_ip(moved);
        current.log_selected_registers(IP_REGISTER);
    }
}
