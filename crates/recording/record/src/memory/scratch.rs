//! Buffers for syscalls that block.
//!
//! Such a syscall ends while another task has the turn. If the kernel wrote the results where the program asked, that
//! task could see them at a moment that replay cannot find. So they go to scratch memory, and are copied once the
//! caller has the turn again.

use cordon_abi::{Room, nr};
use cordon_monitor::Result;

use super::relocation::Relocation;
use crate::current::Current;
use crate::next::{Next, Verdict};
use crate::schedule::group::Group;
use crate::syscall::Syscall;

const SMALLEST_BLOCK: u64 = 1 << 18;

/// At a syscall's entry, measures its buffers, and points it at scratch memory if it needs that.
pub fn prepare(current: &mut Current, syscall: &mut Syscall, group: &Group) -> Result<Verdict> {
    let memory = &current.space.memory;
    syscall.room = Room::before(&syscall.shape, &syscall.args, memory);
    if !syscall.may_block || !group.is_shared() {
        return Ok(Verdict::Allow);
    }
    if current.task.scratch.is_empty() {
        current.task.scratch = current.space.scratch.take();
    }
    let plan = Relocation::plan(&syscall.shape, &syscall.args, syscall.room, memory, current.task.scratch.clone());
    if !plan.fill_block(memory) {
        current.rewind_syscall();
        replace_block(current, plan.size())?;
        return Ok(Verdict::Cancelled(Next::Proceed));
    }
    current.stopped.registers.set_args(plan.args());
    syscall.relocation = plan.is_needed().then_some(plan);
    Ok(Verdict::Allow)
}

/// Gives the task a new block of at least `needed` bytes. It must be in no syscall.
fn replace_block(current: &mut Current, needed: u64) -> Result<()> {
    let old = current.task.scratch.clone();
    if !old.is_empty() {
        current.inject("free scratch memory", nr::munmap, &[old.start, old.end - old.start])?;
    }
    let size = needed.next_power_of_two().max(SMALLEST_BLOCK);
    let wanted = current.space.scratch.place(size);
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
    let start = current.inject("map scratch memory", nr::mmap, &[wanted, size, protection, flags, !0, 0])?;
    current.task.scratch = start..start + size;
    Ok(())
}
