//! The guard of a box's processes. It follows them for the tracer, audits them for the gate, and raises their alarms.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use cordon_abi::nr;
use cordon_base::OrLog;
use cordon_gate::hold::{Inspector, PartialMatch, Piece};
use cordon_tracee::{DirtyPages, Error, Result, Signal, Stopped, Tid, TraceHooks, halt, if_alive, take_deferred};
use parking_lot::Mutex;

use crate::audit_gate::{AfterAlarm, AuditGate, Auditor, Mode};
use crate::clock::now;
use crate::epoch::EpochTimer;
use crate::evidence::{HaltedBox, Inventory};
use crate::hooks::GuardHooks;
use crate::kills;
use crate::scanner::{Detection, Incident, Scanner};
use crate::space::{SharedSpace, Space, SpaceTable, Task};
use crate::start::Start;
use crate::tracer_queue::TracerQueue;
use crate::trigger::Trigger;

/// An inventory is followed by a pause of this many times as long as it took.
const INVENTORY_PAUSE: u32 = 200;

pub struct Options {
    pub mode: Mode,
    /// The longest time from the start of one audit to the start of the next.
    pub epoch: Duration,
    pub scanners: Vec<Box<dyn Scanner>>,
}

/// The guard of one run. It is the output gate's [`Inspector`] and the tracer's [`TraceHooks`].
pub struct Guard {
    options: Options,
    gate: AuditGate,
    pub(crate) spaces: SpaceTable,
    /// What other threads have found, for the tracer's thread to confirm.
    unconfirmed: TracerQueue<Suspicion>,
    /// The spaces that the syscall between `killing` and `killed` is to end.
    victims: Mutex<Vec<SharedSpace>>,
    /// What the box had open at a clean audit, which an alarm's inventory is compared with.
    last_inventory: Mutex<Option<Inventory>>,
    /// When the run and the latest audit began, by [`now`].
    run_began: AtomicU64,
    audit_began: AtomicU64,
    /// Whether each task has been sent SIGKILL, after which the tracer may resume them so that they can end.
    has_killed_tasks: AtomicBool,
}

/// A detection that may be a torn read, until it has been seen again with the process halted.
struct Suspicion {
    detection: Detection,
    /// `None` if the scanner cannot tell which process is at fault.
    space: Option<SharedSpace>,
}

impl Guard {
    pub fn new(options: Options, hooks: Arc<dyn GuardHooks>) -> Arc<Self> {
        let gate = AuditGate::new(hooks, options.scanners.clone());
        gate.open();
        Arc::new(Self {
            options,
            gate,
            spaces: SpaceTable::default(),
            unconfirmed: TracerQueue::new(),
            victims: Mutex::default(),
            last_inventory: Mutex::default(),
            run_began: AtomicU64::new(0),
            audit_began: AtomicU64::new(0),
            has_killed_tasks: AtomicBool::new(false),
        })
    }

    /// Runs `tracer` on this thread, and audits at each epoch meanwhile. The tracer must call this guard's hooks.
    ///
    /// `began` is in microseconds of `CLOCK_MONOTONIC`. Other threads call `wake` when the tracer should call
    /// [`TraceHooks::may_resume`] soon.
    pub fn run_with_tracer<T>(&self, began: u64, wake: impl Fn() + Send + 'static, tracer: impl FnOnce() -> T) -> T {
        cordon_tracee::check_for_exit_stops();
        self.run_began.store(began, Relaxed);
        self.unconfirmed.attach(wake);
        let timer = EpochTimer::default();
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name("guard".into());
            if let Err(error) = thread.spawn_scoped(scope, || self.audit_each_epoch(&timer)) {
                self.fail(format_args!("cannot start a thread: {error}"));
            }
            let outcome = tracer();
            self.tracer_failed();
            self.spaces.clear();
            self.unconfirmed.detach();
            timer.cancel();
            self.unconfirmed.drain(|suspicion| self.confirm(suspicion, None));
            outcome
        })
    }

    /// Releases nothing from now on, and has the box killed.
    pub fn fail(&self, reason: impl Display) {
        self.gate.fail(reason);
    }

    /// Fails the guard if any task is left, since nothing will audit it as it ends. A tracer that gives up must call
    /// this before it kills the box.
    pub fn tracer_failed(&self) {
        if !self.spaces.is_empty() {
            self.fail("its tracer has ended\nthe recorder says why");
        }
    }

    fn audit_each_epoch(&self, timer: &EpochTimer) {
        let since_audit = || Duration::from_micros(now().saturating_sub(self.audit_began.load(Relaxed)));
        let mut next_inventory = Instant::now();
        self.audit_began.store(now(), Relaxed);
        while timer.sleep(self.options.epoch.saturating_sub(since_audit())) && self.gate.is_open() {
            let is_due = since_audit() >= self.options.epoch;
            let began = Instant::now();
            if began >= next_inventory {
                let inventory = Inventory::take(&self.spaces.all());
                next_inventory = began + began.elapsed() * INVENTORY_PAUSE;
                // Against an inventory with gaps, old files would look new.
                if self.gate.await_audit(Trigger::Epoch, self) && inventory.failure.is_none() {
                    *self.last_inventory.lock() = Some(inventory);
                }
            } else if is_due {
                self.gate.await_audit(Trigger::Epoch, self);
            }
        }
    }

    /// Has the tracer's thread confirm a suspicion. Returns when it has been dismissed, or the gate is closed.
    fn refer_to_tracer(&self, suspicion: Suspicion) {
        if self.gate.is_open() {
            self.unconfirmed.submit(suspicion, || self.gate.is_open(), |suspicion| self.confirm(suspicion, None));
        }
    }

    /// Raises an alarm, unless the finding goes away once the process is halted. `actor` was caught in the act.
    ///
    /// This must run on the tracer's thread, if there still is one.
    fn confirm(&self, Suspicion { mut detection, space }: Suspicion, actor: Option<Tid>) {
        if let Some(space) = &space
            && !detection.finding.is_certain()
        {
            let mut space = space.lock();
            halt(&Vec::from_iter(space.readers()));
            match space.audit(Trigger::Recheck) {
                Ok(Some(confirmed)) => detection = confirmed,
                // The process ended before it could be cleared.
                Ok(None) if space.is_suspected => {}
                Ok(None) => return,
                Err(error) => return self.fail(error),
            }
        }
        self.gate.close_for_alarm(|| {
            let halted = HaltedBox::new(halt(&self.spaces.tids()), &self.spaces.all(), space.as_deref(), actor);
            let mut alarm = halted.alarm(&detection, self.run_began.load(Relaxed));
            let directory = self.gate.hooks().begin_alarm(&alarm);
            halted.add_evidence(&mut alarm, self.last_inventory.lock().take(), directory);
            self.gate.hooks().respond(alarm);
            AfterAlarm::StayClosed
        });
    }

    /// Deals with a space that has gone without a final audit. Any of the output that waits may have come from it.
    fn missed_final_audit(&self, space: &Space) {
        let cause = format!("{:?} was killed as it ended, and missed its last audit", space.program);
        let reason = format!("{cause}\nrun it again, and give a process time to end before it is sent SIGKILL");
        match (self.options.mode, self.gate.hooks().is_killed()) {
            (Mode::Sync, false) => self.fail(reason),
            // A box that is being killed may have no more output, and then nothing is amiss.
            (Mode::Sync, true) => self.gate.cast_doubt(reason),
            (Mode::BestEffort, false) if self.gate.is_open() => self.gate.note_once([cause]),
            (Mode::BestEffort, _) => {}
        }
    }

    /// Shows a new program to its own copies of the scanners, and starts following it.
    fn start_program(&self, task: &mut Stopped, dirty: &DirtyPages) -> Result<Option<Detection>> {
        let tid = task.tid();
        let ids = Task::of(tid)?;
        let mut start = Start::new(task)?;
        let mut scanners = self.options.scanners.clone();
        let mut first = None;
        for scanner in &mut scanners {
            if let Some(finding) = scanner.start(&mut start)? {
                first.get_or_insert(Detection { scanner: scanner.name(), finding });
            }
        }
        self.gate.note_once(start.notes);
        self.spaces.add(tid, ids, Space::new(ids.pid, start.path, scanners, dirty).into_shared());
        Ok(first)
    }

    /// Runs `check` on the space of `tid`, on the tracer's thread, and acts on its outcome.
    fn check_space(&self, tid: Tid, actor: Option<Tid>, check: impl FnOnce(&mut Space) -> Result<Option<Detection>>) {
        let Some(shared) = self.spaces.get(tid).filter(|_| self.gate.is_open()) else { return };
        let mut space = shared.lock();
        let outcome = check(&mut space);
        self.gate.note_once(space.notes.drain(..));
        drop(space);
        if let Some(Some(detection)) = self.or_fail(outcome) {
            self.confirm(Suspicion { detection, space: Some(shared) }, actor);
        }
    }

    /// Fails the guard for an error, or for one that a read has deferred. A task that has gone is no failure, since
    /// [`TraceHooks::left`] deals with that.
    fn or_fail<T>(&self, outcome: Result<T>) -> Option<T> {
        match take_deferred().and(outcome) {
            Ok(value) => Some(value),
            Err(Error::Gone) => None,
            Err(error) => {
                self.fail(error);
                None
            }
        }
    }

    fn set_in_exec(&self, tid: Tid, is_in_exec: bool) {
        if let Some(space) = self.spaces.get(tid) {
            space.lock().set_in_exec(tid, is_in_exec);
        }
    }
}

impl Auditor for Guard {
    fn audit(&self, trigger: Trigger) {
        self.audit_began.store(now(), Relaxed);
        for shared in self.spaces.all() {
            let mut space = shared.lock();
            let outcome = space.audit(trigger);
            self.gate.note_once(space.notes.drain(..));
            match outcome {
                Ok(None) if space.is_unreadable && !space.has_final_audit => self.missed_final_audit(&space),
                Ok(None) => {}
                Ok(Some(detection)) => {
                    drop(space);
                    self.refer_to_tracer(Suspicion { detection, space: Some(shared) });
                }
                Err(error) => self.fail(error),
            }
        }
    }

    fn reject_output(&self, detection: Detection) {
        self.refer_to_tracer(Suspicion { detection, space: None });
    }
}

impl Inspector for Guard {
    fn lookbehind(&self) -> usize {
        self.gate.lookbehind()
    }

    fn partial_match(&self, end: &[u8]) -> Option<PartialMatch> {
        self.gate.partial_match(end)
    }

    fn admit(&self, batch: &[Piece]) -> bool {
        self.gate.admit(batch, self.options.mode, self)
    }
}

impl TraceHooks for Guard {
    fn started(&self, task: &mut Stopped, dirty: DirtyPages) {
        let outcome = self.start_program(task, &dirty);
        if let Some(Some(detection)) = self.or_fail(outcome) {
            self.confirm(Suspicion { detection, space: self.spaces.get(task.tid()) }, None);
        }
    }

    fn spawned(&self, parent: Tid, child: Tid, dirty: Option<DirtyPages>) {
        let Some(space) = self.spaces.get(parent) else { return };
        let Some(ids) = self.or_fail(Task::of(child)) else { return };
        let Some(dirty) = dirty else { return self.spaces.add(child, ids, space) };
        let copy = space.lock().forked(ids.pid, &dirty);
        self.spaces.add(child, ids, copy.into_shared());
        self.check_space(child, None, |copy| copy.on_incident(child, Incident::Forked));
    }

    fn mapping(&self, task: &Stopped) {
        let [_, _, protection, flags, ..] = task.registers.args().map(|arg| arg as i32);
        let incident = match task.registers.syscall_number() {
            nr::mmap if flags & (libc::MAP_DENYWRITE | libc::MAP_FIXED) == libc::MAP_DENYWRITE => Incident::Loading,
            nr::mprotect if protection == libc::PROT_READ => Incident::Sealing(&task.registers),
            _ => return,
        };
        self.check_space(task.tid(), None, |space| space.on_incident(task.tid(), incident));
    }

    fn executing(&self, tid: Tid) {
        self.check_space(tid, None, |space| space.audit_before_exec(tid));
        self.set_in_exec(tid, true);
    }

    fn exec_failed(&self, tid: Tid) {
        self.set_in_exec(tid, false);
    }

    fn faulted(&self, tid: Tid, signal: &Signal) {
        if signal.number() == libc::SIGSEGV {
            self.check_space(tid, Some(tid), |space| space.on_incident(tid, Incident::Fault(signal.address())));
        }
    }

    fn patching(&self, tid: Tid, address: u64, bytes: &[u8]) {
        self.check_space(tid, None, |space| space.on_incident(tid, Incident::Patch(address, bytes)));
    }

    fn killing(&self, task: &Stopped) {
        let victims = self.or_fail(kills::halt_victims(task, self.spaces.all())).unwrap_or_default();
        for space in &victims {
            let reader = space.lock().readers().next();
            if let Some(tid) = reader {
                self.check_space(tid, None, Space::final_audit);
            }
        }
        *self.victims.lock() = victims;
    }

    fn killed(&self, killer: Tid) {
        let victims = std::mem::take(&mut *self.victims.lock());
        self.or_fail(kills::release_survivors(killer, &victims));
    }

    fn exiting(&self, task: &Stopped) {
        let tid = task.tid();
        // If its final audit came before an exec it has run nothing since, and may be in another address space by now.
        if !self.spaces.get(tid).is_some_and(|space| space.lock().was_audited_for_exec(tid)) {
            // An exec that was killed on the way has left the task where it was.
            self.set_in_exec(tid, false);
            let ends_process = task.registers.syscall_number() != nr::exit;
            self.check_space(tid, None, |space| space.audit_before_exit(tid, ends_process));
        }
        self.left(tid);
    }

    fn left(&self, tid: Tid) {
        let Some(space) = self.spaces.get(tid) else { return };
        let mut space = space.lock();
        space.tasks.remove(&tid);
        // The gate must hear of this before an audit can find the space missing from the table, and pass without it.
        if space.tasks.is_empty() && !space.has_final_audit {
            self.missed_final_audit(&space);
        }
        self.spaces.remove(tid);
    }

    fn may_resume(&self) -> bool {
        self.unconfirmed.drain(|suspicion| self.confirm(suspicion, None));
        if self.gate.is_open() || self.has_killed_tasks.load(SeqCst) {
            return true;
        }
        if !self.gate.hooks().is_killed() {
            return false;
        }
        // Killing a box takes a moment, in which a task that is resumed could run.
        for tid in self.spaces.tids() {
            if_alive(tid.signal(libc::SIGKILL)).or_log("kill a task");
        }
        self.has_killed_tasks.store(true, SeqCst);
        true
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Guard").field("mode", &self.options.mode).finish_non_exhaustive()
    }
}
