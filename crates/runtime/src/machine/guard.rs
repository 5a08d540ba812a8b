//! Guarding a machine.

use std::sync::Arc;

use cordon_base::{Diagnostic, Result};
use cordon_guard::scanners::Forbidden;
use cordon_guest_guard::{MachineGuard, Options, Rules};
use cordon_log::schema::Fact;
use cordon_machine::{Controls, MachineHooks, Setup};
use cordon_store::{BoxName, StoredBox};
use cordon_supervisor::{Notices, Outcome};
use cordon_sys::command::CommandSpec;

use crate::alarms::{AlarmHandler, RecordingSink, ServiceLogSink, Target};
use crate::scanners;
use crate::spec::{GuardMode, GuardSpec, Response};

const NEEDS: &str = "it needs Linux 6.1 or later, built with KALLSYMS_ALL, DEBUG_INFO_BTF and kexec's VMCOREINFO";

pub struct Guarded {
    guard: Arc<MachineGuard>,
    alarms: Arc<AlarmHandler>,
    notices: Notices,
    of_box: BoxName,
    rolls_back: bool,
}

impl Guarded {
    /// Makes the guard, and has the output in `setup` wait for it.
    pub fn new(
        stored: &StoredBox,
        spec: GuardSpec,
        response: Response,
        notices: &Notices,
        setup: &mut Setup,
    ) -> Result<Self> {
        let rules = &stored.options().guard;
        let forbidden = scanners::forbidden(rules)?;
        let rolls_back = response == Response::Rollback;
        if rolls_back && setup.recording.is_none() {
            return Err(Diagnostic::new("a machine is rolled back by replaying it", "add --record"));
        }
        if forbidden.iter().any(Forbidden::is_hash) {
            let remedy = "give a name or a path in forbid_programs";
            return Err(Diagnostic::new("a machine's programs cannot be forbidden by hash", remedy));
        }
        if !rules.yara.is_empty() {
            return Err(Diagnostic::new("YARA rules do not apply to a machine", "take `yara` out of the policy"));
        }

        let alarms = AlarmHandler::new(stored, response, notices);
        let options = Options {
            mode: spec.mode.into(),
            epoch: spec.epoch,
            rules: Rules { forbidden, allowed_modules: rules.allow_modules.clone() },
            output: scanners::output(rules)?,
            rolls_back,
        };
        let guard = MachineGuard::new(options, alarms.clone());
        setup.hold = Some(guard.clone());
        setup.holds_frames = rolls_back && spec.mode == GuardMode::Sync;
        Ok(Self { guard, alarms, notices: notices.clone(), of_box: stored.name().clone(), rolls_back })
    }
}

impl MachineHooks for Guarded {
    fn begin(&self, machine: Controls, command: &mut CommandSpec) -> Result<()> {
        let recorded = machine.clone();
        let to_recording = RecordingSink::new(move |record| recorded.note(Fact::Alarm(record)));
        let to_service_log = ServiceLogSink {
            notices: self.notices.clone(),
            of_box: self.of_box.clone(),
            survives_alarms: self.rolls_back,
        };
        let recording = machine.recording().map(|(name, _)| name.clone());
        self.alarms.begin(
            Target::machine(machine.clone()),
            recording,
            vec![Box::new(to_recording), Box::new(to_service_log)],
        );
        let begun = self.guard.begin(machine);
        let variable =
            begun.map_err(|error| Diagnostic::new(format_args!("cannot guard the machine: {error}"), NEEDS))?;
        command.env.push(variable.into());
        Ok(())
    }

    fn finish(&self) -> Outcome {
        self.guard.end();
        self.alarms.finish()
    }
}
