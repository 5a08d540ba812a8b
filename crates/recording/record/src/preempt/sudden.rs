//! Tasks that are stopped or killed in mid-stride, and so may not be run on to a landmark.
//!
//! A landmark wherever such a task happens to stand is the last resort. Replay may be able to find it only by trapping
//! each visit, which for a tight loop takes thousands of times as long as the recording did.

use cordon_abi::PAGE;
use cordon_tracee::Register::Rip;
use cordon_tracee::Until;

use super::{MOST_STEPS, Seek, Visit};
use crate::step::{Next, Step};
use crate::task::State;
use cordon_monitor::Result;
use cordon_monitor::arch::JUMP_WINDOW_BYTES;
use cordon_monitor::arch::{can_step, enters_kernel, instructions};

/// The most pages that are logged in place of a landmark.
const MOST_LAST_PAGES: usize = 1024;

impl Step<'_, '_> {
    pub fn stopped_by_job_control(&mut self) -> Result<Next> {
        if self.is_unmoved() {
            return Ok(Next::Listen);
        }
        self.cut_agent_wait();
        if !self.group().is_shared() {
            // Nothing has to be logged, and nobody else wants the turn.
            self.task.state = State::Running;
            return Ok(Next::Enter(Until::Continued));
        }
        // The process counts as stopped only when all its threads are, and they need the turn for that.
        if self.is_in_agent() {
            self.task.summoned = true;
            return Ok(self.run_awhile());
        }
        if !self.run.journal.is_kept() {
            return Ok(Next::Listen);
        }
        self.step_to_landmark()?;
        // It has run in spite of its stop, and this makes it report the stop again.
        self.task.tid.interrupt()?;
        Ok(Next::Enter(Until::Event))
    }

    /// The usual search, by single steps alone, so that the task makes no call. A loop too long for that is not tight.
    fn step_to_landmark(&mut self) -> Result<()> {
        let mut earlier = self.task.seek.take().unwrap_or_default();
        self.break_at(&mut earlier, None)?;
        let mut seek = Box::new(Seek { survey: earlier.survey, ..Seek::default() });
        for steps in 0..3 * MOST_STEPS {
            let (registers, here) = (self.stopped.registers, self.stopped.registers[Rip]);
            let code = self.space.memory.code(here, JUMP_WINDOW_BYTES);
            let is_chosen = seek.visit.map_or_else(|| self.suits(&seek, &code), |visit| visit.registers[Rip] == here);
            if is_chosen {
                let is_first = seek.visit.is_none();
                if seek.visit.is_some_and(|visit| !visit.is_first) {
                    break;
                }
                self.look(&mut seek)?;
                seek.visit = Some(Visit { registers, until: 0, is_first });
            } else if steps > 2 * MOST_STEPS && self.suits(&seek, &code) {
                break;
            }
            seek.trail.push(here);
            let next = instructions(&code, here).next().filter(|it| can_step(it) && !enters_kernel(it));
            // A stub leads into the agent, where there can be no landmark.
            let is_in_stub = self.space.layout.at(here).is_some_and(|it| it.has_stubs);
            if next.is_none() || is_in_stub || !self.stopped.step()? {
                break;
            }
        }
        self.undo_forced(libc::SIGTRAP)?;
        self.look(&mut seek)?;
        self.task.seek = Some(seek);
        self.land()
    }

    /// Logs what a task that was killed may have written for other processes to read. Replay then need not run it there.
    pub fn log_last_writes(&mut self) -> Result<()> {
        if !self.run.journal.is_kept() {
            return Ok(());
        }
        self.space.track_without_calls();
        let mut seek = self.task.seek.take().unwrap_or_default();
        self.look(&mut seek)?;
        let (stream, process) = (self.task.stream, self.task.process);
        let shares_all = self.group().members.iter().any(|it| it.stream == stream && it.process != process);
        let is_seen = |page: &u64| {
            self.space.layout.at(*page).is_some_and(|it| (shares_all || it.shared) && it.allows(libc::PROT_WRITE))
        };
        let seen = Vec::from_iter(seek.survey.pages().filter(is_seen));
        if seen.len() <= MOST_LAST_PAGES {
            seen.into_iter().for_each(|page| self.log_memory(page, PAGE));
        } else if !self.is_in_agent() {
            self.task.seek = Some(seek);
            self.land()?;
        }
        Ok(())
    }
}
