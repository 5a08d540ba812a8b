//! What a replay may use of the host. A recording holds a program, and the program may be made to use it all.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use cordon_base::Size;
use cordon_monitor::usage::memory_of;
use cordon_monitor::{Error, Result, now};
use cordon_tracee::{Report, Tid};
use rustix::time::{ClockId, clock_gettime};

use crate::error::damaged;

/// The most address spaces that a recording may have at once.
const MOST_PROCESSES: usize = 8192;
/// How many killed processes [`Meter::reap`] leaves for later.
const MOST_UNREAPED: usize = 16;
/// About what the kernel keeps for a process and shows in none of its figures: a stack, and the records of its task,
/// descriptors and mappings.
const KERNEL_OVERHEAD: u64 = 32 << 10;
/// An interval may take this much CPU time in replay, and this many times as long as it took in the recording.
const BUDGET: Duration = Duration::from_secs(10);
const BUDGET_FACTOR: u32 = 500;
/// The patience with a recording whose times nothing vouches for.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);
/// How often use is measured, in microseconds, if that takes no more than a twentieth of the time.
pub const CHECK_EVERY: u64 = 100_000;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// In bytes, for the replayed processes and the tracer together.
    pub memory: u64,
    /// The most CPU time from one event to the next, whatever the log says that it took.
    pub patience: Duration,
}

impl Limits {
    /// Half of the host's memory, and patience enough for a run that is known to have lasted `time_taken`.
    pub fn usual(time_taken: Duration) -> Self {
        let host = rustix::system::sysinfo();
        let memory = host.totalram.saturating_mul(host.mem_unit.into()) / 2;
        Self { memory, patience: budget(time_taken).max(LEAST_PATIENCE) }
    }
}

/// An interval that took `recorded` has gone astray if it takes longer than this in replay.
pub fn budget(recorded: Duration) -> Duration {
    BUDGET.saturating_add(recorded.saturating_mul(BUDGET_FACTOR))
}

/// Held by each live process.
#[derive(Debug)]
pub struct Ticket(#[allow(dead_code, reason = "it is counted, not read")] Rc<()>);

pub struct Meter {
    pub limits: Limits,
    /// The processes whose ends have not been reported, and a count of those that have not been killed.
    processes: HashSet<Tid>,
    tickets: Rc<()>,
    next_check: u64,
    /// The tracer's own CPU time when the event in hand was first seen to take long.
    busy_since: Option<Duration>,
}

impl Meter {
    pub fn new(limits: Limits) -> Self {
        let next_check = now() + CHECK_EVERY;
        Self { limits, processes: HashSet::new(), tickets: Rc::default(), next_check, busy_since: None }
    }

    pub fn admit(&mut self, process: Tid) -> Result<Ticket> {
        self.processes.insert(process);
        if self.alive() >= MOST_PROCESSES {
            return Err(damaged(format!("it has more than {MOST_PROCESSES} processes at once")));
        }
        // Forks can come faster than measurements, which take longer the more processes there are.
        self.allow(self.kernel_overhead())?;
        Ok(Ticket(self.tickets.clone()))
    }

    fn kernel_overhead(&self) -> u64 {
        self.processes.len() as u64 * KERNEL_OVERHEAD
    }

    pub fn forget(&mut self, process: Tid) {
        self.processes.remove(&process);
    }

    fn alive(&self) -> usize {
        Rc::strong_count(&self.tickets) - 1
    }

    /// How many processes have been killed, and keep their ids until they are waited for.
    pub fn dying(&self) -> usize {
        self.processes.len().saturating_sub(self.alive())
    }

    /// Waits for killed processes, if there are many. No process may be running, since its stop would be lost.
    pub fn reap(&mut self) -> Result<()> {
        while self.dying() > MOST_UNREAPED {
            if let Some(Report::Ended(tid, _)) = cordon_tracee::wait()? {
                self.forget(tid);
            }
        }
        Ok(())
    }

    /// The tracer is done with what it was doing.
    pub fn progress(&mut self) {
        self.busy_since = None;
    }

    pub fn is_due(&self) -> bool {
        now() >= self.next_check
    }

    /// `objects` is the memory that shared objects take.
    pub fn check(&mut self, objects: u64) -> Result<()> {
        let start = now();
        let clock = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        if clock.saturating_sub(*self.busy_since.get_or_insert(clock)) > self.limits.patience {
            return Err(self.out_of_patience("one event's actions have gone on".into()));
        }
        let own = Tid(rustix::process::getpid().as_raw_pid());
        let (processes, unseen) = (self.processes.iter().copied().chain([own]), objects + self.kernel_overhead());
        self.allow(unseen + memory_of(processes, self.limits.memory.saturating_sub(unseen))?)?;
        self.next_check = now() + CHECK_EVERY.max(20 * (now() - start));
        Ok(())
    }

    /// Refuses to go on if that takes `bytes` of memory.
    pub fn allow(&self, bytes: u64) -> Result<()> {
        if bytes <= self.limits.memory {
            return Ok(());
        }
        let cause = format!("it needs more than {} of memory", Size(self.limits.memory));
        Err(Error::Limit { cause, option: "--memory SIZE" })
    }

    pub fn out_of_patience(&self, what: String) -> Error {
        let cause = format!("{what} for more than {} s of processor time", self.limits.patience.as_secs());
        Error::Limit { cause, option: "--patience SECONDS" }
    }
}
