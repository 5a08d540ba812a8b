//! `run --guard`: attaching the guard to a box's supervisor, with the recorder as its tracer if there is one. Variants
//! raise their alarms the same way.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use anyhow::{Result, ensure};
use cordon_alarm::{Alarm, Withheld};
use cordon_base::{Diagnostic, OrLog};
use cordon_gate::hold::Hold;
use cordon_gate::stdio::HeldOutput;
use cordon_guard::{Guard, GuardHooks, Options};
use cordon_log::schema;
use cordon_sandbox::Test::{AnyBit, NoBit, OneOf};
use cordon_sandbox::{Action, Held, Killer, LockedBox, Outfit, Parting, Rule, Siren, Test, Tracing, Watcher};
use cordon_tracee::Tid;
use parking_lot::{Mutex, MutexGuard};

use super::dossier::{self, Dossier};
use super::{GuardFlags, Response, disagreement, rules, text};
use crate::recordings::Recorder;

const fn rule(number: i64, tests: &'static [Test], action: Action) -> Rule {
    Rule { number, tests, action }
}

const UNTRACED: &[Test] = &[AnyBit(0, libc::CLONE_UNTRACED)];
const KILLS: &[Test] = &[OneOf(1, &[libc::SIGKILL])];
const KILLS_THREAD: &[Test] = &[OneOf(2, &[libc::SIGKILL])];

/// What [`cordon_guard::trace`] must see, and what would get a process out of its sight.
const TRAPS: Tracing = Tracing::Only {
    native: &[
        rule(libc::SYS_execve, &[], Action::Trace),
        rule(libc::SYS_execveat, &[], Action::Trace),
        rule(libc::SYS_mprotect, &[OneOf(2, &[libc::PROT_READ])], Action::Trace),
        rule(libc::SYS_mmap, &[AnyBit(3, libc::MAP_DENYWRITE), NoBit(3, libc::MAP_FIXED)], Action::Trace),
        rule(libc::SYS_clone, UNTRACED, Action::Fail(libc::EINVAL)),
        rule(libc::SYS_prctl, &[OneOf(0, &[libc::PR_SET_DUMPABLE, libc::PR_GET_DUMPABLE])], Action::Trace),
        rule(libc::SYS_kill, KILLS, Action::Trace),
        rule(libc::SYS_tkill, KILLS, Action::Trace),
        rule(libc::SYS_rt_sigqueueinfo, KILLS, Action::Trace),
        rule(libc::SYS_pidfd_send_signal, KILLS, Action::Trace),
        rule(libc::SYS_tgkill, KILLS_THREAD, Action::Trace),
        rule(libc::SYS_rt_tgsigqueueinfo, KILLS_THREAD, Action::Trace),
    ],
    // execve, execveat, clone and prctl.
    i386: &[
        rule(11, &[], Action::Trace),
        rule(358, &[], Action::Trace),
        rule(120, UNTRACED, Action::Fail(libc::EINVAL)),
        rule(172, &[OneOf(0, &[libc::PR_SET_DUMPABLE]), OneOf(1, &[0])], Action::Fail(0)),
    ],
};

/// Gives the outfit its watcher, and returns what the network is to ask before it lets anything out.
pub fn fit(
    outfit: &mut Outfit,
    locked: &LockedBox,
    flags: &GuardFlags,
    mut recorder: Option<Recorder>,
) -> Result<Hold> {
    let leads = recorder.as_ref().is_some_and(Recorder::leads);
    if !flags.is_on() && !leads {
        outfit.watcher = recorder.map(|recorder| Box::new(recorder) as _);
        return Ok(None);
    }
    let remedy = "a box can be restarted; see --on-alarm restart";
    ensure!(flags.response() != Response::Rollback, Diagnostic::new("only a machine can be rolled back", remedy));
    let (to_log, alarms) = channel();
    let sentry = Arc::new(Sentry::new(locked, flags, recorder.as_ref().map(Recorder::name), to_log));
    let guard = flags.guard.map(|mode| {
        let scanners = rules::scanners(&locked.options().guard)?;
        anyhow::Ok(Guard::new(Options { mode: mode.into(), epoch: flags.epoch(), scanners }, sentry.clone()))
    });
    let guard = guard.transpose()?;
    if let Some(recorder) = &mut recorder {
        let sentry = sentry.clone();
        recorder.serve(guard.clone(), alarms, Box::new(move |found, at| disagreement::raise(found, at, &*sentry)));
    }
    let lock = guard.clone().map(|guard| HeldOutput::new(guard)).transpose()?;
    outfit.watcher = Some(Box::new(Guarded { guard: guard.clone(), sentry, lock, recorder, tracer: None }));
    Ok(guard.map(|guard| guard as _))
}

/// A run that can raise an alarm: by its guard, by its variants, or by both.
struct Guarded {
    guard: Option<Arc<Guard>>,
    sentry: Arc<Sentry>,
    lock: Option<HeldOutput>,
    recorder: Option<Recorder>,
    /// Without a recorder.
    tracer: Option<JoinHandle<()>>,
}

impl Watcher for Guarded {
    fn tracing(&self) -> Tracing {
        self.recorder.as_ref().map_or(TRAPS, Watcher::tracing)
    }

    fn doing(&self) -> &'static str {
        match self.recorder.as_ref().map(Recorder::leads) {
            Some(true) => "run in lockstep",
            Some(false) => "recorded and guarded",
            None => "guarded",
        }
    }

    fn may_restart(&self) -> bool {
        self.sentry.response == Response::Restart
    }

    fn holds_output(&self) -> bool {
        self.lock.is_some()
    }

    fn route(&mut self, streams: [OwnedFd; 2], terminal: Option<[OwnedFd; 2]>) -> io::Result<[OwnedFd; 2]> {
        let Some(lock) = &mut self.lock else { return Ok(streams) };
        terminal.map_or(Ok(()), |[master, screen]| lock.hold_terminal(master, screen))?;
        lock.hold_streams(streams)
    }

    fn watch(&mut self, mut held: Held) -> cordon_base::Result<()> {
        self.sentry.take_post();
        self.sentry.levers.get_or_init(|| (held.killer.clone(), held.siren.take()));
        if let Some(recorder) = &mut self.recorder {
            return recorder.watch(held);
        }
        held.terminal = None;
        let guard = self.guard.clone().expect("a run with no guard has no variants either");
        // If the process has gone, the tracer hears of it next.
        let work = move || cordon_guard::trace(&guard, Tid(held.pid.as_raw_pid()), || drop(held.release()));
        self.tracer = Some(std::thread::Builder::new().name("tracer".into()).spawn(work)?);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Parting {
        let _ = self.tracer.map(JoinHandle::join);
        self.lock.into_iter().for_each(HeldOutput::finish);
        let recorded = self.recorder.map(|recorder| Box::new(recorder).finish().notes);
        let mut parting = self.sentry.parting();
        parting.notes.extend(recorded.unwrap_or_default());
        parting
    }
}

/// Stores what the guard finds, and does with the box as `--on-alarm` says.
pub(super) struct Sentry {
    of_box: String,
    dossier: Dossier,
    response: Response,
    recording: Option<Arc<OnceLock<cordon_log::RecordingName>>>,
    to_log: Sender<schema::AlarmRecord>,
    levers: OnceLock<(Killer, Option<Siren>)>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    notes: Vec<String>,
    failures: Vec<String>,
    alarm: Option<Alarm>,
    folder: Option<PathBuf>,
}

impl Sentry {
    pub fn new(
        locked: &LockedBox,
        flags: &GuardFlags,
        recording: Option<Arc<OnceLock<cordon_log::RecordingName>>>,
        to_log: Sender<schema::AlarmRecord>,
    ) -> Self {
        let (of_box, dossier, response) = (locked.name().to_string(), Dossier::of(locked), flags.response());
        dossier.set_notes(&[]).or_log("clear the guard's notes");
        Self { of_box, dossier, response, recording, to_log, levers: OnceLock::new(), seen: Mutex::default() }
    }

    /// Notes that the run which has begun is watched. If that cannot be stored, reports only claim less for it.
    pub fn take_post(&self) {
        self.dossier.note_watch().or_log("note that the run is guarded");
    }

    pub fn announcement(&self, alarm: &Alarm) -> String {
        text::announcement(alarm, &self.of_box)
    }

    pub fn parting(&self) -> Parting {
        let is_alarmed = self.seen().alarm.is_some();
        Parting {
            notes: self.last_words(),
            is_alarmed,
            wants_restart: is_alarmed && self.response == Response::Restart,
        }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock()
    }

    fn store(&self, seen: &mut Seen) {
        let Seen { alarm: Some(alarm), folder: Some(folder), failures, .. } = seen else { return };
        alarm.recording = self.recording.as_ref().and_then(|name| name.get()).map(ToString::to_string);
        if let Err(error) = dossier::save(folder, alarm) {
            *failures = vec![format!("cannot store the alarm: {error}")];
        }
    }

    fn last_words(&self) -> Vec<Result<String, String>> {
        let seen = self.seen();
        let notes =
            seen.notes.iter().cloned().chain(seen.alarm.iter().map(|alarm| text::announcement(alarm, &self.of_box)));
        notes.map(Ok).chain(seen.failures.iter().cloned().map(Err)).collect()
    }

    fn kill(&self) {
        self.levers.get().inspect(|(killer, _)| killer.kill());
    }
}

impl GuardHooks for Sentry {
    fn note(&self, note: &str) {
        let mut seen = self.seen();
        seen.notes.push(note.into());
        // They are told at the end of the run too.
        self.dossier.set_notes(&seen.notes).or_log("store the guard's notes");
    }

    fn begin_alarm(&self, alarm: &Alarm) -> io::Result<PathBuf> {
        tracing::warn!(scanner = %alarm.scanner, pid = alarm.pid, "an alarm was raised");
        let (mut seen, folder) = (self.seen(), self.dossier.add());
        (seen.alarm, seen.folder) = (Some(alarm.clone()), folder.as_ref().ok().cloned());
        seen.failures.extend(folder.as_ref().err().map(|error| format!("cannot store the alarm: {error}")));
        self.store(&mut seen);
        let (scanner, summary, json) = (alarm.scanner.clone(), alarm.summary.clone(), serde_json::to_vec(alarm)?);
        // Nobody listens unless the run is recorded.
        let _ = self.to_log.send(schema::AlarmRecord { scanner, summary, pid: alarm.pid, json });
        folder
    }

    fn respond(&self, alarm: Alarm) {
        let mut seen = self.seen();
        seen.alarm = Some(alarm);
        self.store(&mut seen);
        drop(seen);
        match self.levers.get() {
            Some((_, Some(siren))) if self.response == Response::Freeze => {
                siren.sound(self.last_words().into_iter().map(|(Ok(note) | Err(note))| note).collect());
            }
            _ => self.kill(),
        }
    }

    fn withhold(&self, output: Vec<Withheld>) {
        let mut seen = self.seen();
        seen.alarm.iter_mut().for_each(|alarm| alarm.withheld.extend_from_slice(&output));
        self.store(&mut seen);
    }

    fn fail(&self, reason: String) {
        let mut failure = format!("the guard failed, so the run was stopped and its output withheld: {reason}");
        if !reason.contains('\n') {
            failure.push_str("\ncheck that you may read each program that it runs, and see `cordon doctor`");
        }
        self.seen().failures.push(failure);
        self.kill();
    }

    fn is_killed(&self) -> bool {
        self.levers.get().is_some_and(|(killer, _)| killer.is_killed())
    }
}
