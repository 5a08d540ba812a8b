//! One stop of a task that has the turn.

use cordon_abi::agent::MONITOR_CALL;
use cordon_log::schema::{self, Act, Event, Fact, Point};
use cordon_tracee::Register::{OrigRax, Rax, Rip};
use cordon_tracee::{Registers, Signal, Stop, Stopped, SyscallSite, Until};

use super::Recorder;
use super::schedule::GRACE;
use super::space::Space;
use super::task::{State, Task};
use super::turns::Group;
use cordon_monitor::layout::OWN;
use cordon_monitor::{Result, now};

/// Left in orig_rax while a task stands where its latest event left it. To the kernel, which reads only the low half, it
/// says "in no system call"; any instruction that the task then runs ends in an entry to the kernel that overwrites it.
const UNMOVED: u64 = 0xc0d0_ffff_ffff;

/// What a task does after a step.
pub enum Next {
    /// It stands where its latest event left it, so it can take a signal or give up the turn.
    Proceed,
    /// It is between events, and must go on to the next.
    Run(Until),
    /// It goes into the kernel, and stops again before it runs an instruction.
    Enter(Until),
    Deliver(Signal, Until),
    /// It keeps the turn, and this stop is taken again when the other variants have got as far.
    Await(Stop),
    /// It gives up the turn, and gets in line again.
    Yield,
    /// It gives up the turn until it is woken.
    Sleep,
    /// It gives up the turn, and stays in its job-control stop.
    Listen,
    End,
}

pub struct Step<'a, 'b> {
    pub run: &'a mut Recorder<'b>,
    pub task: &'a mut Task,
    pub space: &'a mut Space,
    pub stopped: Stopped,
    /// What is to be logged of this step.
    pub event: Event,
    /// The registers that replay will have after the event as it stands.
    logged: Registers,
}

impl<'a, 'b> Step<'a, 'b> {
    pub fn new(run: &'a mut Recorder<'b>, task: &'a mut Task, space: &'a mut Space, stopped: Stopped) -> Self {
        let event = Event { stream: task.stream, task: task.id, ..Event::default() };
        Self { run, task, space, logged: stopped.registers, stopped, event }
    }

    /// Handles a stop, or with none, lets a parked task go on.
    pub fn take(mut self, stop: Option<Stop>) -> Result<()> {
        let was_running = matches!(std::mem::replace(&mut self.task.state, State::InKernel), State::Running);
        if was_running {
            self.run.drain(self.task.id, self.space, false)?;
        }
        let stop = stop.map(|stop| self.stopped.fault_first(stop)).transpose()?;
        self.lead(stop, was_running)?;
        if let Some(next) = self.settle_swift(stop)? {
            return self.finish(next);
        }
        let next = match stop {
            None => Next::Proceed,
            Some(Stop::Seccomp) if self.asks_leave() => self.give_leave()?,
            Some(Stop::Seccomp) => self.enter_call()?,
            Some(Stop::Syscall) => self.leave_call()?,
            Some(Stop::Spawned(child)) => self.spawned(child)?,
            Some(Stop::Signal(signal)) => self.signalled(signal)?,
            Some(Stop::Interrupted) => self.interrupted()?,
            Some(Stop::JobControl) => self.stopped_by_job_control()?,
            Some(Stop::Exiting(status)) => self.exiting(status)?,
            Some(Stop::Executed(_)) => unreachable!("exec moves the task to another space, which no step can"),
        };
        self.finish(next)
    }

    fn finish(mut self, next: Next) -> Result<()> {
        self.commit();
        if matches!(next, Next::Proceed) {
            self.checkpoint_if_due()?;
        }
        for signal in std::mem::take(&mut self.stopped.intercepted) {
            self.task.defer(signal);
        }
        if std::mem::take(&mut self.space.leaves_group)
            && let Some(left) = self.run.turns.separate(self.task.stream)
        {
            self.run.agenda.unsettle(left);
        }
        let next = match next {
            Next::Proceed if self.group().must_yield(now()) && self.is_together() => Next::Yield,
            Next::Proceed => self.raise_deferred().map(|()| Next::Run(Until::Event))?,
            other => other,
        };
        let tid = self.task.tid;
        if matches!(next, Next::Yield | Next::Sleep | Next::Listen) {
            self.group().release(tid);
        }
        match next {
            Next::Run(until) => {
                (self.task.state, self.task.ran) = (State::Running, true);
                if !self.task.deferred.is_empty() && !std::mem::replace(&mut self.task.summoned, true) {
                    self.run.agenda.remind(tid, now() + GRACE);
                }
                self.brief_agent();
                self.cue_followers()?;
                self.stopped.resume(until)?;
            }
            Next::Enter(until) => self.enter_observed(until)?,
            Next::Deliver(signal, until) => self.stopped.deliver(&signal, until)?,
            Next::Await(stop) => self.task.state = State::Meeting(Box::new(self.stopped), stop),
            Next::Listen => self.stopped.resume(Until::Continued)?,
            Next::Yield | Next::Sleep | Next::Proceed => {
                self.task.ran = false;
                if matches!(next, Next::Yield) {
                    self.group().queue.push_back(tid);
                }
                self.task.state = State::Parked(Box::new(self.stopped), None);
            }
            Next::End => {
                self.task.state = State::Ending;
                if tid == self.task.process && self.group().is_shared() {
                    self.run.agenda.remind(tid, now() + GRACE);
                }
                self.stopped.resume(Until::Event)?;
            }
        }
        Ok(())
    }

    pub fn group(&mut self) -> &mut Group {
        self.run.turns.of(self.task.stream)
    }

    /// Whether the task has run no instruction since its latest event.
    pub fn is_unmoved(&self) -> bool {
        // On its way out of a call it still has the call's number, and only the agent's calls go unlogged.
        let number = self.stopped.registers[OrigRax];
        (number == UNMOVED || number as u32 as i32 >= 0) && !self.is_in_agent()
    }

    pub fn is_in_agent(&self) -> bool {
        OWN.contains(&self.stopped.registers[Rip])
    }

    /// Marks the task as standing where the event leaves it. A call that it was about to make is skipped.
    pub fn settle_here(&mut self) {
        self.stopped.registers[OrigRax] = UNMOVED;
    }

    /// Starts the event at a point that replay can run to.
    pub fn arrive(&mut self, point: Point) -> Result<()> {
        self.event.point = Some(point);
        self.logged = self.stopped.registers;
        self.come_to_rest()
    }

    /// Ends all that was being done to bring the task to a point.
    pub fn come_to_rest(&mut self) -> Result<()> {
        (self.task.ran, self.task.returned) = (false, false);
        self.unmute()?;
        if std::mem::take(&mut self.task.summoned) || !self.group().queue.is_empty() {
            self.run.agenda.cancel(self.task.tid);
        }
        self.end_seek()
    }

    pub fn act(&mut self, act: Act) {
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

    /// Changes the program's memory, whatever its protection, and logs that.
    pub fn patch(&mut self, address: u64, bytes: Vec<u8>) -> Result<()> {
        self.tell(|observer, task| observer.patching(task.tid(), address, &bytes));
        self.space.memory.force(address, &bytes)?;
        self.event.act(Act::write(address, bytes));
        Ok(())
    }

    /// Logs the registers that have changed since the event's point.
    pub fn log_registers(&mut self) {
        let which = self.stopped.registers.differences(&self.logged);
        self.log_some_registers(which, Vec::new());
    }

    pub fn log_all_registers(&mut self) -> Result<()> {
        if !self.run.journal.is_kept() {
            return Ok(());
        }
        let all = (1 << self.logged.0.len()) - 1 - (1 << OrigRax as u32);
        self.log_some_registers(all, self.stopped.extended()?.0);
        Ok(())
    }

    pub fn log_some_registers(&mut self, which: u32, extended: Vec<u8>) {
        self.logged = self.stopped.registers;
        self.event.act(Act::Registers(schema::Registers { which, general: self.logged.select(which), extended }));
    }

    /// At the start of a call: takes the task back to before it, so that it makes the call again later.
    pub fn back_off(&mut self) {
        let registers = &mut self.stopped.registers;
        registers[Rax] = registers[OrigRax];
        registers[Rip] -= 2;
        self.settle_here();
        self.log_registers();
    }

    /// Makes a call in the task's name, unseen by the log.
    pub fn inject(&mut self, action: &'static str, number: u32, args: &[u64]) -> Result<u64> {
        Ok(self.stopped.checked_syscall(SyscallSite::Filtered(MONITOR_CALL), action, number, args)?)
    }

    pub fn try_inject(&mut self, number: u32, args: &[u64]) -> Result<i64> {
        Ok(self.stopped.syscall(SyscallSite::Filtered(MONITOR_CALL), number, args)?)
    }

    /// Takes the event as it stands, and starts another.
    pub fn take_event(&mut self) -> Event {
        std::mem::replace(&mut self.event, Event { stream: self.task.stream, task: self.task.id, ..Event::default() })
    }

    /// Logs the event, if there is anything in it.
    pub fn commit(&mut self) {
        let event = self.take_event();
        let empty =
            event.point.is_none() && event.outcome.is_none() && event.actions.is_empty() && event.notes.is_empty();
        if self.space.begun && !empty {
            self.run.log(event);
        }
    }
}
