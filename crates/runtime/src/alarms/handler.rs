//! The hooks that the guards and lockstep raise their alarms through, for processes and machines alike.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use cordon_alarm::{Alarm, Withheld};
use cordon_base::{Note, OrLog};
use cordon_guard::GuardHooks;
use cordon_log::RecordingName;
use cordon_machine::Controls;
use cordon_sandbox::KillSwitch;
use cordon_store::{BoxName, StoredBox};
use cordon_supervisor::{Notices, Outcome};
use parking_lot::Mutex;

use super::sink::{AlarmSink, announcement};
use super::store::{self, AlarmStore};
use crate::spec::Response;

/// The workload, as far as a response needs it. Any thread may call either function.
pub struct Target {
    kill: Box<dyn Fn() + Send + Sync>,
    is_killed: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Target {
    pub fn processes(switch: KillSwitch) -> Self {
        let asked = switch.clone();
        Self { kill: Box::new(move || switch.kill()), is_killed: Box::new(move || asked.is_killed()) }
    }

    pub fn machine(controls: Controls) -> Self {
        let asked = controls.clone();
        Self { kill: Box::new(move || controls.kill()), is_killed: Box::new(move || asked.has_ended()) }
    }
}

/// Serves one boot of a box.
pub struct AlarmHandler {
    of_box: BoxName,
    store: AlarmStore,
    response: Response,
    notices: Notices,
    /// Is there from the command's start to the end of the run. It is never used with this lock held.
    run: Mutex<Option<Arc<Run>>>,
    found: Mutex<Found>,
}

struct Run {
    target: Target,
    recording: Option<RecordingName>,
    sinks: Vec<Box<dyn AlarmSink>>,
}

#[derive(Default)]
struct Found {
    notes: Vec<String>,
    /// Why the guard could not go on.
    failures: Vec<String>,
    /// The latest alarm, where it is stored, and why it is not.
    alarm: Option<Alarm>,
    directory: Option<PathBuf>,
    store_failure: Option<String>,
}

impl Found {
    fn save(&mut self) {
        if let Some((alarm, directory)) = self.alarm.as_ref().zip(self.directory.as_ref())
            && let Err(error) = store::save(directory, alarm)
        {
            self.store_failure = Some(format!("cannot store the alarm: {error}"));
        }
    }
}

impl AlarmHandler {
    pub fn new(stored: &StoredBox, response: Response, notices: &Notices) -> Arc<Self> {
        let store = AlarmStore::of(stored);
        store.set_notes(&[]).or_log("clear the guard's notes");
        Arc::new(Self {
            of_box: stored.name().clone(),
            store,
            response,
            notices: notices.clone(),
            run: Mutex::default(),
            found: Mutex::default(),
        })
    }

    /// Must be called before the command's first instruction.
    pub fn begin(&self, target: Target, recording: Option<RecordingName>, sinks: Vec<Box<dyn AlarmSink>>) {
        // If this cannot be stored, reports only claim less for the run.
        self.store.note_guarded_run().or_log("note that the run is guarded");
        *self.run.lock() = Some(Arc::new(Run { target, recording, sinks }));
    }

    /// Lets go of the workload, which may refer back to this, and says how the run went.
    pub fn finish(&self) -> Outcome {
        self.run.lock().take();
        let is_alarmed = self.found.lock().alarm.is_some();
        Outcome { notes: self.notes(), is_alarmed, wants_restart: is_alarmed && self.response == Response::Restart }
    }

    fn run(&self) -> Option<Arc<Run>> {
        self.run.lock().clone()
    }

    fn tell_sinks(&self, tell: impl Fn(&dyn AlarmSink)) {
        for sink in self.run().iter().flat_map(|run| &run.sinks) {
            tell(&**sink);
        }
    }

    fn kill(&self) {
        if let Some(run) = self.run() {
            (run.target.kill)();
        }
    }

    /// Returns `alarm` with the name of the recording that holds it.
    fn with_recording(&self, alarm: Alarm) -> Alarm {
        Alarm { recording: self.run().and_then(|run| run.recording.as_ref().map(ToString::to_string)), ..alarm }
    }

    fn notes(&self) -> Vec<Note> {
        let found = self.found.lock();
        let announced = found.alarm.as_ref().map(|alarm| announcement(alarm, &self.of_box));
        let failures = found.store_failure.iter().chain(&found.failures).map(Note::failure);
        found.notes.iter().chain(&announced).map(Note::info).chain(failures).collect()
    }
}

impl GuardHooks for AlarmHandler {
    fn note(&self, note: &str) {
        let mut found = self.found.lock();
        found.notes.push(note.into());
        // They are told at the end of the run too.
        self.store.set_notes(&found.notes).or_log("store the guard's notes");
        drop(found);
        self.tell_sinks(|sink| sink.note(note));
    }

    fn begin_alarm(&self, alarm: &Alarm) -> io::Result<PathBuf> {
        tracing::warn!(scanner = %alarm.scanner, pid = alarm.pid, "an alarm was raised");
        let stored = self.with_recording(alarm.clone());
        let mut found = self.found.lock();
        let directory = self.store.add();
        found.alarm = Some(stored);
        found.directory = directory.as_ref().ok().cloned();
        if let Err(error) = &directory {
            found.store_failure = Some(format!("cannot store the alarm: {error}"));
        }
        found.save();
        drop(found);
        self.tell_sinks(|sink| sink.raised(alarm));
        directory
    }

    fn respond(&self, alarm: Alarm) {
        let alarm = self.with_recording(alarm);
        let mut found = self.found.lock();
        found.alarm = Some(alarm.clone());
        found.save();
        drop(found);
        self.tell_sinks(|sink| sink.completed(&alarm));
        match self.response {
            Response::Stop | Response::Restart => self.kill(),
            Response::Freeze => self.notices.frozen(Note::texts(&self.notes())),
            // The guard of a machine does that itself.
            Response::Rollback => {}
        }
    }

    fn withhold(&self, output: Vec<Withheld>) {
        let mut found = self.found.lock();
        if let Some(alarm) = &mut found.alarm {
            alarm.withheld.extend(output);
        }
        found.save();
    }

    fn fail(&self, reason: String) {
        let mut failure = format!("the guard failed, so the run was stopped and its output withheld: {reason}");
        if !reason.contains('\n') {
            failure.push_str("\ncheck that you may read each program that it runs, and see `cordon doctor`");
        }
        self.found.lock().failures.push(failure);
        self.kill();
    }

    fn is_killed(&self) -> bool {
        self.run().is_some_and(|run| (run.target.is_killed)())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use cordon_store::{BoxOptions, Home, LockedBox};

    use super::*;
    use crate::alarms::RecordingSink;

    /// Raises one alarm in a new box, after `prepare`. Returns the outcome, whether it killed, and what a sink was sent.
    fn raise(response: Response, prepare: impl FnOnce(&LockedBox, &AlarmHandler)) -> (Outcome, bool, Vec<String>) {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::open(Some(scratch.path())).unwrap();
        let locked = LockedBox::create(&home, &"b".parse().unwrap(), BoxOptions::default()).unwrap();
        let handler = AlarmHandler::new(&locked, response, &Notices::new().unwrap());
        let (killed, sent) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
        let (switch, log) = (killed.clone(), sent.clone());
        let target = Target { kill: Box::new(move || switch.store(true, SeqCst)), is_killed: Box::new(|| false) };
        handler.begin(target, None, vec![Box::new(RecordingSink::new(move |it| log.lock().push(it.summary)))]);
        prepare(&locked, &handler);

        let alarm = Alarm::now("heap", "overflow");
        let directory = handler.begin_alarm(&alarm);
        handler.respond(alarm);
        if let Ok(directory) = directory {
            assert_eq!(store::load(&directory).unwrap().summary, "overflow");
        }
        (handler.finish(), killed.load(SeqCst), sent.lock().clone())
    }

    #[test]
    fn each_response_stores_and_sends_the_alarm_and_only_some_kill_or_restart() {
        use Response::*;
        for (response, kills, restarts) in [(Stop, true, false), (Restart, true, true), (Freeze, false, false)] {
            let (outcome, killed, sent) = raise(response, |_, _| ());
            assert_eq!((outcome.is_alarmed, killed, outcome.wants_restart), (true, kills, restarts), "{response:?}");
            assert!(sent == ["overflow"] && !outcome.notes.iter().any(Note::is_failure));
        }
    }

    #[test]
    fn an_alarm_that_cannot_be_stored_is_still_answered_and_hides_no_other_failure() {
        let (outcome, killed, sent) = raise(Response::Stop, |locked, handler| {
            std::fs::write(locked.path().join("alarms"), "in the way").unwrap();
            handler.fail("out of memory".into());
        });
        assert!(outcome.is_alarmed && killed && sent == ["overflow"]);
        assert_eq!(outcome.notes.iter().filter(|note| note.is_failure()).count(), 2, "{outcome:?}");
    }
}
