//! Stopping a task that makes no system call, at a landmark.
//!
//! The task is stepped to an instruction that replay can patch, and then run to its next visit there, to see what
//! changes from one visit to the next. Any event on the way is better than a landmark, and ends the search.

mod sudden;

use cordon_abi::agent::MONITOR_CALL;
use cordon_log::schema::Point;
use cordon_tracee::Register::{Flags, Rip};
use cordon_tracee::{Breakpoint, DirtyPages, Registers, Signal, SyscallSite, Until};

use super::step::{Next, Step};
use cordon_monitor::arch::{JUMP_WINDOW_BYTES, jump_window};
use cordon_monitor::arch::{can_step, enters_kernel, instructions};
use cordon_monitor::landmark::survey::Survey;
use cordon_monitor::layout::{Mapping, OWN, SCRATCH};
use cordon_monitor::{Result, now};

/// After this many steps generated code will do, which may change under replay's patch; then the head of a loop; and at
/// last any instruction, even one that replay can find only with a breakpoint.
const STEPS_FOR_GENERATED: usize = 6;
const STEPS_FOR_LOOP_HEAD: usize = 32;
const MOST_STEPS: usize = 128;
/// How long the task has to come back to an instruction, in microseconds, and how many instructions are tried.
const VISIT_WAIT: u64 = 1_000;
const ATTEMPTS: u32 = 2;
/// What the first write to a tracked page costs the task, in microseconds.
const WRITE_FAULT: u64 = 2;

/// The search for a landmark.
#[derive(Debug, Default)]
pub struct Seek {
    /// The instructions stepped over in this attempt.
    trail: Vec<u64>,
    attempts: u32,
    visit: Option<Visit>,
    breakpoint: Option<u64>,
    survey: Survey,
    /// The time that the recorder has spent on it.
    cost: u64,
}

/// The latest stop at the chosen instruction.
#[derive(Clone, Copy, Debug)]
struct Visit {
    registers: Registers,
    until: u64,
    is_first: bool,
}

impl Step<'_, '_> {
    /// The task has stopped for no reason of its own.
    pub fn interrupted(&mut self) -> Result<Next> {
        if !self.is_together() && !self.is_in_agent() && self.task.seek.is_none() && !self.stops_apart()? {
            return Ok(Next::Run(Until::Event));
        }
        if self.is_unmoved() {
            return Ok(Next::Proceed);
        }
        let is_wanted = !self.task.deferred.is_empty() || self.is_checkpoint_due() || !self.group().queue.is_empty();
        if self.task.summoned && !is_wanted {
            self.task.summoned = false;
            self.end_seek()?;
        }
        if self.task.summoned && !self.is_in_agent() { self.seek(false) } else { self.go_on() }
    }

    /// Lets a task that is between events carry on.
    pub fn go_on(&mut self) -> Result<Next> {
        if self.is_in_agent() {
            self.cut_agent_wait();
            return Ok(self.run_awhile());
        }
        if self.task.seek.is_some() { self.seek(false) } else { Ok(Next::Run(Until::Event)) }
    }

    /// Lets the task run, and looks again soon if it is wanted.
    fn run_awhile(&mut self) -> Next {
        if self.task.summoned {
            self.run.agenda.remind(self.task.tid, now() + VISIT_WAIT);
        }
        Next::Run(Until::Event)
    }

    pub fn is_seek_trap(&self, signal: &Signal) -> bool {
        const TRAP_TRACE: i32 = 2;
        const TRAP_HWBKPT: i32 = 4;
        self.task.seek.is_some() && matches!(signal.code(), TRAP_TRACE | TRAP_HWBKPT)
    }

    /// Takes the search one stop further. `trapped` says that the stop is the search's own.
    pub fn seek(&mut self, trapped: bool) -> Result<Next> {
        if !self.run.journal.is_kept() {
            // Nobody will have to find the place again.
            self.settle_here();
            return self.come_to_rest().map(|()| Next::Proceed);
        }
        let started = now();
        let mut seek = self.task.seek.take().unwrap_or_default();
        let next = self.advance(&mut seek, trapped);
        seek.cost += now() - started;
        self.task.seek = Some(seek);
        match next? {
            Some(next) => Ok(next),
            None => self.land().map(|()| Next::Proceed),
        }
    }

    /// Returns `None` when the task is at the landmark, and the survey is up to date.
    fn advance(&mut self, seek: &mut Seek, trapped: bool) -> Result<Option<Next>> {
        let registers = self.stopped.registers;
        let here = registers[Rip];
        if let Some(visit) = seek.visit {
            if trapped && here == visit.registers[Rip] {
                let sure = self.look(seek)?;
                return if sure || !visit.is_first { Ok(None) } else { self.await_visit(seek, false).map(Some) };
            }
            // On a busy machine the task may not have run at all.
            if now() < visit.until
                || self.stopped.registers[Flags] & Registers::RESUME_FLAG != 0 && here == visit.registers[Rip]
            {
                return Ok(Some(self.run_awhile()));
            }
            (seek.visit, seek.attempts) = (None, seek.attempts + 1);
            seek.trail.clear();
        }

        let code = self.space.memory.code(here, JUMP_WINDOW_BYTES);
        let instruction = instructions(&code, here).next();
        let Some(instruction) = instruction.filter(|it| !enters_kernel(it) && !self.is_in_agent()) else {
            self.break_at(seek, None)?;
            return Ok(Some(self.run_awhile()));
        };
        if !can_step(&instruction) {
            self.break_at(seek, Some(instruction.next_ip()))?;
            return Ok(Some(self.run_awhile()));
        }
        if !self.suits(seek, &code) {
            self.break_at(seek, None)?;
            seek.trail.push(here);
            return Ok(Some(Next::Run(Until::NextInstruction)));
        }
        self.look(seek)?;
        if seek.attempts < ATTEMPTS { self.await_visit(seek, true).map(Some) } else { Ok(None) }
    }

    fn suits(&self, seek: &Seek, code: &[u8]) -> bool {
        let here = self.stopped.registers[Rip];
        let Some(window) = jump_window(code, here) else { return seek.trail.len() >= MOST_STEPS };
        // Once round a loop shows that it has nothing better.
        let looped = seek.trail.contains(&here);
        if window.len() == 1 {
            return looped
                || seek.trail.len() >= STEPS_FOR_GENERATED
                || self.space.layout.at(here).is_some_and(Mapping::is_fixed);
        }
        // A jump into the midst of a patch is slow, and a loop's head is the least likely to have one just after it.
        let is_head = seek.trail.last().is_some_and(|previous| *previous >= here);
        is_head && (looped || seek.trail.len() >= STEPS_FOR_LOOP_HEAD) || seek.trail.len() >= MOST_STEPS / 2
    }

    fn await_visit(&mut self, seek: &mut Seek, is_first: bool) -> Result<Next> {
        self.break_at(seek, Some(self.stopped.registers[Rip]))?;
        self.stopped.registers[Flags] |= Registers::RESUME_FLAG;
        seek.visit = Some(Visit { registers: self.stopped.registers, until: now() + VISIT_WAIT, is_first });
        self.run.agenda.cancel(self.task.tid);
        Ok(self.run_awhile())
    }

    fn break_at(&mut self, seek: &mut Seek, address: Option<u64>) -> Result<()> {
        if std::mem::replace(&mut seek.breakpoint, address) != address {
            self.stopped.set_breakpoints(address.map(Breakpoint::Execute).as_slice())?;
        }
        Ok(())
    }

    fn look(&mut self, seek: &mut Seek) -> Result<bool> {
        let dirty = match &mut self.space.dirty {
            Some(dirty) => dirty,
            none => none.insert(DirtyPages::new(
                &mut self.stopped,
                SyscallSite::Filtered(MONITOR_CALL),
                self.task.pidfd()?,
            )?),
        };
        // The stack grows unannounced, which only the slow tracker needs to be told.
        if std::mem::take(&mut self.space.remapped) || !dirty.is_exact() {
            dirty.watch(self.task.tid, &[OWN, SCRATCH])?;
        }
        seek.survey.look(dirty, &self.space.layout, &self.space.memory, &mut self.space.copies)
    }

    fn land(&mut self) -> Result<()> {
        let started = now();
        let seek = self.task.seek.as_mut().expect("a search ends at the landmark");
        self.stopped.registers[Flags] &= !Registers::RESUME_FLAG;
        let before = seek.visit.map_or(self.stopped.registers, |visit| visit.registers);
        let (survey, cost) = (std::mem::take(&mut seek.survey), seek.cost);
        let landmark = survey.finish(&self.stopped, &before, &self.space.memory, &mut self.space.copies)?;
        let cost = cost + landmark.pages.len() as u64 * WRITE_FAULT;
        self.arrive(Point::Landmark(Box::new(landmark)))?;
        self.settle_here();
        let (tid, now) = (self.task.tid, now());
        self.group().preempted(tid, now, cost + now - started);
        Ok(())
    }

    pub fn end_seek(&mut self) -> Result<()> {
        self.task.seek.take().map_or(Ok(()), |mut seek| self.break_at(&mut seek, None))
    }
}
