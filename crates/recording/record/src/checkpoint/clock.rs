//! When checkpoints are due.
//!
//! A new *epoch* begins whenever the whole box has used so much processor time, and each group is saved at its first
//! event in it. So an idle box stores nothing, and whatever is running has a checkpoint in the recent part of the log.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use cordon_tracee::{Tid, if_alive, procfs};

use super::Saved;
use crate::task::{State, Task};
use crate::{Recorder, Stream};
use cordon_monitor::{Result, now};

/// How often in an epoch the processes' times are read, if they run flat out. Times are microseconds.
const LOOKS: u64 = 8;
const LONGEST_BETWEEN_LOOKS: u64 = 1_000_000;
/// How long a busy task has to make a call. Otherwise it needs a landmark, which costs more.
const PATIENCE: u64 = 20_000;
/// What a fork or an exec counts as, since a process may come and go between two looks.
const START: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub struct Clock {
    every: Duration,
    epoch: u64,
    spent: Duration,
    next_look: u64,
    /// What each process had used at the latest look, and the latest stream then.
    seen: HashMap<Tid, Duration>,
    last_stream: Stream,
}

impl Clock {
    pub fn new(every: Duration) -> Self {
        Self { every, epoch: 0, spent: Duration::ZERO, next_look: 0, seen: HashMap::new(), last_stream: 0 }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn is_due(&self, saved: &Saved) -> bool {
        saved.epoch.is_some_and(|epoch| epoch != self.epoch)
    }

    /// Returns the processes that have been busy.
    fn look(&mut self, processes: impl Iterator<Item = Tid>, last_stream: Stream) -> Result<Vec<Tid>> {
        let (before, mut busy) = (std::mem::take(&mut self.seen), Vec::new());
        for process in processes {
            if let Entry::Vacant(unseen) = self.seen.entry(process)
                && let Some(time) = if_alive(procfs::cpu_time(process))?
            {
                let used = time.saturating_sub(before.get(&process).copied().unwrap_or_default());
                self.spent += used;
                busy.extend((!used.is_zero()).then_some(process));
                unseen.insert(time);
            }
        }
        self.spent += START * (last_stream - std::mem::replace(&mut self.last_stream, last_stream));
        if self.spent >= self.every {
            (self.epoch, self.spent) = (self.epoch + 1, Duration::ZERO);
        }
        Ok(busy)
    }
}

impl Recorder<'_> {
    /// Reads the clock now and then, and summons the busy tasks that are due for a checkpoint.
    pub fn watch_clock(&mut self) -> Result<()> {
        let Some(clock) = self.clock.as_mut().filter(|clock| now() >= clock.next_look) else { return Ok(()) };
        let between_looks = u64::try_from(clock.every.as_micros()).unwrap_or(u64::MAX) / LOOKS;
        clock.next_look = now() + between_looks.min(LONGEST_BETWEEN_LOOKS);
        let busy = clock.look(self.tasks.values().map(|task| task.process), self.last_stream)?;
        let is_wanted = |task: &&mut Box<Task>| matches!(task.state, State::Running) && busy.contains(&task.process);
        for task in self.tasks.values_mut().filter(is_wanted) {
            if let Some(space) =
                self.spaces.get_mut(&task.stream).filter(|it| clock.is_due(&it.saved) && !task.summoned)
            {
                (task.summoned, space.memory.through) = (true, task.tid);
                space.agent.switch_off(&space.memory);
                self.agenda.remind(task.tid, now() + PATIENCE);
            }
        }
        Ok(())
    }
}
