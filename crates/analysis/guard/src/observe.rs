//! Following a box's processes, as their tracer reports them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use cordon_abi::nr;
use cordon_tracee::procfs::Status;
use cordon_tracee::{DirtyPages, Error, Result, Signal, Stopped, Tid, TraceHooks, take_deferred};
use parking_lot::Mutex;

use crate::respond::Errand;
use crate::space::{Charge, Space, Task};
use crate::subject::Occasion;
use crate::{Guard, Incident, Start};

impl TraceHooks for Guard {
    fn started(&self, task: &mut Stopped, dirty: DirtyPages) {
        let tid = task.tid();
        let mut begin = || {
            let (own, mut start) = (identify(tid)?, Start::new(task)?);
            let (mut scanners, mut charge) = (self.options.scanners.clone(), None);
            for scanner in &mut scanners {
                charge = charge.or(scanner.start(&mut start)?.map(|finding| (scanner.name(), finding)));
            }
            self.note_once(start.notes);
            self.add(tid, own, Arc::new(Mutex::new(Space::new(own.pid, start.path, scanners, &dirty))));
            Ok(charge)
        };
        let outcome = begin();
        self.conclude(outcome, self.space_of(tid), None);
    }

    fn spawned(&self, parent: Tid, child: Tid, dirty: Option<DirtyPages>) {
        let Some(space) = self.space_of(parent) else { return };
        match (identify(child), dirty) {
            (Ok(own), Some(dirty)) => {
                let copy = space.lock().forked(own.pid, &dirty);
                self.add(child, own, Arc::new(Mutex::new(copy)));
                self.in_space(child, None, |copy| copy.witness(child, Incident::Forked));
            }
            (Ok(own), None) => self.add(child, own, space),
            (Err(error), _) => self.conclude(Err(error), None, None),
        }
    }

    fn mapping(&self, task: &Stopped) {
        let [_, _, protection, flags, ..] = task.registers.args().map(|arg| arg as i32);
        let incident = match task.registers.syscall_number() {
            nr::mmap if flags & (libc::MAP_DENYWRITE | libc::MAP_FIXED) == libc::MAP_DENYWRITE => Incident::Loading,
            nr::mprotect if protection == libc::PROT_READ => Incident::Sealing(&task.registers),
            _ => return,
        };
        self.in_space(task.tid(), None, |space| space.witness(task.tid(), incident));
    }

    fn executing(&self, tid: Tid) {
        self.in_space(tid, None, |space| {
            // After vfork, the memory outlives the exec.
            let pid = space.tasks.get(&tid).map(|task| task.pid);
            let is_shared = space.readers().any(|other| Some(space.tasks[&other].pid) != pid);
            if is_shared {
                return Ok(None);
            }
            let charge = last_audit(space)?;
            // Its other threads run on until the exec ends them.
            space.is_settled &= space.readers().count() == 1;
            Ok(charge)
        });
        self.set_in_exec(tid, true);
    }

    fn exec_failed(&self, tid: Tid) {
        self.set_in_exec(tid, false);
    }

    fn faulted(&self, tid: Tid, signal: &Signal) {
        if signal.number() == libc::SIGSEGV {
            self.in_space(tid, Some(tid), |space| space.witness(tid, Incident::Fault(signal.address())));
        }
    }

    fn patching(&self, tid: Tid, address: u64, bytes: &[u8]) {
        self.in_space(tid, None, |space| space.witness(tid, Incident::Patch(address, bytes)));
    }

    fn killing(&self, task: &Stopped) {
        let victims = self.halt_victims(task).map_err(|error| self.conclude(Err(error), None, None));
        for space in victims.iter().flatten() {
            let reader = space.lock().readers().next();
            reader.into_iter().for_each(|tid| self.in_space(tid, None, last_audit));
        }
        *self.victims.lock() = victims.unwrap_or_default();
    }

    fn killed(&self, killer: Tid) {
        self.conclude(self.release_survivors(killer).map(|()| None), None, None);
    }

    fn exiting(&self, task: &Stopped) {
        let (tid, is_one_thread) = (task.tid(), task.registers.syscall_number() == nr::exit);
        // After its last audit it has run nothing. If that came before an exec, this may be another address space.
        let is_done = |space: &Space| space.is_settled && space.tasks.get(&tid).is_some_and(|task| task.is_in_exec);
        if self.space_of(tid).is_some_and(|space| is_done(&space.lock())) {
            return self.left(tid);
        }
        // An exec that was killed on the way has left the task where it was.
        self.set_in_exec(tid, false);
        self.in_space(tid, None, |space| {
            let pid = space.tasks.get(&tid).map(|task| task.pid);
            let survives = |other: Tid| other != tid && (is_one_thread || Some(space.tasks[&other].pid) != pid);
            if space.readers().any(survives) { Ok(None) } else { last_audit(space) }
        });
        self.left(tid);
    }

    fn left(&self, tid: Tid) {
        let Some(space) = self.space_of(tid) else { return };
        let mut space = space.lock();
        space.tasks.remove(&tid);
        self.spaces.lock().remove(&tid);
        if space.tasks.is_empty() && !space.is_settled {
            self.miss(&space);
        }
    }

    fn may_resume(&self) -> bool {
        if !self.is_summoned.load(SeqCst) {
            return true;
        }
        self.run_errands();
        if self.is_open() || !self.hooks.is_killed() {
            return self.is_open();
        }
        // Killing a box takes a moment, in which a task that is resumed could run.
        self.spaces.lock().keys().for_each(|tid| drop(tid.signal(libc::SIGKILL)));
        self.is_summoned.store(false, SeqCst);
        true
    }
}

impl Guard {
    fn space_of(&self, tid: Tid) -> Option<Arc<Mutex<Space>>> {
        self.spaces.lock().get(&tid).cloned()
    }

    fn add(&self, tid: Tid, task: Task, space: Arc<Mutex<Space>>) {
        space.lock().tasks.insert(tid, task);
        self.spaces.lock().insert(tid, space);
    }

    fn set_in_exec(&self, tid: Tid, is_in_exec: bool) {
        let Some(space) = self.space_of(tid) else { return };
        let mut space = space.lock();
        let Some(task) = space.tasks.get_mut(&tid) else { return };
        if std::mem::replace(&mut task.is_in_exec, is_in_exec) && !is_in_exec {
            space.is_settled = false;
        }
    }

    fn in_space(&self, tid: Tid, actor: Option<Tid>, look: impl FnOnce(&mut Space) -> Result<Option<Charge>>) {
        let Some(space) = self.space_of(tid).filter(|_| self.is_open()) else { return };
        let mut held = space.lock();
        let outcome = look(&mut held);
        self.note_once(std::mem::take(&mut held.notes));
        drop(held);
        self.conclude(outcome, Some(space), actor);
    }

    fn conclude(&self, outcome: Result<Option<Charge>>, space: Option<Arc<Mutex<Space>>>, actor: Option<Tid>) {
        match take_deferred().and(outcome) {
            Ok(None) | Err(Error::Gone) => {}
            Ok(Some(charge)) => self.judge(Errand { charge, space }, actor),
            Err(error) => self.fail(error),
        }
    }
}

fn identify(tid: Tid) -> Result<Task> {
    Status::of(tid).map(|status| Task { id: status.inner_tid, pid: status.inner_pid, is_in_exec: false })
}

/// Each thread of a dying process may be the last that stops for the tracer, so there can be several of these.
fn last_audit(space: &mut Space) -> Result<Option<Charge>> {
    let charge = space.audit(if space.tasks.len() > 2 { Occasion::Epoch } else { Occasion::Last })?;
    space.is_settled |= !space.is_out_of_reach;
    Ok(charge)
}
