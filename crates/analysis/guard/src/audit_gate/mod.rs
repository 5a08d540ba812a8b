//! The audit gate, which the guards of processes and of machines share: when audits run, and what output waits for.
//!
//! No thread is set aside for audits. Whoever needs one runs it, unless one that began late enough is under way. The
//! rules are in [`state`]; this file adds the lock, the waiting and the calls to the hooks.

mod state;

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use cordon_alarm::Withheld;
use cordon_gate::hold::{PartialMatch, Piece};
use parking_lot::{Condvar, Mutex, MutexGuard};

use self::state::{Cause, Decision, Generation, State, Step};
use crate::hooks::GuardHooks;
use crate::scanner::{Detection, Scanner};
use crate::trigger::Trigger;

/// The most notes that one run passes on. A box can make up any number of things to note.
pub const MAX_NOTES: usize = 64;

/// Whether output waits for an audit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Output waits for an audit that began after it was written.
    Sync,
    /// Output waits for nothing, and stops once there is an alarm.
    BestEffort,
}

/// The part of a guard that knows its workload.
///
/// The gate calls these methods on whichever thread asked for an audit or offered output, and holds no lock meanwhile.
/// They return nothing, because they report through the gate: [`AuditGate::close_for_alarm`] for harm, and
/// [`AuditGate::fail`] or [`AuditGate::cast_doubt`] if they cannot tell. To return without either is to pass the audit.
pub trait Auditor {
    /// Audits the whole workload. No two calls overlap.
    fn audit(&self, trigger: Trigger);

    /// Raises an alarm for output that a scanner objects to. An audit may be under way on another thread.
    fn reject_output(&self, detection: Detection);
}

/// What becomes of the gate once an alarm has been reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterAlarm {
    StayClosed,
    /// The workload has been rolled back to a state that passed an audit.
    Reopen,
}

/// Decides whether output may leave. It is closed until [`Self::open`] is called, and any thread may call any method.
pub struct AuditGate {
    hooks: Arc<dyn GuardHooks>,
    output_scanners: Vec<Box<dyn Scanner>>,
    state: Mutex<State>,
    /// Signalled whenever an audit ends, or the gate opens or closes.
    changed: Condvar,
    /// A copy of [`State::is_open`], which a tracer reads at every stop.
    is_open: AtomicBool,
    noted: Mutex<HashSet<String>>,
}

impl AuditGate {
    pub fn new(hooks: Arc<dyn GuardHooks>, output_scanners: Vec<Box<dyn Scanner>>) -> Self {
        Self {
            hooks,
            output_scanners,
            state: Mutex::new(State::new()),
            changed: Condvar::new(),
            is_open: AtomicBool::new(false),
            noted: Mutex::default(),
        }
    }

    pub fn hooks(&self) -> &dyn GuardHooks {
        &*self.hooks
    }

    pub fn is_open(&self) -> bool {
        self.is_open.load(SeqCst)
    }

    /// Opens the gate at the start of a run.
    pub fn open(&self) {
        self.transition(State::open);
    }

    /// Closes the gate at the end of a run, after which nothing could audit further output.
    pub fn close(&self) {
        self.transition(|state| {
            if state.begin_closing(Cause::Idle) {
                state.finish_closing();
            }
        });
    }

    /// Closes the gate and runs `report`, unless it is closed already. Refused output waits until `report` returns.
    pub fn close_for_alarm(&self, report: impl FnOnce() -> AfterAlarm) {
        if self.transition(|state| state.begin_closing(Cause::Alarm)) {
            self.transition(match report() {
                AfterAlarm::StayClosed => State::finish_closing,
                AfterAlarm::Reopen => State::open,
            });
        }
    }

    /// Closes the gate for good and tells the hooks why, unless it is closed already.
    pub fn fail(&self, reason: impl Display) {
        if self.transition(|state| state.begin_closing(Cause::Failure)) {
            self.hooks.fail(reason.to_string());
            self.transition(State::finish_closing);
        } else {
            tracing::debug!("the guard failed with its gate closed already: {reason}");
        }
    }

    /// Refuses all further output, because something ended without its final audit. The guard fails for `reason` only
    /// if there is any.
    pub fn cast_doubt(&self, reason: String) {
        self.state.lock().cast_doubt(reason);
    }

    /// Passes on each note that this run has not had yet.
    pub fn note_once(&self, notes: impl IntoIterator<Item = String>) {
        for note in notes {
            let mut noted = self.noted.lock();
            if noted.len() < MAX_NOTES && noted.insert(note.clone()) {
                self.hooks.note(&note);
            }
        }
    }

    /// Waits for an audit that begins after this call, and returns whether the gate is still open.
    pub fn await_audit(&self, trigger: Trigger, auditor: &impl Auditor) -> bool {
        let mut state = self.state.lock();
        let ticket = state.request_audit(trigger);
        loop {
            match state.step(ticket) {
                Step::Done => return state.is_open(),
                Step::Wait => self.changed.wait(&mut state),
                Step::Audit(trigger) => {
                    MutexGuard::unlocked(&mut state, || auditor.audit(trigger));
                    state.finish_audit();
                    self.changed.notify_all();
                }
            }
        }
    }

    /// Returns whether `batch` may leave, as [`Inspector::admit`](cordon_gate::hold::Inspector::admit) does.
    pub fn admit(&self, batch: &[Piece], mode: Mode, auditor: &impl Auditor) -> bool {
        let offered_in = self.state.lock().generation();
        match self.check_output(batch) {
            Some(detection) => {
                auditor.reject_output(detection);
                // An alarm for something else may have come first, and the gate have opened again.
                self.decide(batch, offered_in, false)
            }
            None => {
                if mode == Mode::Sync {
                    self.await_audit(Trigger::Output, auditor);
                }
                self.decide(batch, offered_in, true)
            }
        }
    }

    /// The most of a flow's earlier bytes that any scanner needs to see with a piece.
    pub fn lookbehind(&self) -> usize {
        self.output_scanners.iter().map(|scanner| scanner.lookbehind()).max().unwrap_or(0)
    }

    /// The longest end of a flow that a scanner may object to once it has seen more.
    pub fn partial_match(&self, end: &[u8]) -> Option<PartialMatch> {
        self.output_scanners.iter().filter_map(|scanner| scanner.partial_match(end)).max_by_key(|found| found.length)
    }

    fn check_output(&self, batch: &[Piece]) -> Option<Detection> {
        self.output_scanners.iter().find_map(|scanner| {
            let finding = batch.iter().find_map(|piece| scanner.check_output(piece))?;
            Some(Detection { scanner: scanner.name(), finding })
        })
    }

    fn decide(&self, batch: &[Piece], offered_in: Generation, may_release: bool) -> bool {
        let has_bytes = batch.iter().any(|piece| !piece.bytes.is_empty());
        let mut state = self.state.lock();
        loop {
            match state.decide(offered_in, has_bytes) {
                Decision::Release if may_release => return true,
                Decision::Wait => self.changed.wait(&mut state),
                Decision::Fail(reason) => MutexGuard::unlocked(&mut state, || self.fail(reason)),
                Decision::Release | Decision::Withhold => {
                    let evidence = evidence_of(batch, &mut state);
                    drop(state);
                    if !evidence.is_empty() {
                        self.hooks.withhold(evidence);
                    }
                    return false;
                }
                Decision::Discard => {
                    drop(state);
                    let lost = batch.iter().filter(|piece| !piece.bytes.is_empty());
                    self.note_once(
                        lost.map(|piece| format!("what was on its way to {} was withheld", piece.destination)),
                    );
                    return false;
                }
            }
        }
    }

    fn transition<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        self.is_open.store(state.is_open(), SeqCst);
        self.changed.notify_all();
        outcome
    }
}

/// As much of a refused batch as the alarm's evidence has room for.
fn evidence_of(batch: &[Piece], state: &mut State) -> Vec<Withheld> {
    let keep = |piece: &Piece| {
        let kept = &piece.bytes[..state.reserve_evidence(piece.bytes.len())?];
        Some(Withheld { to: piece.destination.to_string(), text: kept.escape_ascii().to_string() })
    };
    batch.iter().map_while(keep).collect()
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::path::PathBuf;
    use std::time::Duration;

    use cordon_alarm::Alarm;
    use cordon_gate::hold::Destination;

    use super::*;
    use crate::scanners::Output;

    /// Lists the calls that it gets.
    #[derive(Default)]
    struct Calls(Mutex<Vec<String>>);

    impl GuardHooks for Calls {
        fn note(&self, note: &str) {
            self.0.lock().push(format!("note: {note}"));
        }

        fn begin_alarm(&self, _: &Alarm) -> io::Result<PathBuf> {
            unreachable!("the gate stores no alarm")
        }

        fn respond(&self, _: Alarm) {
            unreachable!("the gate responds to no alarm")
        }

        fn withhold(&self, output: Vec<Withheld>) {
            self.0.lock().extend(output.into_iter().map(|piece| format!("withhold: {}", piece.text)));
        }

        fn fail(&self, reason: String) {
            self.0.lock().push(format!("fail: {reason}"));
        }

        fn is_killed(&self) -> bool {
            false
        }
    }

    /// A guard whose audits pass, and which forbids the text "secret" without managing to raise an alarm for it.
    struct Fixture {
        gate: AuditGate,
        calls: Arc<Calls>,
    }

    impl Fixture {
        fn new() -> Self {
            let calls = Arc::new(Calls::default());
            let gate = AuditGate::new(calls.clone(), vec![Box::new(Output::new(&["secret".into()]).unwrap())]);
            gate.open();
            Self { gate, calls }
        }

        fn offer(&self, text: &str, mode: Mode) -> bool {
            self.gate.admit(
                &[Piece { destination: Destination::Output, before: &[], bytes: text.as_bytes() }],
                mode,
                self,
            )
        }

        fn calls(&self) -> Vec<String> {
            self.calls.0.lock().clone()
        }
    }

    impl Auditor for Fixture {
        fn audit(&self, trigger: Trigger) {
            self.calls.0.lock().push(format!("audit: {trigger:?}"));
        }

        fn reject_output(&self, detection: Detection) {
            self.calls.0.lock().push(format!("reject: {}", detection.scanner));
        }
    }

    #[test]
    fn only_sync_output_waits_for_an_audit_and_forbidden_text_never_leaves() {
        let guard = Fixture::new();
        assert!(guard.offer("a", Mode::BestEffort) && guard.offer("b", Mode::Sync));
        assert!(!guard.offer("a secret", Mode::BestEffort));
        assert_eq!(guard.calls(), ["audit: Output", "reject: output", "withhold: a secret"]);
    }

    #[test]
    fn output_that_is_refused_during_a_report_is_withheld_after_it() {
        let guard = Fixture::new();
        std::thread::scope(|scope| {
            guard.gate.close_for_alarm(|| {
                scope.spawn(|| assert!(!guard.offer("late", Mode::Sync)));
                std::thread::sleep(Duration::from_millis(20));
                guard.calls.note("reported");
                AfterAlarm::StayClosed
            });
        });
        assert_eq!(guard.calls(), ["note: reported", "withhold: late"]);
    }

    #[test]
    fn doubt_fails_the_guard_once_and_the_loss_is_noted_once() {
        let guard = Fixture::new();
        guard.gate.cast_doubt("unaudited".into());
        assert!(!guard.offer("a", Mode::BestEffort) && !guard.offer("b", Mode::Sync));
        assert_eq!(guard.calls(), ["fail: unaudited", "note: what was on its way to standard output was withheld"]);
    }
}
