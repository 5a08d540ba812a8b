//! The kind of box that holds processes, on a copy-on-write view of the host.

mod monitor;
pub(crate) mod pins;
mod recorder;
mod traps;
mod witnesses;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use cordon_base::{Diagnostic, Result};
use cordon_confine::quota::explain_quotas;
use cordon_sandbox::{BootedSandbox, Config, HostRoot, Interpreter, Root};
use cordon_store::{Backup, BoxName, BoxOptions, LockedBox, Snapshots, StoredBox};
use cordon_supervisor::{Booted, Driver, Job, Notices, Removal};
use cordon_witness::Gate;

use self::monitor::Monitor;
use crate::kind::{Kind, Start};
use crate::network::Connection;
use crate::network::keys::{KeyService, Keys};
use crate::spec::{Protection, Response};
use crate::{Ui, alarms, changes, display, network, recording};

/// apt insists on becoming its own user to download, and a rootless box has only one user.
const APT_SETTINGS: (&str, &str) = ("/etc/apt/apt.conf.d/00cordon", "APT::Sandbox::User \"root\";\n");

pub struct ProcessKind;

impl Kind for ProcessKind {
    fn check_options(&self, options: &BoxOptions) -> Result<Option<String>> {
        explain_quotas(&options.quotas)
    }

    fn driver(&self, locked: &LockedBox, start: Start, ui: &dyn Ui) -> Result<Box<dyn Driver>> {
        if start.protection.response() == Response::Rollback {
            let remedy = "a box can be restarted; see --on-alarm restart";
            return Err(Diagnostic::new("only a machine can be rolled back", remedy));
        }
        let (keys, ssh_agent) = (Keys::of_caller(locked.options())?, network::ssh_agent(locked.options())?);
        if locked.options().nested && (start.protection.guard.is_some() || start.protection.lockstep.is_some()) {
            let remedy = "switch the program's own sandbox off, and run it in a box without --nested";
            return Err(Diagnostic::new(
                "a box with --nested can be recorded, but not guarded or run in variants",
                remedy,
            ));
        }
        pins::take(locked, start.job, ui)?;
        let protection = start.protection.clone();
        Ok(Box::new(ProcessDriver { job: start.job.cloned(), protection, keys, ssh_agent, backup: None, booted: None }))
    }

    fn earlier_work(&self, locked: &LockedBox) -> Result<Option<&'static str>> {
        let count = changes::count(locked)?;
        cordon_sys::process::wait_until_alone();
        let has_snapshots = !Snapshots::tags(locked)?.is_empty();
        Ok((count > 0).then_some("changes from earlier runs").or(has_snapshots.then_some("snapshots")))
    }

    fn clone_box(&self, locked: &LockedBox, name: &BoxName) -> Result<()> {
        cordon_store::clone_box(locked, name, |_| Ok(())).map(drop)
    }

    fn shell(&self) -> Vec<OsString> {
        vec![std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into())]
    }

    fn check_reviewable(&self, _: &StoredBox) -> Result<()> {
        Ok(())
    }
}

struct ProcessDriver {
    job: Option<Job>,
    protection: Protection,
    keys: Option<Arc<Keys>>,
    /// The socket of the caller's agent, if the box may use it.
    ssh_agent: Option<PathBuf>,
    /// The box's files as they were before the first boot, if it may restart.
    backup: Option<Backup>,
    /// When the latest boot began.
    booted: Option<SystemTime>,
}

impl ProcessDriver {
    /// The protection to run with, and the witnesses that a recording needs unless it is strict. It is made strict if
    /// it cannot have them.
    fn witnessed_protection(&self, options: &BoxOptions, notes: &mut Vec<String>) -> (Protection, Option<Arc<Gate>>) {
        let protection = self.protection.clone();
        if !protection.wants_witnesses() {
            return (protection, None);
        }
        if let Some(reason) = cordon_record::why_no_witnesses() {
            notes.push(format!("recording with --strict, which is slower, since {reason}"));
            return (Protection { strict: true, ..protection }, None);
        }
        let has_network = network::has_network(options);
        (protection, Some(witnesses::at_gate(has_network, options.host_port.clone())))
    }

    fn root(&self, locked: &LockedBox, resolver: Option<String>, keys: Option<&KeyService>) -> Result<Root> {
        let mut files = Vec::from_iter(resolver.map(|text| ("/etc/resolv.conf".into(), text.into())));
        files.extend(keys.into_iter().flat_map(KeyService::files));
        if locked.options().root && !locked.owner().privileged {
            files.push((APT_SETTINGS.0.into(), APT_SETTINGS.1.into()));
        }
        Ok(Root::Host(HostRoot {
            command: self.job.as_ref().map(|job| job.command.clone()),
            files,
            has_way_out: network::has_way_out(locked.options())?,
            is_nested: locked.options().nested,
            is_throwaway: self.job.as_ref().is_some_and(|job| job.removal == Removal::Always),
        }))
    }
}

impl Driver for ProcessDriver {
    fn may_restart(&self) -> bool {
        self.protection.response() == Response::Restart
    }

    fn boot(&mut self, locked: &LockedBox, notices: &Notices) -> Result<Booted> {
        if self.may_restart() && self.backup.is_none() {
            self.backup = Some(Backup::take(locked)?);
        }
        let is_restart = self.booted.replace(SystemTime::now()).is_some();
        let mut notes = Vec::new();
        let (protection, gate) = self.witnessed_protection(locked.options(), &mut notes);
        let shown = gate.clone();
        let (on_flow, flows) = recording::flow_log(move |crossing| {
            if let Some(gate) = &shown {
                witnesses::show_crossing(gate, crossing);
            }
        });
        let monitor = Monitor::new(locked, &protection, is_restart, notices, flows, gate)?;
        let hold = monitor.as_ref().and_then(Monitor::hold);
        let keys = self.keys.as_ref().map(KeyService::start).transpose()?;
        let mut prepared = network::prepare(locked.options(), keys.is_some())?;
        if let Some(keys) = &keys {
            prepared = keys.intercept(prepared);
        }

        let mut config = Config::new(self.root(locked, prepared.resolv_conf(), keys.as_ref())?);
        config.quotas = locked.options().quotas;
        config.tracer = monitor.map(|monitor| Box::new(monitor) as _);
        add_wine(&mut config);
        if locked.options().display {
            notes.extend(display::add(&mut config, locked, hold.clone())?);
        }
        let connection = Connection { prepared, ssh_agent: self.ssh_agent.clone(), hold, on_flow };
        config.attachments.push(connection.attach(locked, notices));
        config.attachments.extend(keys.map(|keys| keys.attach(notices)));

        let BootedSandbox { sandbox, notes: more, withheld } = cordon_sandbox::boot(locked, config)?;
        notes.extend(more);
        Ok(Booted { workload: Box::new(sandbox), notes, withheld })
    }

    fn keep_work(&mut self, locked: &LockedBox) -> Result<Option<BoxName>> {
        if self.booted.is_some_and(|since| !Backup::may_lose_work(locked, since)) {
            return Ok(None);
        }
        alarms::keep_box(locked, |name| ProcessKind.clone_box(locked, name)).map(Some)
    }

    fn roll_back(&mut self, locked: &LockedBox) -> Result<()> {
        self.backup.as_ref().expect("a box that may restart has a backup").restore(locked)
    }

    fn count_changes(&self, locked: &LockedBox) -> Result<Option<usize>> {
        changes::count(locked).map(Some)
    }
}

/// Lets a Windows program be the command.
fn add_wine(config: &mut Config) {
    config.interpreters.push(Interpreter {
        // Some Linux programs are called `.exe` too.
        extension: "exe".into(),
        magic: b"MZ".into(),
        program: "wine".into(),
        kind: "a Windows program".into(),
        remedy: "install Wine, on Debian with `sudo apt install wine`".into(),
    });
    // It writes its registry only as it ends.
    config.late_savers.push("wineserver");
}
