//! Saving a group of tasks in the log.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStringExt;

use cordon_abi::Class;
use cordon_abi::agent::CODE;
use cordon_log::schema::{self, Act, Call, Part, SavedSpace, SavedTask};
use cordon_log::{Content, Store};
use cordon_monitor::arch::ALL_REGISTERS;
use cordon_monitor::{Result, now, unless_gone};
use cordon_tracee::{Extended, Registers, Stopped, Tid, if_alive, procfs};

use super::clock::Clock;
use super::memory::save_objects;
use crate::current::Current;
use crate::ids::Stream;
use crate::journal::Journal;
use crate::memory::objects::Objects;
use crate::schedule::group::Group;
use crate::schedule::handover::request_stop;
use crate::schedule::scheduler::Scheduler;
use crate::space::Space;
use crate::spaces::Spaces;
use crate::syscall::{Syscall, logged_args};
use crate::task::{State, Task};
use crate::tasks::Tasks;

/// More would not fit in a record.
const MOST_PARTS: usize = 100_000;
/// How long a busy task that is due has to make a syscall. Otherwise it needs a landmark, which costs more.
const WAIT_FOR_SYSCALL: u64 = 20_000;

/// For each stream, a task through which to reach it, and all its tasks as replay has them.
type SavedStreams = BTreeMap<Stream, (Tid, Vec<SavedTask>)>;

/// Advances the clock, and asks the busy tasks that are due for a checkpoint to stop.
pub fn request_due(clock: &mut Clock, tasks: &mut Tasks, spaces: &mut Spaces, scheduler: &mut Scheduler) -> Result<()> {
    let processes = tasks.iter().map(|task| task.ids.process);
    let busy = clock.poll(now(), processes, spaces.streams_begun(), |process| if_alive(procfs::cpu_time(process)))?;
    if busy.is_empty() {
        return Ok(());
    }
    for task in tasks.iter_mut().filter(|it| it.is_running() && !it.is_stop_requested && busy.contains(&it.ids.process))
    {
        if let Some(space) = spaces.get_mut(task.ids.stream).filter(|space| clock.is_due(space.checkpoint_epoch)) {
            request_stop(task, space);
            scheduler.set_timer(task.ids.tid, now() + WAIT_FOR_SYSCALL);
        }
    }
    Ok(())
}

/// At a syscall's entry, keeps the registers that replay has during it, if another task could take a checkpoint
/// meanwhile.
pub fn keep_entry_registers(stopped: &Stopped, syscall: &mut Syscall, group: &Group) -> Result<()> {
    // A vfork waits for a task that is yet to join the group.
    if syscall.may_block && group.is_shared() || syscall.shape.class == Class::Process {
        syscall.entry_registers = Some(Box::new((stopped.registers, stopped.extended()?)));
    }
    Ok(())
}

/// What it takes to save a group.
pub struct Checkpointer<'a> {
    pub clock: &'a Clock,
    pub tasks: &'a Tasks,
    pub spaces: &'a mut Spaces,
    pub objects: &'a Objects,
    pub scheduler: &'a mut Scheduler,
    pub journal: &'a mut Journal,
    pub store: Option<&'a Store>,
    /// The agent's stored image, unless the recording is strict.
    pub agent: Option<Content>,
}

impl Checkpointer<'_> {
    /// Saves the task's group if it is time to. The task must stand where its latest event left it.
    pub fn save_if_due(&mut self, current: &mut Current) -> Result<()> {
        let epoch = self.clock.epoch();
        // An injected syscall would keep the kernel from restarting the task's own.
        if *current.space.checkpoint_epoch.get_or_insert(epoch) == epoch || current.stopped.registers.is_restarting() {
            return Ok(());
        }
        // If one of the others was killed, that must not keep this task from going on.
        let saved = self.save_group(current);
        current.space.memory.through = current.tid();
        unless_gone(saved)?;
        Ok(current.stopped.check_alive()?)
    }

    fn save_group(&mut self, current: &mut Current) -> Result<()> {
        let Some(streams) = self.save_tasks(current)? else { return Ok(()) };
        current.space.dirty.start(&mut current.stopped, &current.task.pidfd)?;
        let Some(store) = self.store else { return Ok(()) };
        let (mut parts, mut objects) = (Vec::new(), BTreeSet::new());
        for (stream, (tid, tasks)) in &streams {
            let space = self.spaces.get_mut_with(current.space, *stream).expect("a space lasts as long as its tasks");
            space.memory.through = *tid;
            space.checkpoint_epoch = Some(self.clock.epoch());
            objects.extend(&space.objects);
            parts.extend(describe(space, *tid)?);
            parts.extend(tasks.iter().cloned().map(Part::Task));
            parts.extend(self.agent.map(|image| Act::write(CODE, image.whole()).into()));
            let memory = space.chunks.save(&space.layout, &space.memory, &space.dirty, store)?;
            parts.extend(memory.into_iter().map(Part::from));
        }
        let spaces = streams.keys().filter_map(|stream| self.spaces.get_with(current.space, *stream));
        let spaces = Vec::from_iter(spaces.map(|space| (&space.layout, &space.memory)));
        let shared = save_objects(&objects, self.objects, &spaces, store)?;

        let Some(shared) = shared.filter(|shared| shared.len() + parts.len() <= MOST_PARTS) else {
            current.warnings.warn("a process had too much memory for a checkpoint, so a search in it starts earlier");
            return Ok(());
        };
        for part in [Part::Time(0)].into_iter().chain(shared.into_iter().map(Part::from)).chain(parts) {
            current.note(part.into());
        }
        current.commit(self.journal, self.scheduler);
        Ok(())
    }

    /// Returns `None` if a task of the group is where its registers cannot be known, or replay could not take it up.
    fn save_tasks(&mut self, current: &Current) -> Result<Option<SavedStreams>> {
        let group = self.scheduler.group(current.stream());
        if group.holders() != [current.tid()] {
            return Ok(None);
        }
        let mut streams = SavedStreams::new();
        for member in group.members() {
            let saved = match self.tasks.get(member.tid) {
                Some(other) => save_waiting(other)?,
                None if member.tid == current.tid() => Some(save_at_event(current.task, &current.stopped)?),
                None => None,
            };
            let Some(saved) = saved else { return Ok(None) };
            streams.entry(member.stream).or_insert_with(|| (member.tid, Vec::new())).1.push(saved);
        }
        Ok(Some(streams))
    }
}

/// Saves a task that does not have the turn, if that can be done.
fn save_waiting(task: &Task) -> Result<Option<SavedTask>> {
    Ok(match (&task.syscall, &task.state) {
        (Some(syscall), _) => syscall.entry_registers.as_deref().map(|(registers, extended)| {
            let args = logged_args(syscall.number, &syscall.args);
            let call = Some(Call { number: syscall.number, args, ..Call::default() });
            SavedTask { call, ..save_task(task, registers, extended.clone()) }
        }),
        (None, State::Parked(stopped, _)) if !task.has_run => Some(save_at_event(task, stopped)?),
        _ => None,
    })
}

/// Saves a task that is in no syscall.
fn save_at_event(task: &Task, stopped: &Stopped) -> Result<SavedTask> {
    let mut registers = stopped.registers;
    if registers.is_restarting() {
        registers.return_from(registers.syscall_number(), registers.result());
    }
    Ok(save_task(task, &registers, stopped.extended()?))
}

fn save_task(task: &Task, registers: &Registers, extended: Extended) -> SavedTask {
    let general = registers.select(ALL_REGISTERS);
    let registers = Box::new(schema::Registers { which: ALL_REGISTERS, general, extended: extended.0 });
    SavedTask { task: task.ids.inner_tid, pid: task.ids.inner_pid, registers, call: None }
}

/// All of a space but its tasks and its memory.
fn describe(space: &Space, tid: Tid) -> Result<Vec<Part>> {
    let link = |name: &str| procfs::link(tid, name).map(|path| path.unwrap_or_default().into_os_string().into_vec());
    let auxv = procfs::read(tid, "auxv")?;
    // The program was not told of the vDSO.
    let auxv = auxv.chunks(16).filter(|entry| !entry.starts_with(&libc::AT_SYSINFO_EHDR.to_le_bytes())).flatten();
    let mut parts = vec![
        Part::Space(SavedSpace { stream: space.stream, program: link("exe")?, auxv: auxv.copied().collect() }),
        Act::StackLimit(procfs::stack_limit(tid)?).into(),
    ];
    for (fd, status) in space.descriptors.iter() {
        parts.push(Part::Descriptor(status.describe(fd, link(&format!("fd/{fd}"))?)));
    }
    Ok(parts)
}
