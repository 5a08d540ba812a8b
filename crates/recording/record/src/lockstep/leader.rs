//! What lockstep may see and do during a stop of one of the leader's tasks.

use std::ops::Range;

use cordon_monitor::arch::is_spinning;
use cordon_monitor::layout::Layout;
use cordon_monitor::patches::{PatchTarget, Patches};
use cordon_monitor::{Result, now};
use cordon_tracee::procfs::Status;
use cordon_tracee::{Memory, Registers, Signal, Stop, Stopped, Tid, defer};

use crate::code::patcher::Patcher;
use crate::current::Current;
use crate::files::inspect::lists_leaders_mappings;
use crate::files::open_file::OpenFile;
use crate::ids::TaskIds;
use crate::schedule::group::Group;
use crate::signal::kernel::undo_trap;
use crate::task::{Courtesy, State};
use crate::tasks::Tasks;

/// The leader's task that is stopped and has the turn.
pub struct Leader<'a, 'b>(&'a mut Current<'b>);

impl<'a, 'b> Leader<'a, 'b> {
    pub(crate) fn new(current: &'a mut Current<'b>) -> Self {
        Self(current)
    }

    pub fn ids(&self) -> TaskIds {
        self.0.task.ids
    }

    pub fn stopped(&self) -> &Stopped {
        &self.0.stopped
    }

    pub fn registers(&self) -> &Registers {
        &self.0.stopped.registers
    }

    /// No change is logged, so in a run with a log only a syscall's arguments may be changed, at its entry.
    pub fn state_mut(&mut self) -> (&mut Registers, &Memory) {
        (&mut self.0.stopped.registers, &self.0.space.memory)
    }

    pub fn memory(&self) -> &Memory {
        &self.0.space.memory
    }

    pub fn layout(&self) -> &Layout {
        &self.0.space.layout
    }

    pub fn heap_end(&self) -> u64 {
        self.0.space.heap_end
    }

    /// Whether the run has a log, so that replay must be able to find wherever the task is interrupted.
    pub fn is_logged(&self) -> bool {
        self.0.is_logged()
    }

    /// Whether the task has run no instruction since its latest event.
    pub fn is_at_event(&self) -> bool {
        self.0.is_at_event()
    }

    pub fn has_agent(&self) -> bool {
        self.0.space.agent.is_present()
    }

    pub fn is_in_agent(&self) -> bool {
        self.0.is_in_agent()
    }

    /// Whether the recorder has asked the task to come to a point that can be logged.
    pub fn is_stop_requested(&self) -> bool {
        self.0.task.is_stop_requested
    }

    pub fn is_searching_for_landmark(&self) -> bool {
        self.0.task.search.is_some()
    }

    pub fn signal_mask(&self) -> u64 {
        self.0.task.signals.mask()
    }

    /// The signals that wait for the task's next event.
    pub fn deferred_signals(&self) -> &[Signal] {
        self.0.task.signals.deferred()
    }

    /// The number of the syscall that `restart_syscall` would go on with.
    pub fn interrupted_syscall(&self) -> Option<u32> {
        self.0.task.interrupted.as_ref().map(|syscall| syscall.number)
    }

    /// What one of its descriptors names, if it is open.
    pub fn file(&self, fd: u32) -> Result<Option<OpenFile>> {
        self.0.task.pidfd.descriptor(fd)
    }

    /// Whether a file is the list of the task's own mappings in /proc.
    pub fn lists_own_mappings(&self, file: &OpenFile) -> bool {
        lists_leaders_mappings(self.0, file)
    }

    /// Keeps the recorder's stubs out of a range. Call it before the program has run.
    pub fn reserve(&mut self, range: Range<u64>) {
        self.0.space.patches = Patches::avoiding(range);
    }

    /// What patches the task's code. Its changes are logged.
    pub fn patcher(&mut self) -> impl PatchTarget {
        Patcher(self.0)
    }

    /// At the end of a syscall that has woken tasks from a `futex`, leaves the turn to them until they have done.
    pub fn stand_back(&mut self, futex: u64) {
        self.0.task.courtesy = Some(Courtesy { since: now(), futex });
    }

    /// Single-steps the task, and returns whether it is in a loop that changes nothing.
    pub fn is_spinning(&mut self) -> Result<bool> {
        let spins = is_spinning(&mut self.0.stopped, &self.0.space.memory)?;
        undo_trap(self.0, libc::SIGTRAP)?;
        Ok(spins)
    }

    /// Tells the user something, unless that has been done.
    pub fn warn(&self, message: &str) {
        self.0.warnings.warn(message);
    }
}

/// Who, besides its own deferred signals, wants a leader's task to stop.
pub struct Contention<'a> {
    group: &'a Group,
    tasks: &'a Tasks,
    is_checkpoint_due: bool,
}

impl<'a> Contention<'a> {
    pub(crate) fn new(group: &'a Group, tasks: &'a Tasks, is_checkpoint_due: bool) -> Self {
        Self { group, tasks, is_checkpoint_due }
    }

    pub fn is_checkpoint_due(&self) -> bool {
        self.is_checkpoint_due
    }

    pub fn is_turn_wanted(&self) -> bool {
        self.group.has_waiters()
    }

    /// Whether a task needs the turn only to end or stop its process. This reads /proc for each that waits.
    pub fn is_turn_wanted_to_end(&self) -> bool {
        self.group.waiters().any(|waiter| self.is_about_to_end(waiter))
    }

    fn is_about_to_end(&self, waiter: Tid) -> bool {
        let taken = match self.tasks.get(waiter).map(|task| &task.state) {
            Some(State::Parked(_, Some(Stop::JobControl))) => return true,
            Some(State::Parked(_, Some(Stop::Signal(signal)))) => Some(signal.number()),
            _ => None,
        };
        let Some(status) = defer(Status::of(waiter)) else { return false };
        status.due().chain(taken).any(|signal| !status.catches(signal) && !status.ignores(signal))
    }
}
