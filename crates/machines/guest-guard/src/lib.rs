//! The guard of a machine, which sees nothing but its RAM.
//!
//! An audit reads the guest while it runs, and one that finds nothing never stops it. What it does find is looked at
//! again with the guest halted. Even a halted kernel may be half way through changing a list, and then the guest is let
//! go on until it has finished.

mod audit;
mod checks;
pub mod culprit;
mod evidence;
mod names;
mod tape;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use cordon_abi::heap::LIBRARY;
use cordon_gate::hold::{Inspector, PartialMatch, Piece};
use cordon_guard::scanners::Output;
use cordon_guard::{GuardHooks, MOST_NOTES, Mode, Occasion, Scanner};
use cordon_machine::{Controls, Parcel};
use parking_lot::Mutex;

use self::audit::{Auditor, Charge, Verdict};
pub use self::checks::Rules;

/// A machine is not rolled back after this many alarms in this time: it probably raises them by itself.
const MOST_ALARMS: (usize, Duration) = (10, Duration::from_secs(600));

pub struct Options {
    pub mode: Mode,
    pub epoch: Duration,
    pub rules: Rules,
    pub output: Option<Output>,
    /// After an alarm the machine, which must be recorded, goes on from the last clean audit.
    pub rolls_back: bool,
}

/// The guard of one run. Nothing is admitted before it has begun.
pub struct MachineGuard {
    options: Options,
    hooks: Arc<dyn GuardHooks>,
    /// Whoever needs an audit takes this and runs one, unless one has begun while it waited.
    auditor: Mutex<Option<Auditor>>,
    begun: AtomicU64,
    gate: Mutex<Gate>,
    /// To drop the sender is to end the thread.
    epochs: Mutex<Option<(Sender<()>, JoinHandle<()>)>>,
}

#[derive(Default)]
struct Gate {
    is_open: bool,
    /// It was closed for want of a verdict, and the user has yet to be told.
    lacks_verdict: bool,
    alarms: Vec<Instant>,
    /// How much refused output has been kept since the last.
    withheld: usize,
}

impl MachineGuard {
    pub fn new(options: Options, hooks: Arc<dyn GuardHooks>) -> Arc<Self> {
        let (auditor, begun, gate, epochs) = Default::default();
        Arc::new(Self { options, hooks, auditor, begun, gate, epochs })
    }

    /// Audits at each epoch from now on. Returns what the guest's programs need in their environment.
    pub fn begin(self: &Arc<Self>, machine: Controls) -> io::Result<String> {
        let install = |mut parcel: Parcel| {
            parcel.add_bytes(Path::new(LIBRARY), 0o755, cordon_guard::scanners::heap::GUEST_ALLOCATOR)?;
            machine.put(parcel)
        };
        Parcel::new().and_then(install).map_err(io::Error::other)?;
        *self.auditor.lock() = Some(Auditor::new(machine, &self.options.rules, self.hooks.clone())?);
        self.gate.lock().is_open = true;

        let (guard, (alive, ended)) = (self.clone(), channel());
        let keep_epochs = move || {
            let mut rest = guard.options.epoch;
            while ended.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                guard.await_audit(Occasion::Epoch);
                rest = guard.options.epoch.saturating_sub(began.elapsed());
            }
        };
        *self.epochs.lock() = Some((alive, std::thread::Builder::new().name("guard".into()).spawn(keep_epochs)?));
        Ok(format!("LD_PRELOAD={LIBRARY}"))
    }

    /// Audits a machine that has ended for the last time, and lets go of it.
    pub fn end(&self) {
        if let Some((alive, thread)) = self.epochs.lock().take() {
            drop(alive);
            let _ = thread.join();
        }
        self.await_audit(Occasion::Last);
        self.gate.lock().is_open = false;
        self.auditor.lock().take();
    }

    /// Waits for an audit that begins after this call.
    fn await_audit(&self, occasion: Occasion) {
        let before = self.begun.load(SeqCst);
        self.with_auditor(|auditor| {
            if self.begun.load(SeqCst) == before || occasion != Occasion::Output {
                self.begun.fetch_add(1, SeqCst);
                match auditor.audit(occasion) {
                    Verdict::Clean => {}
                    Verdict::Harmed(charge) => self.sound(auditor, &charge),
                    Verdict::Unknown => {
                        let mut gate = self.gate.lock();
                        (gate.is_open, gate.lacks_verdict) = (false, true);
                    }
                }
            }
        });
    }

    fn sound(&self, auditor: &mut Auditor, charge: &Charge) {
        let mut gate = self.gate.lock();
        (gate.is_open, gate.withheld) = (false, 0);
        gate.alarms.push(Instant::now());
        let gives_up = gate.alarms.iter().nth_back(MOST_ALARMS.0 - 1).is_some_and(|it| it.elapsed() < MOST_ALARMS.1);
        drop(gate);
        auditor.raise(charge);
        if !self.options.rolls_back || auditor.machine().has_ended() {
            return;
        } else if gives_up {
            let (count, minutes) = (MOST_ALARMS.0, MOST_ALARMS.1.as_secs() / 60);
            self.hooks.note(&format!("the machine is not rolled back: that was alarm {count} in {minutes} minutes"));
            return auditor.machine().kill();
        }
        match auditor.roll_back() {
            Ok(()) => {
                let number = self.gate.lock().alarms.len();
                if number <= MOST_NOTES {
                    self.hooks
                        .note(&format!("alarm {number} of the run took the machine back to its last clean audit"));
                }
                self.gate.lock().is_open = true;
            }
            Err(error) => self.hooks.fail(format!("cannot roll the machine back: {error}")),
        }
    }

    /// Does `work` unless the gate is closed.
    fn with_auditor(&self, work: impl FnOnce(&mut Auditor)) {
        self.auditor.lock().as_mut().filter(|_| self.open_spell().is_some()).map(work);
    }

    /// Tells one time that the gate is open from another. `None` while it is closed.
    fn open_spell(&self) -> Option<usize> {
        let gate = self.gate.lock();
        gate.is_open.then_some(gate.alarms.len())
    }
}

impl Inspector for MachineGuard {
    fn lookbehind(&self) -> usize {
        self.options.output.as_ref().map_or(0, Scanner::lookbehind)
    }

    fn partial_match(&self, end: &[u8]) -> Option<PartialMatch> {
        self.options.output.as_ref()?.partial_match(end)
    }

    /// An empty batch asks only for a verdict, so it waits in either mode.
    fn admit(&self, batch: &[Piece]) -> bool {
        let before = self.open_spell();
        if let Some(scanner) = &self.options.output
            && let Some(finding) = batch.iter().find_map(|piece| scanner.screen(piece))
        {
            let charge = Charge { scanner: scanner.name(), check: None, suspicion: finding.into() };
            self.with_auditor(|auditor| self.sound(auditor, &charge));
        } else if self.options.mode == Mode::Sync || batch.is_empty() {
            self.await_audit(Occasion::Output);
        }
        if before.is_some() && before == self.open_spell() {
            return true;
        }
        // The alarm must be stored first.
        let _finished = self.auditor.lock();
        let kept = cordon_guard::keep(batch, &mut self.gate.lock().withheld);
        if !kept.is_empty() {
            self.hooks.withhold(kept);
            if std::mem::take(&mut self.gate.lock().lacks_verdict) {
                let cause = "the machine ended before its last output could be audited";
                self.hooks.fail(format!("{cause}\nrun the command again, and let the machine outlast its output"));
            }
        }
        false
    }
}
