//! Address spaces: the tasks in each, and what each scanner knows of it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use cordon_tracee::procfs::Status;
use cordon_tracee::{DirtyPages, Error, Memory, Result, Tid, take_deferred};
use parking_lot::Mutex;

use crate::clock::now;
use crate::scanner::{Detection, Incident, Scanner};
use crate::subject::{DirtyState, Subject};
use crate::trigger::Trigger;

/// How often a finding is looked at again before the program is halted for it. Most are torn reads, and pass.
const RECHECKS: usize = 4;

pub type SharedSpace = Arc<Mutex<Space>>;

/// The address space of each of a box's tasks. Its lock may be taken while a space is locked, but not the reverse.
#[derive(Default)]
pub struct SpaceTable(Mutex<HashMap<Tid, SharedSpace>>);

impl SpaceTable {
    pub fn get(&self, tid: Tid) -> Option<SharedSpace> {
        self.0.lock().get(&tid).cloned()
    }

    /// Puts a task in a space.
    pub fn add(&self, tid: Tid, task: Task, space: SharedSpace) {
        space.lock().tasks.insert(tid, task);
        self.0.lock().insert(tid, space);
    }

    pub fn remove(&self, tid: Tid) {
        self.0.lock().remove(&tid);
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn tids(&self) -> Vec<Tid> {
        self.0.lock().keys().copied().collect()
    }

    /// Returns each space once.
    pub fn all(&self) -> Vec<SharedSpace> {
        let mut seen = HashSet::new();
        self.0.lock().values().filter(|space| seen.insert(Arc::as_ptr(space))).cloned().collect()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Task {
    /// The ids of the thread and of its process, inside the box.
    pub id: u32,
    pub pid: u32,
    /// A task that is in an exec may be in another address space at any moment.
    is_in_exec: bool,
}

impl Task {
    pub fn of(tid: Tid) -> Result<Self> {
        Status::of(tid).map(|status| Self { id: status.inner_tid, pid: status.inner_pid, is_in_exec: false })
    }
}

pub struct Space {
    /// The id, inside the box, of the process that made it.
    pub pid: u32,
    pub program: PathBuf,
    /// While the space is locked, none of these can finish ending.
    pub tasks: BTreeMap<Tid, Task>,
    /// When its last clean audit began.
    pub clean_at: u64,
    /// Whether it is still as an audit saw it, because it has been halted or on its way out ever since.
    pub has_final_audit: bool,
    /// Whether its latest audit found no task through which to read it.
    pub is_unreadable: bool,
    /// Whether the latest audit that ran to the end had a finding.
    pub is_suspected: bool,
    /// What the scanners want the user told.
    pub notes: Vec<String>,
    scanners: Vec<(Box<dyn Scanner>, DirtyState)>,
}

impl Space {
    pub fn new(pid: u32, program: PathBuf, scanners: Vec<Box<dyn Scanner>>, dirty: &DirtyPages) -> Self {
        let scanners = scanners.into_iter().map(|scanner| (scanner, DirtyState::new(dirty.another()))).collect();
        Self {
            pid,
            program,
            tasks: BTreeMap::new(),
            clean_at: now(),
            has_final_audit: false,
            is_unreadable: false,
            is_suspected: false,
            notes: Vec::new(),
            scanners,
        }
    }

    /// Makes the space of a child that this one has forked.
    pub fn forked(&self, pid: u32, dirty: &DirtyPages) -> Self {
        let scanners = self.scanners.iter().map(|(scanner, _)| scanner.clone()).collect();
        Self { clean_at: self.clean_at, ..Self::new(pid, self.program.clone(), scanners, dirty) }
    }

    pub fn into_shared(self) -> SharedSpace {
        Arc::new(Mutex::new(self))
    }

    /// Returns the tasks through which its memory can be read.
    pub fn readers(&self) -> impl Iterator<Item = Tid> {
        self.tasks.iter().filter(|(_, task)| !task.is_in_exec).map(|(tid, _)| *tid)
    }

    /// Notes that a task enters an exec, or has come back from one that failed and so will run here again.
    pub fn set_in_exec(&mut self, tid: Tid, is_in_exec: bool) {
        let Some(task) = self.tasks.get_mut(&tid) else { return };
        if task.is_in_exec && !is_in_exec {
            self.has_final_audit = false;
        }
        task.is_in_exec = is_in_exec;
    }

    pub fn was_audited_for_exec(&self, tid: Tid) -> bool {
        self.has_final_audit && self.tasks.get(&tid).is_some_and(|task| task.is_in_exec)
    }

    /// Gives the space its final audit, unless it outlives the exec, as it does after `vfork`.
    pub fn audit_before_exec(&mut self, tid: Tid) -> Result<Option<Detection>> {
        if self.is_shared_beyond_process_of(tid) {
            return Ok(None);
        }
        let detection = self.final_audit()?;
        // Any other threads run on until the exec ends them.
        self.has_final_audit &= self.readers().count() == 1;
        Ok(detection)
    }

    /// Gives the space its final audit, unless a task outlives the exit of `tid`, or of its whole process.
    pub fn audit_before_exit(&mut self, tid: Tid, ends_process: bool) -> Result<Option<Detection>> {
        let has_survivor =
            if ends_process { self.is_shared_beyond_process_of(tid) } else { self.readers().any(|other| other != tid) };
        if has_survivor { Ok(None) } else { self.final_audit() }
    }

    fn is_shared_beyond_process_of(&self, tid: Tid) -> bool {
        let pid = self.tasks.get(&tid).map(|task| task.pid);
        self.readers().any(|other| Some(self.tasks[&other].pid) != pid)
    }

    /// Each thread of a dying process may be the last that stops for the tracer, so a space can have several of these.
    pub fn final_audit(&mut self) -> Result<Option<Detection>> {
        let detection = self.audit(if self.tasks.len() > 2 { Trigger::Epoch } else { Trigger::Last })?;
        self.has_final_audit |= !self.is_unreadable;
        Ok(detection)
    }

    /// Returns a finding that has outlasted its rechecks. If all its tasks have gone there is none, and
    /// [`Self::is_unreadable`] is set.
    pub fn audit(&mut self, trigger: Trigger) -> Result<Option<Detection>> {
        let began = now();
        self.is_unreadable = false;
        for tid in Vec::from_iter(self.readers()) {
            let outcome = self.audit_through(&Memory::of(tid), trigger);
            take_deferred()?;
            let detection = match outcome {
                Err(Error::Gone) => continue,
                other => other?,
            };
            self.is_suspected = detection.is_some();
            if detection.is_none() && trigger != Trigger::Recheck {
                self.clean_at = began;
            }
            return Ok(detection);
        }
        self.is_unreadable = true;
        Ok(None)
    }

    /// Runs every scanner. A finding that is certain wins over an earlier one that is not.
    fn audit_through(&mut self, memory: &Memory, first: Trigger) -> Result<Option<Detection>> {
        let mut detection = None;
        for (scanner, dirty) in &mut self.scanners {
            let mut found = None;
            for trigger in [first].into_iter().chain([Trigger::Recheck; RECHECKS]) {
                dirty.begin_audit(trigger);
                let findings = scanner.audit(&mut Subject { memory, trigger, notes: &mut self.notes, dirty })?;
                dirty.end_audit(findings.iter().map(|finding| finding.pages.clone()).collect());
                found = findings.into_iter().min_by_key(|finding| !finding.is_certain());
                match found {
                    Some(finding) if finding.is_certain() => {
                        return Ok(Some(Detection { scanner: scanner.name(), finding }));
                    }
                    Some(_) => {}
                    None => break,
                }
            }
            detection = detection.or(found.map(|finding| Detection { scanner: scanner.name(), finding }));
        }
        if detection.is_none() {
            // Memory that has gone has no written pages either, and so looks clean. This read fails if it has.
            memory.gather(std::slice::from_ref(&(0..1)), &mut [0])?;
        }
        Ok(detection)
    }

    /// Tells the scanners of an incident at which `tid` is stopped.
    pub fn on_incident(&mut self, tid: Tid, incident: Incident) -> Result<Option<Detection>> {
        let memory = &Memory::of(tid);
        for (scanner, dirty) in &mut self.scanners {
            let subject = &mut Subject { memory, trigger: Trigger::Incident, notes: &mut self.notes, dirty };
            if let Some(finding) = scanner.on_incident(subject, incident)? {
                return Ok(Some(Detection { scanner: scanner.name(), finding }));
            }
        }
        Ok(None)
    }
}
