//! What becomes of a task that has stopped between two events.

use cordon_abi::PAGE;
use cordon_log::schema::Point;
use cordon_monitor::{Result, now};
use cordon_tracee::{Signal, Stop, Until};

use super::search::{Progress, SAMPLE_TIME, Search, Target, VISIT_WAIT};
use crate::agent::control;
use crate::checkpoint::clock::Clock;
use crate::current::Current;
use crate::lockstep::{Contention, Interruption, Leader, Lockstep};
use crate::next::Next;
use crate::schedule::scheduler::Scheduler;
use crate::signal::kernel;
use crate::task::State;
use crate::tasks::Tasks;

/// The most pages that are logged in place of a landmark.
const MOST_LAST_PAGES: usize = 1024;

/// What it takes to tell whether a task is wanted, and to stop it.
pub struct Preemptor<'a> {
    pub scheduler: &'a mut Scheduler,
    pub lockstep: &'a mut dyn Lockstep,
    pub tasks: &'a Tasks,
    pub checkpoints: Option<&'a Clock>,
}

impl Preemptor<'_> {
    /// Handles a stop that is not of the task's own doing. If the task is still wanted, the search for a landmark goes
    /// on.
    pub fn interrupted(&mut self, current: &mut Current) -> Result<Next> {
        let is_out_of_sync = !self.lockstep.is_in_sync(current.stream());
        if is_out_of_sync
            && !current.is_in_agent()
            && current.task.search.is_none()
            && !self.may_stop_out_of_sync(current)?
        {
            return Ok(Next::Run(Until::Event));
        }
        if current.is_at_event() {
            return Ok(Next::Proceed);
        }
        let is_wanted = current.task.signals.has_deferred()
            || self.is_checkpoint_due(current)
            || self.scheduler.group(current.stream()).has_waiters();
        if current.task.is_stop_requested && !is_wanted {
            current.task.is_stop_requested = false;
            current.end_search()?;
        }
        if current.task.is_stop_requested && !current.is_in_agent() {
            self.search(current, false)
        } else {
            self.carry_on(current)
        }
    }

    fn is_checkpoint_due(&self, current: &Current) -> bool {
        self.checkpoints.is_some_and(|clock| clock.is_due(current.space.checkpoint_epoch))
    }

    /// Whether a leader may stop although its followers are elsewhere. If not, it is looked at again while it is
    /// wanted.
    fn may_stop_out_of_sync(&mut self, current: &mut Current) -> Result<bool> {
        let is_checkpoint_due = self.is_checkpoint_due(current);
        let group = self.scheduler.group(current.stream());
        let contention = Contention::new(group, self.tasks, is_checkpoint_due);
        let retry = match self.lockstep.preempt_out_of_sync(Leader::new(current), &contention)? {
            Interruption::Now => return Ok(true),
            Interruption::RetryAt(time) => Some(time),
            Interruption::AtNextEvent => None,
        };
        current.task.is_stop_requested &= group.has_waiters() || current.task.signals.has_deferred();
        if let Some(time) = retry {
            self.scheduler.set_timer(current.tid(), time);
        }
        Ok(false)
    }

    /// Lets a task that is between events go on with what it was doing, which may be a search.
    pub fn carry_on(&mut self, current: &mut Current) -> Result<Next> {
        if current.is_in_agent() {
            control::cut_wait(current);
            return Ok(self.run_awhile(current));
        }
        if current.task.search.is_some() { self.search(current, false) } else { Ok(Next::Run(Until::Event)) }
    }

    /// Lets the task run, and looks again soon if it is wanted.
    fn run_awhile(&mut self, current: &Current) -> Next {
        if current.task.is_stop_requested {
            self.scheduler.set_timer(current.tid(), now() + VISIT_WAIT);
        }
        Next::Run(Until::Event)
    }

    /// Starts the search for a landmark, or takes it one stop further. `is_own_trap` says that the stop is the
    /// search's.
    pub fn search(&mut self, current: &mut Current, is_own_trap: bool) -> Result<Next> {
        if !current.is_logged() {
            // Nobody will have to find the place again.
            current.mark_at_event();
            current.end_stop_request(self.scheduler)?;
            return Ok(Next::Proceed);
        }
        let (search, mut target) = search_of(current);
        Ok(match search.advance(&mut target, is_own_trap)? {
            Progress::SingleStep => Next::Run(Until::NextInstruction),
            Progress::Run => self.run_awhile(current),
            Progress::AwaitVisit => {
                self.scheduler.cancel_timer(current.tid());
                self.run_awhile(current)
            }
            Progress::Sample => {
                self.scheduler.set_timer(current.tid(), now() + SAMPLE_TIME);
                Next::Run(Until::Event)
            }
            Progress::Found => {
                self.log_landmark(current)?;
                Next::Proceed
            }
        })
    }

    /// Logs a landmark where the task stands, however poor a place that is for one.
    pub fn log_landmark_here(&mut self, current: &mut Current) -> Result<()> {
        let (search, mut target) = search_of(current);
        search.survey_pages(&mut target)?;
        self.log_landmark(current)
    }

    fn log_landmark(&mut self, current: &mut Current) -> Result<()> {
        let started = now();
        let (search, mut target) = search_of(current);
        let (landmark, cost) = search.finish(&mut target)?;
        current.arrive(Point::Landmark(Box::new(landmark)), self.scheduler)?;
        current.mark_at_event();
        let ended = now();
        self.scheduler.group(current.stream()).note_preemption(current.tid(), ended, cost + ended - started);
        Ok(())
    }

    /// Handles a job-control stop. The task may not be left to run, so any landmark is found by single steps.
    pub fn stopped_by_job_control(&mut self, current: &mut Current) -> Result<Next> {
        if current.is_at_event() {
            return Ok(Next::Listen);
        }
        control::cut_wait(current);
        if !self.scheduler.group(current.stream()).is_shared() {
            // Nothing has to be logged, and nobody else wants the turn.
            current.task.state = State::Running;
            return Ok(Next::Enter(Until::Continued));
        }
        // The process counts as stopped only when all its threads are, and they need the turn for that.
        if current.is_in_agent() {
            current.task.is_stop_requested = true;
            return Ok(self.run_awhile(current));
        }
        if !current.is_logged() {
            return Ok(Next::Listen);
        }
        let (search, mut target) = search_of(current);
        search.single_step(&mut target)?;
        kernel::undo_trap(current, libc::SIGTRAP)?;
        self.log_landmark_here(current)?;
        // It has run in spite of its stop, and this makes it report the stop again.
        current.tid().interrupt()?;
        Ok(Next::Enter(Until::Event))
    }

    /// Logs what a task that was killed between events may have written for other processes to read.
    ///
    /// A landmark wherever it happens to stand is the last resort. Replay may be able to find that only by trapping
    /// each visit, which for a tight loop takes thousands of times as long as the recording did.
    pub fn log_last_writes(&mut self, current: &mut Current) -> Result<()> {
        if !current.is_logged() {
            return Ok(());
        }
        let ids = current.task.ids;
        current.space.dirty.start_without_syscalls();
        let (search, mut target) = search_of(current);
        search.survey_pages(&mut target)?;
        let shares_all = self.scheduler.group(ids.stream).members_in(ids.stream).any(|it| it.process != ids.process);
        let is_seen = |page: &u64| {
            target.space.layout.at(*page).is_some_and(|it| (shares_all || it.shared) && it.allows(libc::PROT_WRITE))
        };
        let seen = Vec::from_iter(search.written_pages().filter(is_seen));
        if seen.len() <= MOST_LAST_PAGES {
            for page in seen {
                current.log_memory(page, PAGE);
            }
        } else if !current.is_in_agent() {
            self.log_landmark(current)?;
        }
        current.task.search = None;
        Ok(())
    }
}

/// The task's search, which this starts if there is none, and what it works on.
fn search_of<'a>(current: &'a mut Current) -> (&'a mut Search, Target<'a>) {
    let target = Target { stopped: &mut current.stopped, pidfd: &current.task.pidfd, space: current.space };
    (current.task.search.get_or_insert_default(), target)
}

/// Whether a signal may come from a single step or the breakpoint of the task's search.
pub fn is_search_trap(current: &Current, signal: &Signal) -> bool {
    const TRAP_TRACE: i32 = 2;
    const TRAP_HWBKPT: i32 = 4;
    current.task.search.is_some() && matches!(signal.code(), TRAP_TRACE | TRAP_HWBKPT)
}

/// Whether a task that was let run has got anywhere by this stop. A leader's search does not count, since it moves the
/// task only within a loop that was found to change nothing.
pub fn has_moved(current: &Current, stop: Option<Stop>) -> bool {
    match stop {
        Some(Stop::Signal(signal)) if is_search_trap(current, &signal) => false,
        Some(Stop::Signal(signal)) if signal.is_fault() => true,
        Some(Stop::Signal(_) | Stop::Interrupted | Stop::JobControl) => {
            current.task.search.is_none() && !current.is_at_event()
        }
        _ => true,
    }
}
