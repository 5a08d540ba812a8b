//! The task whose stop is being handled, and the event that is being put together for it.

use cordon_abi::agent::MONITOR_CALL;
use cordon_log::schema::{self, Act, Event, Fact, Point};
use cordon_monitor::Result;
use cordon_monitor::arch::{ALL_REGISTERS, RegistersExt};
use cordon_monitor::layout::OWN;
use cordon_tracee::{Registers, Stopped, SyscallSite, Tid};

use crate::guard::GuardLink;
use crate::ids::Stream;
use crate::journal::Journal;
use crate::schedule::scheduler::Scheduler;
use crate::space::Space;
use crate::task::Task;
use crate::warnings::Warnings;

/// A stopped task that has the turn. Through it a subsystem can change that task and its address space, and nothing
/// else of the recorder's.
pub struct Current<'a> {
    pub task: &'a mut Task,
    pub space: &'a mut Space,
    pub stopped: Stopped,
    /// What is to be logged of this stop.
    pub event: Event,
    pub guard: &'a GuardLink,
    pub warnings: &'a Warnings<'a>,
    /// The registers that replay will have after the event as it stands.
    logged: Registers,
    is_logged: bool,
}

impl<'a> Current<'a> {
    pub fn new(
        task: &'a mut Task,
        space: &'a mut Space,
        stopped: Stopped,
        is_logged: bool,
        guard: &'a GuardLink,
        warnings: &'a Warnings<'a>,
    ) -> Self {
        space.memory.through = task.ids.tid;
        let (event, logged) = (task.blank_event(), stopped.registers);
        Self { task, space, stopped, event, guard, warnings, logged, is_logged }
    }

    pub fn tid(&self) -> Tid {
        self.task.ids.tid
    }

    pub fn stream(&self) -> Stream {
        self.task.ids.stream
    }

    pub fn ip(&self) -> u64 {
        self.stopped.registers.ip()
    }

    /// Whether the run has a log. One that only leads variants has none.
    pub fn is_logged(&self) -> bool {
        self.is_logged
    }

    pub fn is_in_agent(&self) -> bool {
        OWN.contains(&self.ip())
    }

    /// Whether the task has run no instruction since its latest event.
    pub fn is_at_event(&self) -> bool {
        // On its way out of a syscall it has no mark yet, and only the agent's syscalls go unlogged.
        let registers = &self.stopped.registers;
        (registers.is_marked() || registers.is_in_syscall()) && !self.is_in_agent()
    }

    /// Marks the task as standing where the event leaves it. A syscall that it was about to make is skipped.
    pub fn mark_at_event(&mut self) {
        self.stopped.registers.mark();
    }

    /// Starts the event at a point that replay can run to.
    pub fn arrive(&mut self, point: Point, scheduler: &mut Scheduler) -> Result<()> {
        self.event.point = Some(point);
        self.logged = self.stopped.registers;
        self.end_stop_request(scheduler)
    }

    /// Ends all that was being done to bring the task to a point, since it is at one.
    pub fn end_stop_request(&mut self, scheduler: &mut Scheduler) -> Result<()> {
        self.task.has_run = false;
        if let Some(mask) = self.task.signals.reach_event() {
            self.stopped.set_signal_mask(mask)?;
        }
        if std::mem::take(&mut self.task.is_stop_requested) || scheduler.group(self.stream()).has_waiters() {
            scheduler.cancel_timer(self.tid());
        }
        self.end_search()
    }

    /// Abandons any search for a landmark.
    pub fn end_search(&mut self) -> Result<()> {
        self.task.search.take().map_or(Ok(()), |mut search| search.clear_breakpoint(&mut self.stopped))
    }

    /// At a syscall's entry, takes the task back to before it, so that it makes the syscall again later.
    pub fn rewind_syscall(&mut self) {
        self.stopped.registers.rewind_syscall();
        self.mark_at_event();
        self.log_registers();
    }

    /// Makes a syscall in the task's name, unseen by the log, and fails with `action` if that does.
    pub fn inject(&mut self, action: &'static str, number: u32, args: &[u64]) -> Result<u64> {
        Ok(self.stopped.checked_syscall(SyscallSite::Filtered(MONITOR_CALL), action, number, args)?)
    }

    /// The same, for a syscall that may fail. Returns its raw result.
    pub fn try_inject(&mut self, number: u32, args: &[u64]) -> Result<i64> {
        Ok(self.stopped.syscall(SyscallSite::Filtered(MONITOR_CALL), number, args)?)
    }

    /// Logs an action that changes the address space's mappings, and follows it.
    pub fn log_mapping(&mut self, act: Act) {
        self.space.apply(&act);
        self.event.act(act);
    }

    pub fn note(&mut self, fact: Fact) {
        self.event.note(fact);
    }

    /// Logs what is in the program's memory.
    pub fn log_memory(&mut self, address: u64, length: u64) {
        let bytes = self.space.memory.bytes(address, length);
        if !bytes.is_empty() {
            self.event.act(Act::write(address, bytes));
        }
    }

    /// Writes as the program itself could, logs that, and returns whether all of it went.
    #[must_use]
    pub fn store(&mut self, address: u64, bytes: &[u8]) -> bool {
        let is_written = self.space.memory.write(address, bytes);
        self.log_memory(address, bytes.len() as u64);
        is_written
    }

    /// Changes the program's memory, whatever its protection, and logs that.
    pub fn patch(&mut self, address: u64, bytes: Vec<u8>) -> Result<()> {
        self.guard.patching(self.tid(), address, &bytes);
        self.space.memory.force(address, &bytes)?;
        self.event.act(Act::write(address, bytes));
        Ok(())
    }

    /// Logs the registers that have changed since the event's point.
    pub fn log_registers(&mut self) {
        self.log_selected_registers(self.stopped.registers.differences(&self.logged));
    }

    /// Logs the general registers that have a bit in `which`.
    pub fn log_selected_registers(&mut self, which: u32) {
        self.log_register_values(which, Vec::new());
    }

    /// Logs the general and the vector registers.
    pub fn log_all_registers(&mut self) -> Result<()> {
        if self.is_logged {
            self.log_register_values(ALL_REGISTERS, self.stopped.extended()?.0);
        }
        Ok(())
    }

    fn log_register_values(&mut self, which: u32, extended: Vec<u8>) {
        self.logged = self.stopped.registers;
        self.event.act(Act::Registers(schema::Registers { which, general: self.logged.select(which), extended }));
    }

    /// Takes the event as it stands, and starts another.
    pub fn take_event(&mut self) -> Event {
        std::mem::replace(&mut self.event, self.task.blank_event())
    }

    /// Logs the event if there is anything in it, and starts another.
    pub fn commit(&mut self, journal: &mut Journal, scheduler: &mut Scheduler) {
        let event = self.take_event();
        let is_empty =
            event.point.is_none() && event.outcome.is_none() && event.actions.is_empty() && event.notes.is_empty();
        if self.space.has_begun && !is_empty {
            journal.log(event, scheduler);
        }
    }
}
