//! The one trait by which the recorder calls lockstep.

use std::rc::Rc;

use cordon_monitor::Result;
use cordon_monitor::arch::{CpuModel, SignalFrame};
use cordon_monitor::initial_stack::InitialStack;
use cordon_tracee::{Halted, Report, Signal, Tid};

use super::leader::{Contention, Leader};
use super::leaders::Leaders;
use super::messages::{Approval, Interruption, LeaderSyscall, ObjectChange, OpenHandler, Rendezvous, SyncPoint};
use crate::files::contents::Contents;
use crate::files::open_file::OpenFile;
use crate::ids::{Stream, TaskIds};

/// Runs followers beside the recorded processes.
///
/// **Thread.** Every method is called on the recorder's thread, which traces the followers too. None may wait for the
/// leader. One may wait for a follower that it has interrupted.
///
/// **Failures.** If a method fails because a task has gone, the recorder drops the stop that it was handling, and waits
/// for that task's end. Any other failure stops the run. A divergence is not a failure: the implementation keeps it,
/// answers [`Rendezvous::Wait`] from then on, and reports it [when asked](Self::report_divergence).
///
/// **Sync.** The variants of an address space are *in sync* from a rendezvous until one of them moves.
///
/// Each default is what happens in a run with no variants.
#[allow(unused_variables)]
pub trait Lockstep {
    // The lives of the run, its address spaces and its tasks.

    /// Whether every program that starts is given followers.
    fn has_variants(&self) -> bool {
        false
    }

    /// Called once, first, when the leader is stopped in its first exec. `agent` is the image that the leader has, if
    /// any.
    fn start(&mut self, agent: Option<&[u8]>, cpu: Rc<CpuModel>) -> Result<()> {
        Ok(())
    }

    /// The leader is at the end of an exec of `program`, and has run none of it. Fails if a follower cannot be loaded.
    fn program_started(
        &mut self,
        leader: Leader,
        program: &OpenFile,
        stack: &InitialStack,
        contents: &mut Contents,
    ) -> Result<()> {
        Ok(())
    }

    /// The leader is in an agreed `clone` with these `flags`, which has made `child` and may have stored four bytes for
    /// the parent at `stored`. Returns whether the child has a new address space with followers.
    fn task_spawned(&mut self, leader: Leader, child: TaskIds, flags: u64, stored: Option<u64>) -> Result<bool> {
        Ok(false)
    }

    /// A task has left its address space, by ending or by exec. This may be called twice for one task.
    fn task_ended(&mut self, task: TaskIds) {}

    /// The last task of an address space has left it.
    fn space_ended(&mut self, stream: Stream) {}

    /// The leader has no task left. The recorder ends only once it has no tracee, so all of lockstep's must go. This
    /// may be called more than once.
    fn all_tasks_ended(&mut self) {}

    // The leader's stops.

    /// Called first at each stop but a task's last, and when a parked task gets the turn. `has_moved` says that the
    /// task has run on since its last stop. Returns the [directly entered](Self::enter_handler_directly) handler that
    /// it is still in.
    fn leader_stopped(&mut self, leader: Leader, has_moved: bool) -> Result<Option<OpenHandler>> {
        Ok(None)
    }

    /// Called last at a stop after which the leader will run the program's instructions.
    fn leader_resuming(&mut self, leader: Leader) -> Result<()> {
        Ok(())
    }

    /// Whether the variants are in sync. Only then may the turn change hands, or a signal be delivered, unasked.
    fn is_in_sync(&self, stream: Stream) -> bool {
        true
    }

    /// Whether a follower can get no further until the leader stops, so that its agent should be off.
    fn is_leader_awaited(&self, stream: Stream) -> bool {
        false
    }

    /// The leader has come to `point`, and nothing of that is logged yet. A fault gets only `Agreed` or `Wait`.
    fn rendezvous(&mut self, leader: Leader, point: SyncPoint) -> Result<Rendezvous> {
        Ok(Rendezvous::Agreed)
    }

    /// The leader is at the entry of a send from its agent to a plain socket, and nobody wants it to stop.
    fn approve_send(&mut self, leader: Leader) -> Result<Approval> {
        Ok(Approval::Refused)
    }

    /// The leader has been interrupted while out of sync, outside the agent. If the answer is `Now` because the turn is
    /// wanted, the variants count as in sync.
    fn preempt_out_of_sync(&mut self, leader: Leader, contention: &Contention) -> Result<Interruption> {
        Ok(Interruption::Now)
    }

    // What the leader does for all.

    /// The leader is about to make `syscall`, to which the recorder has no objection. This may change the arguments in
    /// its registers, or return an errno with which the syscall is to fail.
    fn prepare_syscall(&mut self, leader: Leader, syscall: LeaderSyscall) -> Option<i32> {
        None
    }

    /// An agreed syscall has ended, or is to be restarted, and the leader's memory and layout show its effects.
    /// `offset` is where in a file it moved data.
    fn syscall_ended(
        &mut self,
        leader: Leader,
        syscall: LeaderSyscall,
        result: i64,
        offset: Option<u64>,
        contents: &mut Contents,
    ) -> Result<()> {
        Ok(())
    }

    /// The program's own seccomp filter has turned a syscall into a signal, and left `result` in its registers.
    fn syscall_trapped(&mut self, stream: Stream, result: i64) -> Result<()> {
        Ok(())
    }

    /// The recorder has emulated an agreed instruction for the leader, with this sample.
    fn instruction_emulated(&mut self, stream: Stream, sample: u64) -> Result<()> {
        Ok(())
    }

    /// The leader's stack may grow to `limit` bytes.
    fn stack_limit_changed(&mut self, stream: Stream, limit: u64) -> Result<()> {
        Ok(())
    }

    /// Called before any variant can see the change. Fails if the followers' copies cannot be made or written.
    fn object_changed(&mut self, object: u32, change: ObjectChange) -> Result<()> {
        Ok(())
    }

    /// Nobody maps the object any more, and its number will not be used again.
    fn object_released(&mut self, object: u32) {}

    /// The leader's agent has added these whole records to its ring, or none. The program can have forged them.
    fn agent_logged(&mut self, stream: Stream, records: &[u8]) {}

    /// The leader's ring starts again from its beginning. This happens only in sync.
    fn ring_emptied(&mut self, stream: Stream) {}

    // Signals.

    /// Whether the leader is to take a signal that it catches. A timer's is dropped until enough variants have had it.
    /// Call this once for each signal from the kernel, since it casts the leader's vote.
    fn accepts_signal(&mut self, stream: Stream, signal: &Signal) -> bool {
        true
    }

    /// The leader has stopped for a signal out of sync, or between events. If the answer is `Now`, the followers have
    /// been halted, and the signal must be delivered.
    fn signal_out_of_sync(&mut self, leader: Leader, signal: &Signal) -> Result<Interruption> {
        Ok(Interruption::AtNextEvent)
    }

    /// A caught signal is to be delivered. Returns true if this has put every variant in its handler without the
    /// kernel, which it may do only in a run with no log.
    fn enter_handler_directly(&mut self, leader: Leader, signal: Signal) -> Result<bool> {
        Ok(false)
    }

    /// The kernel has built `frame`, and the leader stands at the first instruction of its handler.
    fn handler_entered(&mut self, leader: Leader, signal: Signal, frame: &SignalFrame) -> Result<()> {
        Ok(())
    }

    /// The leader's `rt_sigreturn` has ended.
    fn handler_returned(&mut self, stream: Stream) -> Result<()> {
        Ok(())
    }

    // Between the leader's stops. Where a method returns a task, the recorder handles that task's stop again if it is
    // one that was told to wait.

    /// If a tracee is a follower, the stream that it follows.
    fn stream_followed_by(&self, tid: Tid) -> Option<Stream> {
        None
    }

    /// Takes the report of a follower of `stream`, which the recorder then [advances](Self::advance). Fails if it has
    /// died.
    fn follower_reported(&mut self, stream: Stream, report: Report) -> Result<()> {
        Ok(())
    }

    /// Takes a stream's followers as far as they can go. Returns the leader's task if they all wait for it.
    fn advance(&mut self, stream: Stream, leaders: &mut Leaders) -> Result<Option<Tid>> {
        Ok(None)
    }

    /// The time by which [`Self::expire_timers`] must be called.
    fn next_timer(&self) -> Option<u64> {
        None
    }

    /// Returns the streams to [advance](Self::advance).
    fn expire_timers(&mut self, now: u64) -> Result<Vec<Stream>> {
        Ok(Vec::new())
    }

    /// Called about every ten milliseconds. Returns the streams to [advance](Self::advance) and then
    /// [check](Self::check_deadline). Fails if a variant uses too much memory.
    fn tick(&mut self, now: u64) -> Result<Vec<Stream>> {
        Ok(Vec::new())
    }

    /// Declares a divergence if a variant has kept another waiting for too long. Otherwise it may return the leader's
    /// task, which could have a signal to take.
    fn check_deadline(&mut self, stream: Stream, leaders: &mut Leaders) -> Result<Option<Tid>> {
        Ok(None)
    }

    /// Polled before each wait.
    fn has_divergence_to_report(&self) -> bool {
        false
    }

    /// Reports the divergence, once the recorder has halted the leader's tasks. None runs again. Fails if the variants
    /// have ended meanwhile.
    fn report_divergence(&mut self, halted: Vec<Halted>, leaders: &Leaders) -> Result<()> {
        Ok(())
    }
}

/// A run with no variants.
pub struct NoLockstep;

impl Lockstep for NoLockstep {}
