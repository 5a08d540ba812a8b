//! Adding tasks and address spaces to the recorder's tables, and taking them out.

use cordon_abi::{Shape, nr};
use cordon_log::schema::{self, Act, End, Event, Spawn};
use cordon_monitor::exit_writes::ExitWrites;
use cordon_monitor::{Result, now};
use cordon_tracee::{Memory, Stop, Stopped, Tid, Until, if_alive};
use libc::{CLONE_CHILD_SETTID, CLONE_FILES, CLONE_PARENT_SETTID, CLONE_PIDFD, CLONE_SIGHAND, CLONE_VFORK, CLONE_VM};

use super::attach;
use crate::current::Current;
use crate::files::outputs::Outputs;
use crate::guard::GuardLink;
use crate::ids::Stream;
use crate::journal::Journal;
use crate::lockstep::{Leader, Lockstep};
use crate::memory::objects::Objects;
use crate::pi_locks;
use crate::schedule::scheduler::Scheduler;
use crate::seccomp::filters::Filters;
use crate::space::Space;
use crate::spaces::Spaces;
use crate::syscall::Syscall;
use crate::task::{State, Task};
use crate::tasks::Tasks;
use crate::witness::witnesses::Witnesses;

/// All the tables in which a task or an address space has an entry, and those who are told of it.
pub struct Lifecycle<'a> {
    pub tasks: &'a mut Tasks,
    pub spaces: &'a mut Spaces,
    pub scheduler: &'a mut Scheduler,
    pub objects: &'a mut Objects,
    pub outputs: &'a mut Outputs,
    pub journal: &'a mut Journal,
    pub lockstep: &'a mut dyn Lockstep,
    pub guard: &'a GuardLink,
    pub witnesses: &'a mut Option<Witnesses>,
}

/// The arguments of the `clone` that a fork or a vfork amounts to.
#[derive(Clone, Copy)]
struct CloneArgs {
    flags: u64,
    parent_tid: u64,
    child_tid: u64,
}

impl CloneArgs {
    fn of(syscall: &Syscall) -> Self {
        let [flags, _, parent_tid, child_tid, ..] = match syscall.number {
            nr::clone => syscall.args,
            nr::vfork => [(CLONE_VM | CLONE_VFORK) as u64, 0, 0, 0, 0, 0],
            _ => [0; 6],
        };
        Self { flags, parent_tid, child_tid }
    }

    fn has(self, flags: i32) -> bool {
        self.flags as i32 & flags != 0
    }

    /// Where the kernel has stored an id or a descriptor for the parent, if it has.
    fn stored_for_parent(self) -> Option<u64> {
        self.has(CLONE_PARENT_SETTID | CLONE_PIDFD).then_some(self.parent_tid)
    }
}

impl Lifecycle<'_> {
    /// Starts a stream for a task whose exec, in the stream `from`, has succeeded. It runs to the end of that syscall.
    pub fn adopt(&mut self, stopped: Stopped, filters: Filters, from: Stream) -> Result<()> {
        let (tid, stream) = (stopped.tid(), self.spaces.new_stream());
        tracing::debug!(%tid, stream, from, "exec");
        let mut task = Task::new(tid, stream, filters)?;
        task.syscall = Some(Syscall::new(nr::execve, [0; 6], Shape::PLAIN));
        self.scheduler.add(task.ids, None, now());
        self.scheduler.group(stream).force_grant(tid);
        self.spaces.insert(Space::executed(stream, tid, from));
        self.tasks.insert(task);
        Ok(stopped.resume(Until::Syscall)?)
    }

    /// The task that was `former` has a new program, and the id of its process's first thread.
    pub fn executed(&mut self, stopped: Stopped, former: Tid) -> Result<()> {
        if former != stopped.tid() {
            self.retire(stopped.tid(), Some(0));
        }
        let old = self.retire(former, None).ok_or(cordon_tracee::Error::Gone)?;
        self.adopt(stopped, old.filters, old.ids.stream)
    }

    /// Logs that the current task's syscall has made the task `tid`, and puts that in line for the turn.
    pub fn spawned(&mut self, current: &mut Current, tid: Tid) -> Result<()> {
        let Some(syscall) = &mut current.task.syscall else { return Ok(()) };
        let (args, given) = (CloneArgs::of(syscall), syscall.args);
        syscall.may_block = args.has(CLONE_VFORK);
        if let Some(event) = syscall.entry_event.take() {
            current.event = event;
        }

        let mut child = None;
        if let Some((mut stopped, stop)) = self.tasks.first_stop(tid)? {
            // The kernel may have been given other flags than the program's.
            stopped.registers.set_args(&given);
            let stream = if args.has(CLONE_VM) { current.stream() } else { self.spaces.new_stream() };
            let task = Task::new(tid, stream, current.task.filters.clone())?;
            let which = stopped.registers.differences(&current.stopped.registers);
            let registers = schema::Registers { which, general: stopped.registers.select(which), extended: Vec::new() };
            current.event.act(Act::Spawn(Spawn {
                task: task.ids.inner_tid,
                pid: task.ids.inner_pid,
                stream,
                registers,
            }));
            child = Some((task, stopped, stop));
        }
        if let Some(address) = args.stored_for_parent() {
            current.log_memory(address, 4);
        }
        current.commit(self.journal, self.scheduler);
        match child {
            Some((task, stopped, stop)) => self.add_child(current, args, task, stopped, stop),
            None => Ok(()),
        }
    }

    fn add_child(
        &mut self,
        parent: &mut Current,
        args: CloneArgs,
        mut task: Box<Task>,
        mut stopped: Stopped,
        stop: Stop,
    ) -> Result<()> {
        // One agent knows one descriptor table.
        parent.task.uses_agent &= args.has(CLONE_VM) || !args.has(CLONE_FILES);
        task.uses_agent = parent.task.uses_agent && args.has(CLONE_VM) == args.has(CLONE_FILES);
        task.signals.set_mask(parent.task.signals.mask());
        if parent.task.signals.is_throttled() {
            if_alive(stopped.set_signal_mask(parent.task.signals.mask()))?;
        }
        task.actions = parent.task.actions.for_child(args.has(CLONE_SIGHAND));
        task.read_implies_exec = parent.task.read_implies_exec;
        task.exit_writes = ExitWrites::of_child(args.flags, args.child_tid);

        let ids = task.ids;
        let shares_memory = args.has(CLONE_VM) || !parent.space.objects.is_empty();
        self.scheduler.add(ids, shares_memory.then_some(parent.stream()), now());
        let mut space = (!args.has(CLONE_VM)).then(|| parent.space.forked(ids.stream, ids.tid));
        self.announce_child(parent.tid(), &task, &mut stopped, space.as_deref_mut())?;
        let has_followers =
            self.lockstep.task_spawned(Leader::new(parent), ids, args.flags, args.stored_for_parent())?;
        if let Some(mut space) = space {
            space.has_followers = has_followers;
            for object in &space.objects {
                self.objects.add_mapper(*object, ids.stream);
            }
            self.spaces.insert(space);
        }
        if args.has(CLONE_CHILD_SETTID) {
            let mut event = task.blank_event();
            event.act(Act::write(args.child_tid, Memory::of(ids.tid).bytes(args.child_tid, 4)));
            self.journal.log(event, self.scheduler);
        }
        self.tasks.insert(task);
        self.tasks.park(stopped, Some(stop).filter(|stop| *stop != Stop::Interrupted), self.scheduler);
        Ok(())
    }

    /// Tells the guard of a child, which has a `space` if it does not share its parent's.
    fn announce_child(
        &self,
        parent: Tid,
        child: &Task,
        stopped: &mut Stopped,
        space: Option<&mut Space>,
    ) -> Result<()> {
        if !self.guard.is_present() {
            return Ok(());
        }
        let dirty = match space.map(|space| space.dirty.start(stopped, &child.pidfd)) {
            None => None,
            // It has run nothing, and reports its end next.
            Some(Err(error)) if error.is_gone() => return Ok(()),
            Some(tracker) => Some(tracker?.another()),
        };
        self.guard.spawned(parent, child.ids.tid, dirty);
        Ok(())
    }

    /// Forgets a task that has left its address space: by ending, or without a status, by exec. If its end has not been
    /// logged, this does that. Returns `None` if the task is unknown.
    pub fn retire(&mut self, tid: Tid, status: Option<i32>) -> Option<Box<Task>> {
        let mut task = self.tasks.remove(tid)?;
        let ids = task.ids;
        self.guard.left(tid);
        self.lockstep.task_ended(ids);

        let mut space = self.spaces.take(ids.stream);
        space.scratch.give_back(task.scratch.clone());
        if let Some(witnesses) = self.witnesses {
            witnesses.left(&task, &space, status);
        }
        let mut event = task.blank_event();
        let has_begun = space.has_begun;
        if self.scheduler.group(ids.stream).members_in(ids.stream).any(|member| member.tid != tid) {
            self.spaces.insert(space);
        } else {
            self.release_space(&space, &mut event);
        }
        if !matches!(task.state, State::Ending) {
            if let Some(syscall) = &mut task.syscall {
                if status.is_none() {
                    event.actions.splice(..0, syscall.exit_writes.drain(..).map(Into::into));
                }
                if let Some(entry) = syscall.entry_event.take() {
                    event = Event { actions: event.actions, notes: [entry.notes, event.notes].concat(), ..entry };
                }
            }
            event.act(Act::End(End { status }));
        }
        if has_begun && !event.actions.is_empty() {
            self.journal.log(event, self.scheduler);
        }

        let waiters = self.scheduler.group(ids.stream).possible_pi_waiters();
        for waiter in waiters.into_iter().filter_map(|waiter| self.tasks.get(waiter.tid)) {
            pi_locks::settle(waiter, self.journal, self.scheduler);
        }
        attach::detach_all(&task, self.tasks, self.scheduler);
        self.tasks.wake(self.outputs.end_write(tid), self.scheduler);
        self.scheduler.remove(ids);
        Some(task)
    }

    /// Lets go of what a space held whose last task has left. `event` is that task's last.
    fn release_space(&mut self, space: &Space, event: &mut Event) {
        self.lockstep.space_ended(space.stream);
        for &object in &space.objects {
            if self.objects.remove_mapper(object, space.stream) {
                self.lockstep.object_released(object);
                event.act(Act::Release(object));
            }
        }
        if let Some(witnesses) = self.witnesses {
            witnesses.space_ended(space.stream, event);
        }
    }
}
