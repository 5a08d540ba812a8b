//! The table of tasks.

use std::collections::HashMap;

use cordon_monitor::Result;
use cordon_tracee::{Report, Stop, Stopped, Tid, if_alive, wait_for};

use crate::schedule::scheduler::Scheduler;
use crate::task::{State, Task};

/// While a stop is being handled, its task is lent to the `Current` and is not in here.
#[derive(Debug, Default)]
pub struct Tasks {
    known: HashMap<Tid, Box<Task>>,
    /// The first stops of new tasks that reported before their parents did.
    early: HashMap<Tid, (Stopped, Stop)>,
}

impl Tasks {
    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn get(&self, tid: Tid) -> Option<&Task> {
        self.known.get(&tid).map(AsRef::as_ref)
    }

    pub fn get_mut(&mut self, tid: Tid) -> Option<&mut Task> {
        self.known.get_mut(&tid).map(AsMut::as_mut)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Task> {
        self.known.values().map(AsRef::as_ref)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Task> {
        self.known.values_mut().map(AsMut::as_mut)
    }

    pub fn insert(&mut self, task: Box<Task>) {
        self.known.insert(task.ids.tid, task);
    }

    pub fn remove(&mut self, tid: Tid) -> Option<Box<Task>> {
        self.known.remove(&tid)
    }

    /// Keeps a task stopped, and puts it in line for the turn.
    pub fn park(&mut self, stopped: Stopped, stop: Option<Stop>, scheduler: &mut Scheduler) {
        if let Some(task) = self.get_mut(stopped.tid()) {
            task.state = State::Parked(Box::new(stopped), stop);
            scheduler.enqueue(task.ids);
        }
    }

    /// Puts those of the tasks that are still parked in line for the turn.
    pub fn wake(&self, tids: Vec<Tid>, scheduler: &mut Scheduler) {
        for task in tids.into_iter().filter_map(|tid| self.get(tid)) {
            if matches!(task.state, State::Parked(..)) {
                scheduler.enqueue(task.ids);
            }
        }
    }

    /// Takes the report of a task that is not known yet. A stop is kept for [`Self::first_stop`].
    pub fn note_early(&mut self, report: Report) {
        match report {
            Report::Stopped(stopped, stop) => self.early.insert(stopped.tid(), (stopped, stop)),
            Report::Ended(tid, _) => self.early.remove(&tid),
        };
    }

    /// Waits for the first stop of a task that has just been made. Returns `None` if it was killed first.
    pub fn first_stop(&mut self, tid: Tid) -> Result<Option<(Stopped, Stop)>> {
        match self.early.remove(&tid) {
            Some(early) => Ok(Some(early)),
            None => Ok(if_alive(wait_for(tid))?),
        }
    }
}
