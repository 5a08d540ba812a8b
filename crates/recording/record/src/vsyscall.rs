//! The three syscalls that old programs make by calling into a page of the kernel's.
//!
//! The kernel lets a tracer do no more there than skip the syscall, and in replay it fails without a stop. So the
//! recorder has it fail alike, logs a landmark where it returns to, and makes it there.

use cordon_abi::errno::{self, ENOSYS};
use cordon_abi::{Room, Shape, outputs, row};
use cordon_monitor::Result;
use cordon_monitor::arch::RegistersExt;
use cordon_tracee::{Stop, Until};

use crate::current::Current;
use crate::next::Next;
use crate::preempt::preemptor::Preemptor;

const PAGE: u64 = 0xffff_ffff_ff60_0000;

/// Whether a seccomp stop is for such a syscall.
pub fn is_entry(current: &Current) -> bool {
    current.ip() >= PAGE
}

/// Has the syscall fail, and the task stop before its next instruction.
pub fn skip(current: &mut Current) -> Result<Next> {
    if current.space.has_followers || current.task.filters.has_programs_own() {
        let what = "in lockstep or under a program's own filter, a call to the vsyscall page";
        current.warnings.refused(what, "it bypasses both", ENOSYS);
    } else {
        current.task.vsyscall = Some(current.stopped.registers.syscall_number());
        current.tid().interrupt()?;
    }
    current.stopped.registers.cancel_syscall();
    current.stopped.registers.set_result(errno::result(ENOSYS));
    Ok(Next::Run(Until::Event))
}

/// Makes the syscall `number` that was [skipped](skip), at the `stop` that follows.
pub fn make(current: &mut Current, number: u32, stop: Stop, preemptor: &mut Preemptor) -> Result<Next> {
    preemptor.log_landmark_here(current)?;
    let args = current.stopped.registers.args();
    let (result, mut written) = (current.try_inject(number, &args)?, Vec::new());
    let shape = row(number).and_then(|row| row.shape(&args).ok()).unwrap_or(Shape::PLAIN);
    outputs(&shape, &args, Room::default(), None, &current.space.memory, &mut |_, region| written.push(region));
    for region in written {
        current.log_memory(region.address, region.length);
    }
    current.stopped.registers.set_result(result);
    current.log_registers();
    if stop == Stop::Interrupted {
        return Ok(Next::Proceed);
    }
    // It has run in spite of its job-control stop, and this makes it report that again.
    current.tid().interrupt()?;
    Ok(Next::Enter(Until::Event))
}
