//! `run --guard` in a machine.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use cordon_alarm::{Alarm, Withheld};
use cordon_base::Diagnostic;
use cordon_guard::GuardHooks;
use cordon_guard::scanners::Forbidden;
use cordon_guest_guard::{MachineGuard, Options, Rules};
use cordon_log::RecordingName;
use cordon_log::schema::{self, Fact};
use cordon_machine::{Controls, Setup, Warden};
use cordon_sandbox::{Launch, LockedBox, Parting};
use parking_lot::Mutex;

use super::watch::Sentry;
use super::{GuardFlags, Mode, Response, rules};

const NEEDS: &str = "it needs Linux 6.1 or later, built with KALLSYMS_ALL, DEBUG_INFO_BTF and kexec's VMCOREINFO";

/// Gives the machine its warden, and what its output is to wait for.
pub fn fit(setup: &mut Setup, locked: &LockedBox, flags: &GuardFlags) -> Result<()> {
    let Some(mode) = flags.guard else { return Ok(()) };
    let (rules, response) = (&locked.options().guard, flags.response());
    let (forbidden, rolls_back) = (rules::forbidden(rules)?, response == Response::Rollback);
    ensure!(
        !rolls_back || setup.recording.is_some(),
        Diagnostic::new("a machine is rolled back by replaying it", "add --record")
    );
    ensure!(
        !forbidden.iter().any(Forbidden::is_hash),
        Diagnostic::new("a machine's programs cannot be forbidden by hash", "give a name or a path in forbid_programs")
    );
    ensure!(
        rules.yara.is_empty(),
        Diagnostic::new("YARA rules do not apply to a machine", "take `yara` out of the policy")
    );

    let ((to_log, alarms), recording) = (channel(), Arc::<OnceLock<_>>::default());
    let sentry = Sentry::new(locked, flags, Some(recording.clone()), to_log);
    let post = Arc::new(Post { sentry, response, recording, alarms: alarms.into(), machine: Mutex::default() });
    let output = rules::output(rules)?;
    let rules = Rules { forbidden, allowed_modules: rules.allow_modules.clone() };
    let options = Options { mode: mode.into(), epoch: flags.epoch(), rules, output, rolls_back };
    let guard = MachineGuard::new(options, post.clone());
    setup.hold = Some(guard.clone());
    setup.holds_frames = rolls_back && mode == Mode::Sync;
    setup.warden = Some(Arc::new(Guarded { guard, post }));
    Ok(())
}

struct Guarded {
    guard: Arc<MachineGuard>,
    post: Arc<Post>,
}

impl Warden for Guarded {
    fn begin(self: Arc<Self>, machine: Controls, launch: &mut Launch) -> cordon_base::Result<()> {
        self.post.sentry.take_post();
        machine.recording().inspect(|(name, _)| _ = self.post.recording.set((*name).clone()));
        *self.post.machine.lock() = Some(machine.clone());
        let begun = self
            .guard
            .begin(machine)
            .map_err(|error| Diagnostic::new(format!("cannot guard the machine: {error}"), NEEDS));
        launch.env.push(begun?.into());
        Ok(())
    }

    fn may_restart(&self) -> bool {
        self.post.response == Response::Restart
    }

    fn finish(&self) -> Parting {
        self.guard.end();
        // The machine and its guard refer to each other.
        self.post.machine.lock().take();
        self.post.sentry.parting()
    }
}

/// A sentry that has a machine's levers to pull.
struct Post {
    sentry: Sentry,
    response: Response,
    recording: Arc<OnceLock<RecordingName>>,
    alarms: Mutex<Receiver<schema::AlarmRecord>>,
    machine: Mutex<Option<Controls>>,
}

impl Post {
    fn machine(&self) -> Option<Controls> {
        self.machine.lock().clone()
    }
}

impl GuardHooks for Post {
    fn note(&self, note: &str) {
        self.sentry.note(note);
        self.machine().inspect(|machine| machine.tell(note));
    }

    fn begin_alarm(&self, alarm: &Alarm) -> io::Result<PathBuf> {
        let folder = self.sentry.begin_alarm(alarm);
        if let Some(machine) = self.machine() {
            self.alarms.lock().try_iter().for_each(|alarm| machine.note(Fact::Alarm(alarm)));
        }
        folder
    }

    fn respond(&self, alarm: Alarm) {
        let announcement = self.sentry.announcement(&alarm);
        self.sentry.respond(alarm);
        let Some(machine) = self.machine() else { return };
        match self.response {
            Response::Stop | Response::Restart => machine.kill(),
            Response::Freeze => {
                machine.sound_siren(self.sentry.parting().notes.into_iter().map(|(Ok(it) | Err(it))| it).collect());
            }
            Response::Rollback => machine.tell(&announcement),
        }
    }

    fn withhold(&self, output: Vec<Withheld>) {
        self.sentry.withhold(output);
    }

    fn fail(&self, reason: String) {
        self.sentry.fail(reason);
        self.machine().inspect(|machine| machine.kill());
    }

    fn is_killed(&self) -> bool {
        self.machine().is_none_or(|machine| machine.has_ended())
    }
}
