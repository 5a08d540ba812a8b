//! The kind of box that has an operating system of its own.

mod create;
mod guard;
mod host;

use std::ffi::OsString;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use cordon_base::{Context, Diagnostic, Result};
use cordon_machine::{
    Cache, Machine, MachineHooks, MachineWorkload, Network, Progress, Qemu, RecordPlan, Setup, State,
};
use cordon_store::{BoxName, BoxOptions, LockedBox, StoredBox};
use cordon_supervisor::{Booted, Driver, Notices};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

pub use self::create::create;
use self::guard::Guarded;
use self::host::memory_of;
pub use self::host::{collect_garbage, tools};
use crate::kind::{Kind, Start};
use crate::network::Connection;
use crate::spec::{Protection, Response};
use crate::{Ui, alarms, network, recording};

/// How long a recorded machine runs, by default, between two states that replay can start from.
const SEGMENT: Duration = Duration::from_secs(300);

pub(crate) struct MachineKind;

impl Kind for MachineKind {
    fn check_options(&self, options: &BoxOptions) -> Result<Option<String>> {
        memory_of(options).map(|_| None)
    }

    fn driver(&self, locked: &LockedBox, start: Start, ui: &dyn Ui) -> Result<Box<dyn Driver>> {
        let protection = start.protection;
        if protection.strict || protection.record.is_some_and(|spec| spec.cpu.is_some()) {
            let remedy = "a machine is always logged from outside, on an emulated processor";
            return Err(Diagnostic::new("--strict and --cpu do not apply to a machine", remedy));
        }
        if protection.lockstep.is_some() {
            return Err(Diagnostic::new("a machine has no variants", "run the program in a box"));
        }
        let memory = memory_of(locked.options())?;
        let (qemu, cache) = tools()?;
        let driver = MachineDriver {
            machine: Machine::of(locked.path()),
            qemu,
            cache,
            memory,
            argv: start.job.map(|job| job.command.argv.clone()).unwrap_or_default(),
            protection: protection.clone(),
            snapshot: start.snapshot.cloned(),
            disk: None,
            has_booted: false,
        };
        if start.snapshot.is_none() {
            // The first time, this boots a kernel. It is kept, so the supervisor finds it ready.
            driver.fresh_state(&ui.progress_bar())?;
            cordon_sys::process::wait_until_alone();
        }
        Ok(Box::new(driver))
    }

    fn earlier_work(&self, locked: &LockedBox) -> Result<Option<&'static str>> {
        Ok((!locked.layers()?.runs.is_empty()).then_some("what earlier runs wrote to its disk"))
    }

    fn clone_box(&self, locked: &LockedBox, name: &BoxName) -> Result<()> {
        let machine = Machine::of(locked.path());
        cordon_store::clone_box(locked, name, |directory| machine.clone_to(&Machine::of(directory))).map(drop)
    }

    /// The host's `$SHELL` means nothing in a guest.
    fn shell(&self) -> Vec<OsString> {
        ["/bin/sh", "-c", "[ -x /bin/bash ] && exec /bin/bash; exec /bin/sh"].map(Into::into).into()
    }

    fn check_reviewable(&self, stored: &StoredBox) -> Result<()> {
        let name = stored.name();
        Err(Diagnostic::new(
            format_args!("\"{name}\" is a machine, whose files are its own and cannot be compared with the host's"),
            "`cordon files` gives what a recorded run changed",
        ))
    }
}

struct MachineDriver {
    machine: Machine,
    qemu: Qemu,
    cache: Cache,
    memory: u64,
    /// The first command, for the header of a recording.
    argv: Vec<OsString>,
    protection: Protection,
    /// What the first boot resumes. A restart begins afresh.
    snapshot: Option<BoxName>,
    /// The disk as it was before the first boot, if the machine may restart.
    disk: Option<File>,
    has_booted: bool,
}

impl MachineDriver {
    /// The state of its kernel, freshly booted.
    fn fresh_state(&self, progress: Progress) -> Result<State> {
        self.machine.booted(&self.qemu, &self.cache, self.memory, self.protection.record.is_some(), progress)
    }
}

impl Driver for MachineDriver {
    fn may_restart(&self) -> bool {
        self.protection.response() == Response::Restart
    }

    fn boot(&mut self, locked: &LockedBox, notices: &Notices) -> Result<Booted> {
        if self.may_restart() && self.disk.is_none() {
            self.disk = Some(self.machine.copy_disk()?);
        }
        let is_restart = std::mem::replace(&mut self.has_booted, true);
        let (state, has_service) = match self.snapshot.take() {
            Some(tag) => self.machine.snapshot(&tag).map(|it| (it.state, it.service.is_some()))?,
            None => (self.fresh_state(&|_, _| ())?, false),
        };
        let mut setup = Setup::new(self.qemu.clone(), self.machine.clone(), state, locked.name().as_str());
        setup.has_service = has_service;

        let (on_flow, flows) = recording::flow_log(|_| ());
        setup.recording = self.protection.record.map(|spec| RecordPlan {
            catalog: recording::catalog(locked.home()),
            of_box: locked.name().to_string(),
            command: recording::words(&self.argv),
            max_log: spec.max_log,
            segment_length: spec.checkpoint_every.unwrap_or(SEGMENT),
            watch: recording::watch(&self.protection, is_restart),
            gate: flows,
        });
        let mut hooks: Option<Arc<dyn MachineHooks>> = None;
        if let Some(spec) = self.protection.guard {
            hooks = Some(Arc::new(Guarded::new(locked, spec, self.protection.response(), notices, &mut setup)?));
        }

        let sockets = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None);
        let (wire, card) = sockets.cannot("make a socket")?;
        let prepared = network::prepare(locked.options(), false)?.for_machine(card);
        let resolver = prepared.resolv_conf().unwrap_or_default();
        setup.network = (!prepared.is_closed()).then_some(Network { wire, has_ipv6: prepared.has_ipv6(), resolver });
        let connection = Connection { prepared, ssh_agent: None, hold: setup.hold.clone(), on_flow };
        MachineWorkload::boot(locked, setup, connection.attach(locked, notices), hooks)
    }

    fn keep_work(&mut self, locked: &LockedBox) -> Result<Option<BoxName>> {
        alarms::keep_box(locked, |name| MachineKind.clone_box(locked, name)).map(Some)
    }

    fn roll_back(&mut self, _: &LockedBox) -> Result<()> {
        self.machine.replace_disk(self.disk.as_ref().expect("a machine that may restart has a copy of its disk"))
    }

    fn count_changes(&self, _: &LockedBox) -> Result<Option<usize>> {
        Ok(None)
    }
}
