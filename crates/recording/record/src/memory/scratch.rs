//! Buffers for syscalls that block.
//!
//! Such a syscall ends while another task has the turn. If the kernel wrote the results where the program asked, that
//! task could see them at a moment that replay cannot find. So they go to scratch memory, and are copied once the
//! caller has the turn again.

use cordon_abi::socket::may_discard;
use cordon_abi::{PAGE, nr};
use cordon_monitor::Result;

use super::relocation::{Relocation, Request};
use crate::current::Current;
use crate::next::{Next, Verdict};
use crate::schedule::group::Group;
use crate::syscall::Syscall;

const SMALLEST_BLOCK: u64 = 1 << 18;

/// At a syscall's entry, points it at scratch memory if it needs that.
pub fn prepare(current: &mut Current, syscall: &mut Syscall, group: &Group) -> Result<Verdict> {
    if !syscall.may_block || !group.is_shared() {
        return Ok(Verdict::Allow);
    }
    if current.task.scratch.is_empty() {
        current.task.scratch = current.space.scratch.take();
    }
    let (memory, layout) = (&current.space.memory, &current.space.layout);
    let Syscall { number, shape, args, room, .. } = &*syscall;
    let request = Request { shape, args, room: *room, may_discard: may_discard(*number, args), memory, layout };
    let plan = Relocation::plan(request, current.task.scratch.clone());
    if !plan.fill_block(memory) {
        current.rewind_syscall();
        replace_block(current, plan.size())?;
        return Ok(Verdict::Cancelled(Next::Proceed));
    }
    current.stopped.registers.set_args(plan.args());
    syscall.relocation = plan.is_needed().then_some(plan);
    Ok(Verdict::Allow)
}

/// Gives the task a new block of at least `needed` bytes, and after it a page that cannot be touched. The task must be
/// in no syscall.
fn replace_block(current: &mut Current, needed: u64) -> Result<()> {
    let old = current.task.scratch.clone();
    if !old.is_empty() {
        current.inject("free scratch memory", nr::munmap, &[old.start, old.end - old.start + PAGE])?;
    }
    let size = needed.next_power_of_two().max(SMALLEST_BLOCK);
    let wanted = current.space.scratch.place(size + PAGE);
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
    let start = current.inject("map scratch memory", nr::mmap, &[wanted, size + PAGE, protection, flags, !0, 0])?;
    current.inject("protect scratch memory", nr::mprotect, &[start + size, PAGE, libc::PROT_NONE as u64])?;
    current.task.scratch = start..start + size;
    Ok(())
}
