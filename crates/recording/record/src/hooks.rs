//! What the recorder needs from the box around a recorded program.

use cordon_abi::Args;
use cordon_sys::seccomp::Instruction;
use cordon_tracee::Tid;

/// Every method is called on the recorder's thread. No task is resumed meanwhile, so none may wait for the program.
pub trait RecorderHooks {
    /// Lets the first process go on to its exec. This is called once, when that process has been seized. If it has died
    /// the recorder hears of that next, so there is no failure to report.
    fn release(&self);

    /// The seccomp filter that the box would have installed. The recorder applies it instead, since a syscall that a
    /// filter refuses never reaches a tracer.
    fn seccomp_filter(&self) -> Vec<Instruction>;

    /// Prepares for a syscall at whose entry `thread` is stopped, and to which the recorder has no objection. A result,
    /// which may be a negated errno, means that the syscall's work is done and the kernel must not be asked.
    fn assist(&self, thread: Tid, number: u32, args: &Args) -> Option<i64>;

    /// Is told of a syscall that a seccomp filter has refused.
    fn refused(&self, number: u32, args: &Args);

    /// Takes a message for the user. The terminal is the program's until the run has ended.
    fn warn(&self, message: &str);

    /// Kills every process in the box, because the recorder has failed or its log is full.
    fn kill(&self);

    /// Whether anyone has killed the box. The recorder polls this while it keeps divergent variants halted.
    fn is_killed(&self) -> bool;

    /// Whether the run was cut off because cordon itself was killed. Its recording is then left unsealed.
    fn is_abandoned(&self) -> bool;
}
