//! Checkpoints, from which replay can start.
//!
//! A group is saved as a whole, by the task that has its turn, just after an event: then all its other tasks stand where
//! the log left them too. The [`clock`] says when.

pub mod clock;
mod memory;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStringExt;

use cordon_abi::Class;
use cordon_abi::agent::{CODE, MONITOR_CALL};
use cordon_log::schema::{self, Act, Call, Fact, Part, SavedSpace, SavedTask};
use cordon_tracee::Register::OrigRax;
use cordon_tracee::{DirtyPages, Extended, Registers, Stopped, SyscallSite, Tid, procfs};

use self::memory::Chunks;
use super::Stream;
use super::calls::{Pending, logged_args};
use super::space::Space;
use super::step::Step;
use super::task::{State, Task};
use cordon_monitor::Result;

/// More would not fit in a record.
const MOST_PARTS: usize = 100_000;

/// For each stream, a task through which to reach it, and all its tasks as replay has them.
type Tasks = BTreeMap<Stream, (Tid, Vec<SavedTask>)>;

/// What an address space keeps from one checkpoint to the next.
#[derive(Debug, Default)]
pub struct Saved {
    /// The clock's epoch when it was last saved, or else when it began.
    epoch: Option<u64>,
    chunks: Chunks,
}

impl Step<'_, '_> {
    pub fn is_checkpoint_due(&self) -> bool {
        self.run.clock.as_ref().is_some_and(|clock| clock.is_due(&self.space.saved))
    }

    /// The registers that replay has during a call that the task is about to make, if a checkpoint may need them.
    pub fn registers_for_checkpoint(&mut self, call: &Pending) -> Result<Option<Box<(Registers, Extended)>>> {
        // A vfork waits for a task that is yet to join the group.
        let is_needed =
            self.run.clock.is_some() && (call.blocks && self.group().is_shared() || call.shape.class == Class::Process);
        Ok(is_needed.then(|| self.stopped.extended()).transpose()?.map(|it| Box::new((self.stopped.registers, it))))
    }

    /// Saves the task's group if it is time to. The task stands where its latest event left it.
    pub fn checkpoint_if_due(&mut self) -> Result<()> {
        let Some(epoch) = self.run.clock.as_ref().map(clock::Clock::epoch) else { return Ok(()) };
        // A call in the task's name would keep the kernel from restarting the task's own.
        if *self.space.saved.epoch.get_or_insert(epoch) == epoch || self.stopped.registers.is_restarting() {
            return Ok(());
        }
        match self.save_group(epoch) {
            // One of the others was killed, which must not keep this task from going on.
            Err(error) if error.is_gone() => {}
            other => other?,
        }
        Ok(self.stopped.check_alive()?)
    }

    fn save_group(&mut self, epoch: u64) -> Result<()> {
        let Some(tasks) = self.save_tasks()? else { return Ok(()) };
        if self.space.dirty.is_none() {
            self.space.dirty =
                Some(DirtyPages::new(&mut self.stopped, SyscallSite::Filtered(MONITOR_CALL), self.task.pidfd()?)?);
        }
        let (Some(store), image) = (self.run.contents.store().cloned(), self.run.agent) else { return Ok(()) };
        let (mut parts, mut objects) = (Vec::new(), BTreeSet::new());
        for (stream, (tid, saved_tasks)) in &tasks {
            let space = self.run.spaces.get_mut(stream).map_or(&mut *self.space, AsMut::as_mut);
            (space.memory.through, space.saved.epoch) = (*tid, Some(epoch));
            objects.extend(&space.objects);
            parts.extend(describe(space, *tid)?);
            parts.extend(saved_tasks.iter().cloned().map(Part::Task));
            parts.extend(image.map(|image| Act::write(CODE, image.whole()).into()));
            parts.extend(memory::save(space, *tid, &store)?.into_iter().map(Part::from));
        }
        let spaces = Vec::from_iter(tasks.keys().map(|it| self.run.spaces.get(it).map_or(&*self.space, AsRef::as_ref)));
        let shared = memory::save_objects(&objects, &self.run.objects, &spaces, &store)?;
        self.space.memory.through = self.task.tid;

        let Some(shared) = shared.filter(|shared| shared.len() + parts.len() <= MOST_PARTS) else {
            self.run
                .warn_once("a process had too much memory for a checkpoint, so a search in it starts earlier".into());
            return Ok(());
        };
        for part in [Part::Time(0)].into_iter().chain(shared.into_iter().map(Part::from)).chain(parts) {
            self.note(part.into());
        }
        self.commit();
        Ok(())
    }

    /// `None` if a task of the group is where its registers cannot be known, or replay could not take it up.
    fn save_tasks(&mut self) -> Result<Option<Tasks>> {
        let (group, mut streams) = (self.run.turns.of(self.task.stream), BTreeMap::new());
        if group.holders != [self.task.tid] {
            return Ok(None);
        }
        for member in &group.members {
            let saved = match self.run.tasks.get(&member.tid) {
                None => standing(self.task, &self.stopped)?,
                Some(task) => match (&task.call, &task.state) {
                    (Some(call), _) => {
                        let Some((registers, extended)) = call.entered.as_deref() else { return Ok(None) };
                        let args = logged_args(call.number, &call.args);
                        SavedTask {
                            call: Some(Call { number: call.number, args, ..Call::default() }),
                            ..saved(task, registers, extended.clone())
                        }
                    }
                    (None, State::Parked(stopped, _)) if !task.ran => standing(task, stopped)?,
                    _ => return Ok(None),
                },
            };
            streams.entry(member.stream).or_insert_with(|| (member.tid, Vec::new())).1.push(saved);
        }
        Ok(Some(streams))
    }
}

/// A task that is in no call.
fn standing(task: &Task, stopped: &Stopped) -> Result<SavedTask> {
    let mut registers = stopped.registers;
    if registers.is_restarting() {
        registers.return_from(registers.syscall_number(), registers.result());
    }
    Ok(saved(task, &registers, stopped.extended()?))
}

fn saved(task: &Task, registers: &Registers, extended: Extended) -> SavedTask {
    let which = (1 << registers.0.len()) - 1 - (1 << OrigRax as u32);
    let registers = Box::new(schema::Registers { which, general: registers.select(which), extended: extended.0 });
    SavedTask { task: task.id, pid: task.pid, registers, call: None }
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
    for (fd, known) in &space.descriptors {
        if let Fact::Descriptor(descriptor) = known.status.note(*fd, link(&format!("fd/{fd}"))?) {
            parts.push(Part::Descriptor(descriptor));
        }
    }
    Ok(parts)
}
