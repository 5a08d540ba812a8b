//! Making and ending tasks, and the calls that change one.

use std::cell::RefCell;
use std::os::unix::ffi::OsStringExt;
use std::rc::Rc;

use cordon_abi::command::{arch_prctl, prctl, seccomp};
use cordon_abi::nr;
use cordon_log::schema::{self, Act, End, Event, Fact, Spawn};
use cordon_tracee::Register::{FsBase, GsBase};
use cordon_tracee::{Memory, Stop, Tid, Until, procfs};
use libc::*;

use super::Recorder;
use super::calls::{Pending, Verdict};
use super::step::{Next, Step};
use super::task::{State, Task};
use cordon_monitor::zygote::limit_stack;
use cordon_monitor::{Result, now};

impl Step<'_, '_> {
    pub fn prepare_process(&mut self, call: &mut Pending) -> Result<Verdict> {
        let [first, second, third, ..] = call.args;
        Ok(match (call.number, first as u32) {
            (nr::clone, flags) if flags as i32 & CLONE_UNTRACED != 0 => Verdict::fail(EINVAL),
            // For real, this would shut the recorder out of the process's files in /proc.
            (nr::prctl, prctl::PR_SET_DUMPABLE) if second <= 1 => {
                self.space.dumpable = second == 1;
                Verdict::Answer(0)
            }
            (nr::prctl, prctl::PR_GET_DUMPABLE) => Verdict::Answer(self.space.dumpable.into()),
            (nr::prctl, prctl::PR_SET_SECCOMP) => {
                self.install_filter(second as u32, 0, if second as u32 == SECCOMP_MODE_STRICT { 0 } else { third })
            }
            (nr::seccomp, seccomp::SECCOMP_SET_MODE_STRICT) => self.install_filter(SECCOMP_MODE_STRICT, second, third),
            (nr::seccomp, seccomp::SECCOMP_SET_MODE_FILTER) => self.install_filter(SECCOMP_MODE_FILTER, second, third),
            (nr::execve | nr::execveat, _) => {
                call.parting_writes = self.parting_writes();
                Verdict::Go
            }
            _ => Verdict::Go,
        })
    }

    /// After a call that succeeded.
    pub fn conclude_process(&mut self, call: &Pending) -> Result<()> {
        let [first, second, third, ..] = call.args;
        self.task.parting.follow(call.number, &call.args);
        match call.number {
            nr::chdir | nr::fchdir => self.note_directory()?,
            nr::arch_prctl if matches!(first as u32, arch_prctl::ARCH_SET_FS | arch_prctl::ARCH_SET_GS) => {
                self.log_some_registers(1 << FsBase as u32 | 1 << GsBase as u32, Vec::new());
            }
            nr::setrlimit if first as u32 == RLIMIT_STACK => self.log_stack_limit()?,
            nr::prlimit64 if second as u32 == RLIMIT_STACK && third != 0 => self.log_stack_limit()?,
            nr::unshare if first as i32 & CLONE_FILES != 0 => self.task.uses_agent = false,
            nr::close_range if third as u32 & CLOSE_RANGE_UNSHARE != 0 => self.task.uses_agent = false,
            _ => {}
        }
        Ok(())
    }

    pub fn note_directory(&mut self) -> Result<()> {
        if let Some(path) = procfs::link(self.task.tid, "cwd")? {
            self.note(Fact::Directory(path.into_os_string().into_vec()));
        }
        Ok(())
    }

    pub fn log_stack_limit(&mut self) -> Result<()> {
        let limit = procfs::stack_limit(self.task.tid)?;
        self.event.act(Act::StackLimit(limit));
        self.space.troupe.iter().flat_map(|it| &it.followers).try_for_each(|it| limit_stack(it.tid, limit))
    }

    /// The task is in a call that has just made `tid`.
    pub fn spawned(&mut self, tid: Tid) -> Result<Next> {
        let Some(call) = self.task.call.as_mut() else { return Ok(Next::Enter(Until::Syscall)) };
        let [flags, _, parent_tid, child_tid, ..] = match call.number {
            nr::clone => call.args,
            nr::vfork => [(CLONE_VM | CLONE_VFORK) as u64, 0, 0, 0, 0, 0],
            _ => [0; 6],
        };
        let has = |flag: i32| flags as i32 & flag != 0;
        call.blocks = has(CLONE_VFORK);
        if let Some(first_half) = call.first_half.take() {
            self.event = first_half;
        }

        let mut child = None;
        if let Some((stopped, stop)) = self.run.agenda.first_stop(tid)? {
            let stream = if has(CLONE_VM) { self.task.stream } else { self.run.new_stream() };
            let task = Task::new(tid, stream, self.task.filters.clone())?;
            let which = stopped.registers.differences(&self.stopped.registers);
            let registers = schema::Registers { which, general: stopped.registers.select(which), extended: Vec::new() };
            self.event.act(Act::Spawn(Spawn { task: task.id, pid: task.pid, stream, registers }));
            child = Some((task, stopped, stop));
        }
        if has(CLONE_PARENT_SETTID | CLONE_PIDFD) {
            self.log_memory(parent_tid, 4);
        }
        self.commit();
        let Some((mut task, mut stopped, stop)) = child else { return Ok(Next::Enter(Until::Syscall)) };

        // One agent knows one descriptor table.
        self.task.uses_agent &= has(CLONE_VM) || !has(CLONE_FILES);
        task.uses_agent = self.task.uses_agent && has(CLONE_VM) == has(CLONE_FILES);
        task.signal_mask = self.task.signal_mask;
        let actions = &self.task.actions;
        task.actions = if has(CLONE_SIGHAND) { actions.clone() } else { Rc::new(RefCell::clone(actions)) };
        task.parting.clear_tid = if has(CLONE_CHILD_CLEARTID) { child_tid } else { 0 };

        let shares_memory = has(CLONE_VM) || !self.space.objects.is_empty();
        self.run.turns.add(task.member(), shares_memory.then_some(self.task.stream), now());
        let mut space = (!has(CLONE_VM)).then(|| self.space.forked(task.stream, tid));
        self.tell_of_child(&mut task, &mut stopped, space.as_deref_mut())?;
        self.spawn_followers(&task, flags, space.as_deref_mut())?;
        if let Some(space) = space {
            self.run.objects.share(&self.space.objects, task.stream);
            self.run.spaces.insert(task.stream, space);
        }
        if has(CLONE_CHILD_SETTID) {
            let actions = vec![Act::write(child_tid, Memory::of(tid).bytes(child_tid, 4)).into()];
            self.run.log(Event { stream: task.stream, task: task.id, actions, ..Event::default() });
        }
        self.run.tasks.insert(tid, task);
        self.run.enqueue(stopped, Some(stop).filter(|stop| *stop != Stop::Interrupted));
        Ok(Next::Enter(Until::Syscall))
    }

    pub fn exiting(&mut self, status: i32) -> Result<Next> {
        self.tell(|observer, task| observer.exiting(task));
        let process = self.task.process;
        if let Some(mut call) = self.task.call.take() {
            if let Some(first_half) = call.first_half.take() {
                self.event = first_half;
            }
            let result = self.stopped.registers.result();
            if call.traffic.channel.is_some() && result > 0 {
                self.conclude(&mut call, result)?;
            }
            self.commit();
        } else if self.task.ran && !self.is_unmoved() && self.group().has_others_than(process) {
            self.log_last_writes()?;
        }
        for write in self.parting_writes() {
            self.event.act(write);
        }
        self.space.troupe.iter_mut().for_each(|troupe| troupe.end_task(self.task.id));
        self.event.act(Act::End(End { status: Some(status) }));
        Ok(Next::End)
    }

    fn parting_writes(&mut self) -> Vec<Act> {
        let (group, Task { id, stream, parting, .. }) = (self.run.turns.of(self.task.stream), &*self.task);
        if !group.is_shared() {
            return Vec::new();
        }
        let is_last = group.members.iter().filter(|it| it.stream == *stream).count() == 1;
        let writes = parting.writes(*id, is_last, &self.space.layout, &self.space.memory);
        writes.into_iter().map(|(address, word)| Act::write(address, word.to_le_bytes().to_vec())).collect()
    }
}

impl Recorder<'_> {
    /// Forgets a task that has left its address space: by ending, or without a status, by exec.
    pub fn retire(&mut self, tid: Tid, status: Option<i32>) -> Option<Box<Task>> {
        let mut task = self.tasks.remove(&tid)?;
        self.observer.iter().for_each(|observer| observer.left(tid));
        let stream = task.stream;
        let space = self.spaces.get_mut(&stream).expect("a space lasts as long as its tasks");
        space.scratch.free.extend(Some(task.scratch.clone()).filter(|block| !block.is_empty()));
        space.troupe.iter_mut().for_each(|troupe| troupe.end_task(task.id));
        let blank = || Event { stream, task: task.id, ..Event::default() };
        let (mut event, begun) = (blank(), space.begun);

        let group = self.turns.of(stream);
        if group.members.iter().all(|member| member.stream != stream || member.tid == tid) {
            let space = self.spaces.remove(&stream).expect("it was there just now");
            self.company.iter_mut().zip(space.troupe).for_each(|(company, troupe)| company.dismiss(*troupe));
            let unmapped = space.objects.iter().filter(|object| self.objects.leave(**object, stream));
            event.actions.extend(unmapped.map(|object| Act::Release(*object).into()));
        }
        if !matches!(task.state, State::Ending) {
            if let Some(call) = &mut task.call {
                let first_half = call.first_half.take().unwrap_or_else(blank);
                event.actions.splice(..0, call.parting_writes.drain(..).filter(|_| status.is_none()).map(Into::into));
                event = Event { actions: event.actions, ..first_half };
            }
            event.act(Act::End(End { status }));
        }
        if begun && !event.actions.is_empty() {
            self.log(event);
        }

        for waiter in self.outputs.end(tid) {
            self.wake(waiter);
        }
        self.agenda.cancel(tid);
        if let Some(stream) = self.turns.remove(tid, stream) {
            self.agenda.unsettle(stream);
        }
        Some(task)
    }
}
