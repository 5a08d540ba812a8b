//! A machine behind the audit gate: its epochs, its alarms, and rolling it back after one.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use cordon_abi::heap::LIBRARY;
use cordon_gate::hold::{Inspector, PartialMatch, Piece};
use cordon_guard::scanners::Output;
use cordon_guard::scanners::heap::GUEST_ALLOCATOR;
use cordon_guard::{
    AfterAlarm, AuditGate, Auditor, Detection, EpochTimer, GuardHooks, MAX_NOTES, Mode, Scanner, Trigger,
};
use cordon_machine::{Controls, Parcel};
use parking_lot::Mutex;

use crate::checks::Rules;
use crate::guest::{Guest, Harm, Verdict};

/// A machine is not rolled back after this many alarms within [`ALARM_WINDOW`], since it probably raises them by
/// itself.
const MAX_ALARMS: usize = 10;
const ALARM_WINDOW: Duration = Duration::from_secs(600);

const NO_VERDICT: &str = "the machine ended before its last output could be audited\n\
                          run the command again, and let the machine outlast its output";

pub struct Options {
    pub mode: Mode,
    pub epoch: Duration,
    pub rules: Rules,
    pub output: Option<Output>,
    /// Whether the machine goes on from the last clean audit after an alarm. It must then be recorded.
    pub rolls_back: bool,
}

/// The guard of one run. It admits nothing before [`Self::begin`] or after [`Self::end`].
pub struct MachineGuard {
    options: Options,
    gate: Arc<AuditGate>,
    /// It is locked for the whole of an audit or an alarm.
    guest: Mutex<Option<Guest>>,
    alarm_times: Mutex<Vec<Instant>>,
    epoch_timer: EpochTimer,
    epoch_thread: Mutex<Option<JoinHandle<()>>>,
}

impl MachineGuard {
    pub fn new(options: Options, hooks: Arc<dyn GuardHooks>) -> Arc<Self> {
        let output_scanners = options.output.iter().map(|output| Box::new(output.clone()) as Box<dyn Scanner>);
        Arc::new(Self {
            gate: Arc::new(AuditGate::new(hooks, output_scanners.collect())),
            options,
            guest: Mutex::default(),
            alarm_times: Mutex::default(),
            epoch_timer: EpochTimer::default(),
            epoch_thread: Mutex::default(),
        })
    }

    /// Opens the gate, and audits at each epoch from now on. Returns a variable for the environment of the guest's
    /// programs.
    pub fn begin(self: &Arc<Self>, machine: Controls) -> io::Result<String> {
        install_allocator(&machine).map_err(io::Error::other)?;
        *self.guest.lock() = Some(Guest::new(machine, &self.options.rules, self.gate.clone())?);
        self.gate.open();
        let guard = self.clone();
        let thread = std::thread::Builder::new().name("guard".into()).spawn(move || guard.audit_each_epoch())?;
        *self.epoch_thread.lock() = Some(thread);
        Ok(format!("LD_PRELOAD={LIBRARY}"))
    }

    /// Audits a machine that has ended for the last time, and lets go of it.
    pub fn end(&self) {
        self.epoch_timer.cancel();
        let thread = self.epoch_thread.lock().take();
        if thread.is_some_and(|thread| thread.join().is_err()) {
            self.gate.fail("its thread has panicked");
        }
        self.gate.await_audit(Trigger::Last, self);
        self.gate.close();
        *self.guest.lock() = None;
    }

    /// Audits for output skip the heaps of programs that have not run, so they do not put off the next epoch.
    fn audit_each_epoch(&self) {
        let mut rest = self.options.epoch;
        while self.epoch_timer.sleep(rest) {
            let began = Instant::now();
            self.gate.await_audit(Trigger::Epoch, self);
            rest = self.options.epoch.saturating_sub(began.elapsed());
        }
    }

    fn raise_alarm(&self, guest: &mut Guest, harm: &Harm) {
        self.gate.close_for_alarm(|| {
            let (number, is_too_frequent) = self.count_alarm();
            guest.raise_alarm(harm);
            if !self.options.rolls_back || guest.machine().has_ended() {
                return AfterAlarm::StayClosed;
            }
            let hooks = self.gate.hooks();
            if is_too_frequent {
                let minutes = ALARM_WINDOW.as_secs() / 60;
                hooks
                    .note(&format!("the machine is not rolled back: that was alarm {MAX_ALARMS} in {minutes} minutes"));
                guest.machine().kill();
                return AfterAlarm::StayClosed;
            }
            if let Err(error) = guest.roll_back() {
                hooks.fail(format!("cannot roll the machine back: {error}"));
                return AfterAlarm::StayClosed;
            }
            if number <= MAX_NOTES {
                hooks.note(&format!("alarm {number} of the run took the machine back to its last clean audit"));
            }
            AfterAlarm::Reopen
        });
    }

    /// Returns the number of a new alarm, and whether there have been too many of late.
    fn count_alarm(&self) -> (usize, bool) {
        let mut times = self.alarm_times.lock();
        times.push(Instant::now());
        (times.len(), times.iter().nth_back(MAX_ALARMS - 1).is_some_and(|time| time.elapsed() < ALARM_WINDOW))
    }
}

fn install_allocator(machine: &Controls) -> cordon_base::Result<()> {
    let mut parcel = Parcel::new()?;
    parcel.add_bytes(Path::new(LIBRARY), 0o755, GUEST_ALLOCATOR)?;
    machine.put(parcel)
}

impl Auditor for MachineGuard {
    fn audit(&self, trigger: Trigger) {
        let mut guest = self.guest.lock();
        // Another thread may have raised an alarm while this one waited for the lock.
        let Some(guest) = guest.as_mut().filter(|_| self.gate.is_open()) else { return };
        match guest.audit(trigger) {
            Verdict::Clean => {}
            Verdict::Harmed(harm) => self.raise_alarm(guest, &harm),
            Verdict::Unknown => self.gate.cast_doubt(NO_VERDICT.into()),
        }
    }

    fn reject_output(&self, Detection { scanner, finding }: Detection) {
        if let Some(guest) = &mut *self.guest.lock() {
            self.raise_alarm(guest, &Harm { scanner, check: None, suspicion: finding.into() });
        }
    }
}

impl Inspector for MachineGuard {
    fn lookbehind(&self) -> usize {
        self.gate.lookbehind()
    }

    fn partial_match(&self, end: &[u8]) -> Option<PartialMatch> {
        self.gate.partial_match(end)
    }

    /// An empty batch asks only for a verdict, so it waits for an audit in either mode.
    fn admit(&self, batch: &[Piece]) -> bool {
        self.gate.admit(batch, if batch.is_empty() { Mode::Sync } else { self.options.mode }, self)
    }
}
