//! What lockstep may see and do between the stops of the leader's tasks.

use cordon_monitor::Result;
use cordon_monitor::layout::Layout;
use cordon_tracee::{Memory, Registers, Signal};

use crate::agent::ring::Drainer;
use crate::ids::{Stream, TaskIds};
use crate::spaces::Spaces;
use crate::task::{State, Task};
use crate::tasks::Tasks;

/// All of the leader's tasks. Asked about one that has ended, each method does nothing.
pub struct Leaders<'a> {
    tasks: &'a mut Tasks,
    spaces: &'a mut Spaces,
    drainer: Drainer<'a>,
}

impl<'a> Leaders<'a> {
    pub(crate) fn new(tasks: &'a mut Tasks, spaces: &'a mut Spaces, drainer: Drainer<'a>) -> Self {
        Self { tasks, spaces, drainer }
    }

    /// Whether the task has yet to end.
    pub fn contains(&self, task: TaskIds) -> bool {
        self.tasks.get(task.tid).is_some()
    }

    pub fn is_running(&self, task: TaskIds) -> bool {
        self.tasks.get(task.tid).is_some_and(Task::is_running)
    }

    /// The task's state at its sync point, if it waits there for its followers.
    pub fn waiting_state(&mut self, task: TaskIds) -> Option<(&Registers, &Memory)> {
        let State::AwaitingFollowers(stopped, _) = &self.tasks.get(task.tid)?.state else { return None };
        Some((&stopped.registers, &self.spaces.through(task)?.memory))
    }

    pub fn layout(&self, stream: Stream) -> Option<&Layout> {
        self.spaces.get(stream).map(|space| &space.layout)
    }

    /// Logs what a running task's agent has done since the last time, and returns the records. They are not passed to
    /// [`Lockstep::agent_logged`](super::Lockstep::agent_logged).
    pub fn drain_agent(&mut self, task: TaskIds) -> Result<Vec<u8>> {
        match self.spaces.through(task) {
            Some(space) => self.drainer.drain(task, space, true),
            None => Ok(Vec::new()),
        }
    }

    /// Makes a running task bring its next syscall to the recorder. Returns false if it was going to anyway.
    pub fn switch_agent_off(&mut self, task: TaskIds) -> bool {
        let Some(space) = self.spaces.through(task).filter(|space| space.agent.is_on()) else { return false };
        space.agent.switch_off(&space.memory);
        true
    }

    /// Sends a signal to the process of `task`, or to the one thread of it whose id in the box is `target`. A thread
    /// that does not block the signal is preferred, and then `task` itself.
    pub fn raise(&mut self, task: TaskIds, target: Option<u32>, signal: Signal) -> Result<()> {
        let threads = self.tasks.iter_mut().filter(|it| it.ids.process == task.process);
        let threads = threads.filter(|it| target.is_none_or(|target| target == it.ids.inner_tid));
        match threads.min_by_key(|it| (it.signals.blocks(signal.number()), it.ids.tid != task.tid)) {
            Some(thread) => thread.raise(signal),
            None => Ok(()),
        }
    }
}
