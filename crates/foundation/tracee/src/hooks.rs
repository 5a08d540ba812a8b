//! The hooks by which a tracer lets something else follow its tasks.

use cordon_abi::nr;

use crate::{DirtyPages, Registers, Signal, Stopped, Tid};

/// Is told of all that begins, ends or threatens an address space.
///
/// Every method is called on the tracer's thread, so it may make ptrace requests, and the task that it is about stays
/// stopped until it returns. None can fail. Hooks that cannot do their work stop the box through [`Self::may_resume`].
pub trait TraceHooks: std::fmt::Debug + Send + Sync {
    /// Is called at the end of an exec, before the program's first instruction. It may change the stack and the
    /// registers.
    fn started(&self, task: &mut Stopped, dirty: DirtyPages);
    /// Is called before `child` runs. The child has no tracker if it shares its parent's memory.
    fn spawned(&self, parent: Tid, child: Tid, dirty: Option<DirtyPages>);
    /// Is called before an `mmap` or `mprotect`. A tracer must report the loader's first mapping of each library and
    /// each change to read-only, and may report others.
    fn mapping(&self, task: &Stopped);
    /// Is called before an exec, while the old address space is still there. [`Self::exec_failed`] or [`Self::left`]
    /// follows.
    fn executing(&self, tid: Tid);
    /// Is called when an exec has returned an error. It may also be called for a task that was in no exec.
    fn exec_failed(&self, tid: Tid);
    /// Is called before the task gets the signal for a fault of its own.
    fn faulted(&self, tid: Tid, signal: &Signal);
    /// Is called before the tracer itself changes memory that the program could not.
    fn patching(&self, tid: Tid, address: u64, bytes: &[u8]);
    /// Is called before a syscall that [`is_killing`]. The tracer then resumes that task alone, until the syscall's
    /// end.
    fn killing(&self, task: &Stopped);
    /// Is called straight after the killer has been resumed, or the attempt to has failed.
    fn killed(&self, killer: Tid);
    /// Is called as a task exits, while its memory is still there. A task that is killed at the wrong moment skips
    /// this.
    fn exiting(&self, task: &Stopped);
    /// Is called when the task has ended or has a new program, so it is not stopped. It may be called more than once.
    fn left(&self, tid: Tid);
    /// Must be called between any two reports, and before a task is resumed after another hook. While it returns false,
    /// the tracer must resume no task.
    fn may_resume(&self) -> bool;
}

/// Whether these are the registers of a call that sends SIGKILL.
pub fn is_killing(registers: &Registers) -> bool {
    let signal = match registers.syscall_number() {
        nr::kill | nr::tkill | nr::rt_sigqueueinfo | nr::pidfd_send_signal => registers.args()[1],
        nr::tgkill | nr::rt_tgsigqueueinfo => registers.args()[2],
        _ => 0,
    };
    signal as i32 == libc::SIGKILL
}
