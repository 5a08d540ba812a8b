//! Buffers for syscalls that block.
//!
//! Such a syscall ends while another task has the turn. If the kernel wrote the results where the program asked, that
//! task could see them at a moment that replay cannot find. So they go to scratch memory, and are copied once the
//! caller has the turn again.
//!
//! A program that is near its limit on address space has no room for that. Its syscall then waits in place and keeps
//! the turn, and is interrupted and repeated whenever the turn is wanted.

use cordon_abi::socket::may_discard;
use cordon_abi::{PAGE, failed, nr};
use cordon_monitor::Result;
use cordon_tracee::procfs;

use super::relocation::{Relocation, Request};
use crate::current::Current;
use crate::next::{Next, Verdict};
use crate::schedule::group::Group;
use crate::syscall::Syscall;

const SMALLEST_BLOCK: u64 = 1 << 18;
/// No block takes more than one part in so many of the address space that a program is allowed.
const LIMIT_PER_BLOCK: u64 = 64;

/// At a syscall's entry, points it at scratch memory if it needs that.
pub fn prepare(current: &mut Current, syscall: &mut Syscall, group: &Group) -> Result<Verdict> {
    if !syscall.may_block || !group.is_shared() {
        return Ok(Verdict::Allow);
    }
    let continues_in_place =
        syscall.number == nr::restart_syscall && current.task.interrupted.as_ref().is_some_and(|it| it.is_in_place);
    if std::mem::take(&mut current.task.lacks_scratch) || continues_in_place {
        syscall.is_in_place = true;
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
        current.task.lacks_scratch = !replace_block(current, plan.size())?;
        return Ok(Verdict::Cancelled(Next::Proceed));
    }
    current.stopped.registers.set_args(plan.args());
    syscall.relocation = plan.is_needed().then_some(plan);
    Ok(Verdict::Allow)
}

/// Gives the task a new block of at least `needed` bytes, and after it a page that cannot be touched. Returns false if
/// there is no room for one. The task must be in no syscall.
fn replace_block(current: &mut Current, needed: u64) -> Result<bool> {
    let size = needed.next_power_of_two().max(SMALLEST_BLOCK);
    if size > procfs::address_space_limit(current.tid())? / LIMIT_PER_BLOCK {
        return Ok(false);
    }
    let old = std::mem::take(&mut current.task.scratch);
    if !old.is_empty() {
        free(current, old.start, old.end - old.start)?;
    }
    let wanted = current.space.scratch.place(size + PAGE);
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
    let mapped = current.try_inject(nr::mmap, &[wanted, size + PAGE, libc::PROT_NONE as u64, flags, !0, 0])?;
    if failed(mapped) {
        return Ok(false);
    }
    // The limits on data and on the number of mappings are met only here.
    let (start, protection) = (mapped as u64, (libc::PROT_READ | libc::PROT_WRITE) as u64);
    if failed(current.try_inject(nr::mprotect, &[start, size, protection])?) {
        return free(current, start, size).map(|()| false);
    }
    current.task.scratch = start..start + size;
    Ok(true)
}

fn free(current: &mut Current, start: u64, size: u64) -> Result<()> {
    current.inject("free scratch memory", nr::munmap, &[start, size + PAGE]).map(drop)
}
