//! The search for a landmark, over several stops of one task.

use cordon_log::schema::Landmark;
use cordon_monitor::arch::{JUMP_WINDOW_BYTES, RegistersExt, Stepping, jump_window, stepping};
use cordon_monitor::landmark::survey::Survey;
use cordon_monitor::layout::{Layout, Mapping, OWN};
use cordon_monitor::{Result, now};
use cordon_tracee::{Breakpoint, Registers, Stopped};

use crate::pidfd::Pidfd;
use crate::space::Space;

/// After this many steps generated code will do, which may change under replay's patch; then the head of a loop; and at
/// last any instruction, even one that replay can find only with a breakpoint.
const STEPS_FOR_GENERATED: usize = 6;
const STEPS_FOR_LOOP_HEAD: usize = 32;
const MOST_STEPS: usize = 128;
/// How long the task has to come back to an instruction, and how many instructions are tried.
pub const VISIT_WAIT: u64 = 1_000;
/// How long a task runs freely, for the counters of its outer loops to change. A slower one costs replay little.
pub const SAMPLE_TIME: u64 = 100;
const ATTEMPTS: u32 = 2;
/// How long the first write to a tracked page holds the task up.
const WRITE_FAULT: u64 = 2;

/// The stopped task in which a landmark is sought.
pub struct Target<'a> {
    pub stopped: &'a mut Stopped,
    pub pidfd: &'a Pidfd,
    pub space: &'a mut Space,
}

/// What the search needs of the task next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    SingleStep,
    /// It is to run, and be interrupted again soon.
    Run,
    /// The same, with the whole of [`VISIT_WAIT`] to come back to where it is.
    AwaitVisit,
    /// The same, for only [`SAMPLE_TIME`].
    Sample,
    /// It stands at the landmark, and the survey is up to date.
    Found,
}

#[derive(Debug, Default)]
pub struct Search {
    /// The instructions stepped over in this attempt.
    trail: Vec<u64>,
    attempts: u32,
    visit: Option<Visit>,
    breakpoint: Option<u64>,
    survey: Survey,
    has_sampled: bool,
    /// The time that the recorder has spent on it.
    cost: u64,
}

/// The latest stop at the chosen instruction.
#[derive(Clone, Copy, Debug)]
struct Visit {
    registers: Registers,
    /// When to give up waiting for the next.
    until: u64,
    is_first: bool,
}

impl Search {
    /// Takes the search one stop further. `is_own_trap` says that the stop is for its step or its breakpoint.
    pub fn advance(&mut self, target: &mut Target, is_own_trap: bool) -> Result<Progress> {
        let started = now();
        let progress = self.decide(target, is_own_trap);
        self.cost += now() - started;
        progress
    }

    fn decide(&mut self, target: &mut Target, is_own_trap: bool) -> Result<Progress> {
        let ip = target.stopped.registers.ip();
        if let Some(visit) = self.visit {
            let is_back = ip == visit.registers.ip();
            let has_not_run = is_back && target.stopped.registers.has_resume_flag();
            if self.breakpoint.is_none() {
                // It has been running freely, and is to come back once more. The wait for it to run has an end, since with
                // no breakpoint set, QEMU's emulator leaves the resume flag on for as long as a tight loop lasts.
                if has_not_run && now() < visit.until {
                    return Ok(Progress::Run);
                }
                self.set_breakpoint(target.stopped, Some(visit.registers.ip()))?;
                self.visit = Some(Visit { until: now() + VISIT_WAIT, is_first: false, ..visit });
                return Ok(Progress::AwaitVisit);
            }
            if is_own_trap && is_back {
                let knows_changes = self.survey_pages(target)?;
                let is_done = knows_changes || !visit.is_first;
                if is_done && self.survey.may_lack_outer_counter() && !std::mem::replace(&mut self.has_sampled, true) {
                    self.clear_breakpoint(target.stopped)?;
                    target.stopped.registers.set_resume_flag(true);
                    self.visit = Some(Visit { until: now() + VISIT_WAIT, ..visit });
                    return Ok(Progress::Sample);
                }
                return if is_done { Ok(Progress::Found) } else { self.await_visit(target.stopped, false) };
            }
            // On a busy machine the task may not have run at all.
            if now() < visit.until || has_not_run {
                return Ok(Progress::Run);
            }
            self.visit = None;
            self.attempts += 1;
            self.trail.clear();
        }

        let code = target.space.memory.code(ip, JUMP_WINDOW_BYTES);
        match if OWN.contains(&ip) { Stepping::Stops } else { stepping(&code, ip) } {
            Stepping::Stops => {
                self.set_breakpoint(target.stopped, None)?;
                Ok(Progress::Run)
            }
            Stepping::RunTo(next) => {
                self.set_breakpoint(target.stopped, Some(next))?;
                Ok(Progress::Run)
            }
            Stepping::SingleStep if !self.suits(ip, &code, &target.space.layout) => {
                self.set_breakpoint(target.stopped, None)?;
                self.trail.push(ip);
                Ok(Progress::SingleStep)
            }
            Stepping::SingleStep => {
                self.survey_pages(target)?;
                if self.attempts < ATTEMPTS { self.await_visit(target.stopped, true) } else { Ok(Progress::Found) }
            }
        }
    }

    /// Whether the instruction at `ip`, with which `code` starts, is as good a place for a landmark as is likely to
    /// come.
    fn suits(&self, ip: u64, code: &[u8], layout: &Layout) -> bool {
        let steps = self.trail.len();
        let Some(window) = jump_window(code, ip) else { return steps >= MOST_STEPS };
        // Once round a loop shows that it has nothing better.
        let has_looped = self.trail.contains(&ip);
        if window.len() == 1 {
            return has_looped || steps >= STEPS_FOR_GENERATED || layout.at(ip).is_some_and(Mapping::is_fixed);
        }
        // A jump into the midst of a patch is slow, and a loop's head is the least likely to have one just after it.
        let is_head = self.trail.last().is_some_and(|previous| *previous >= ip);
        is_head && (has_looped || steps >= STEPS_FOR_LOOP_HEAD) || steps >= MOST_STEPS / 2
    }

    fn await_visit(&mut self, stopped: &mut Stopped, is_first: bool) -> Result<Progress> {
        self.set_breakpoint(stopped, Some(stopped.registers.ip()))?;
        stopped.registers.set_resume_flag(true);
        self.visit = Some(Visit { registers: stopped.registers, until: now() + VISIT_WAIT, is_first });
        Ok(Progress::AwaitVisit)
    }

    fn set_breakpoint(&mut self, stopped: &mut Stopped, address: Option<u64>) -> Result<()> {
        if std::mem::replace(&mut self.breakpoint, address) != address {
            stopped.set_breakpoints(address.map(Breakpoint::Execute).as_slice())?;
        }
        Ok(())
    }

    pub fn clear_breakpoint(&mut self, stopped: &mut Stopped) -> Result<()> {
        self.set_breakpoint(stopped, None)
    }

    /// Starts again by single steps alone, so that the task makes no syscall, and leaves it at the best place that it
    /// finds. A loop that is too long for that is not tight. The caller must [survey](Self::survey_pages) that place.
    pub fn single_step(&mut self, target: &mut Target) -> Result<()> {
        self.clear_breakpoint(target.stopped)?;
        *self = Self { survey: std::mem::take(&mut self.survey), ..Self::default() };
        for steps in 0..3 * MOST_STEPS {
            let (registers, ip) = (target.stopped.registers, target.stopped.registers.ip());
            let code = target.space.memory.code(ip, JUMP_WINDOW_BYTES);
            let suits = || self.suits(ip, &code, &target.space.layout);
            if self.visit.map_or_else(suits, |visit| visit.registers.ip() == ip) {
                if self.visit.is_some_and(|visit| !visit.is_first) {
                    break;
                }
                self.survey_pages(target)?;
                self.visit = Some(Visit { registers, until: 0, is_first: self.visit.is_none() });
            } else if steps > 2 * MOST_STEPS && suits() {
                break;
            }
            self.trail.push(ip);
            // A stub leads into the agent, where there can be no landmark.
            let is_in_stub = target.space.layout.at(ip).is_some_and(|it| it.has_stubs);
            if stepping(&code, ip) != Stepping::SingleStep || is_in_stub || !target.stopped.step()? {
                break;
            }
        }
        Ok(())
    }

    /// Takes in the pages written since the last time. Returns whether it could tell which of their words changed.
    pub fn survey_pages(&mut self, target: &mut Target) -> Result<bool> {
        let Space { dirty, layout, memory, page_copies, .. } = target.space;
        self.survey.look(dirty.up_to_date(target.stopped, target.pidfd)?, layout, memory, page_copies)
    }

    /// All the pages that may have been written, up to the latest survey.
    pub fn written_pages(&self) -> impl Iterator<Item = u64> {
        self.survey.pages()
    }

    /// Returns the landmark for where the task stands, which must be where it was last surveyed, and what it has cost.
    pub fn finish(&mut self, target: &mut Target) -> Result<(Landmark, u64)> {
        target.stopped.registers.set_resume_flag(false);
        let before = self.visit.map_or(target.stopped.registers, |visit| visit.registers);
        let Space { memory, page_copies, .. } = target.space;
        let landmark = std::mem::take(&mut self.survey).finish(target.stopped, &before, memory, page_copies)?;
        let cost = self.cost + landmark.pages.len() as u64 * WRITE_FAULT;
        Ok((landmark, cost))
    }
}
