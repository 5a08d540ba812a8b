//! A machine as its supervisor holds it. An empty sandbox lends it a network namespace and terminals.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cordon_base::{Context, Diagnostic, ErrorKind, OrLog, Result};
use cordon_sandbox::{Attach, BootedSandbox, Config, Root, Sandbox};
use cordon_store::LockedBox;
use cordon_supervisor::command::{CommandChannel, CommandReporter, KILLED, Report, SendSignal};
use cordon_supervisor::{Booted, OpenedTerminal, Outcome, Removal, Stdio, Stopped, Workload};
use cordon_sys::command::CommandSpec;

use super::command::{self, Exit};
use super::controls::{Controls, Paused};
use super::running::Running;
use super::setup::Setup;
use super::threads::spawn;
use crate::Parcel;
use crate::protocol::{MAIN_COMMAND, Order};

/// How long a guest has, once its processes have ended, to write what it has cached to its disk.
const DISK_GRACE: Duration = Duration::from_secs(30);

/// Watches a guest from beneath, as the guard does. With hooks, the machine runs a single command.
pub trait MachineHooks: Send + Sync {
    /// Is called once, on the command's thread, when the guest is awake and the command is about to be sent. An error
    /// fails the run.
    fn begin(&self, controls: Controls, command: &mut CommandSpec) -> Result<()>;

    /// Is called on the supervisor's thread, when QEMU has gone and the network is closed, even if no command was started.
    /// RAM is as the guest left it, and the recording is yet to be sealed.
    fn finish(&self) -> Outcome;
}

pub struct MachineWorkload {
    sandbox: Sandbox,
    running: Arc<Running>,
    hooks: Option<Arc<dyn MachineHooks>>,
    suspension: Option<Paused>,
}

impl MachineWorkload {
    /// Returns when the guest is awake. `network` connects the gate. This process must have one thread, or a fork server.
    pub fn boot(
        locked: &LockedBox,
        setup: Setup,
        network: Attach,
        hooks: Option<Arc<dyn MachineHooks>>,
    ) -> Result<Booted> {
        let config = Config { attachments: vec![network], ..Config::new(Root::Empty) };
        let BootedSandbox { sandbox, notes, withheld } = cordon_sandbox::boot(locked, config)?;
        match Running::start(setup, Some(sandbox.kill_switch().clone())) {
            Ok(running) => {
                Ok(Booted { workload: Box::new(Self { sandbox, running, hooks, suspension: None }), notes, withheld })
            }
            Err(error) => {
                sandbox.take_down(locked, Removal::Never, Outcome::default);
                Err(error)
            }
        }
    }
}

/// Runs a machine, with no supervisor, just long enough to put files in it.
pub fn deliver(setup: Setup, parcel: Parcel) -> Result<()> {
    let running = Running::start(setup, None)?;
    let delivered = Controls(running.clone()).put(parcel).and_then(|()| running.halt(Duration::ZERO));
    running.kill();
    delivered
}

impl Workload for MachineWorkload {
    fn spawn(&mut self, command: CommandSpec, stdio: Stdio, is_service: bool) -> Result<CommandChannel> {
        if let Some(pipe) = stdio.passed.first() {
            let cause = format_args!("a command in a machine cannot be given /dev/fd/{}", pipe.number);
            return Err(Diagnostic::new(cause, "use its standard input or output instead"));
        }
        let (channel, far) = CommandChannel::pair().cannot("make a socket")?;
        let id =
            if is_service || self.monitoring().is_some() { MAIN_COMMAND } else { self.running.shared.link.fresh_id() };
        let (running, hooks) = (self.running.clone(), self.hooks.clone());
        spawn("command", move || {
            let reporter = Arc::new(CommandReporter::new(far));
            let status = run(&running, hooks.as_deref(), id, command::as_in_guest(command), stdio, &reporter);
            reporter.send(&status.map_or_else(Report::Failed, Report::Ended)).or_log("report a command's end");
            // This ends the thread that waits for signals.
            rustix::net::shutdown(reporter.as_fd(), rustix::net::Shutdown::Read).or_log("close a command's channel");
        })?;
        Ok(channel)
    }

    fn open_terminal(&mut self) -> Result<OpenedTerminal> {
        self.sandbox.open_terminal()
    }

    fn open_file(&self, _path: &Path) -> Result<File> {
        Err(Diagnostic::new("a machine's files cannot be opened from outside", "run a command in it that prints them"))
    }

    fn monitoring(&self) -> Option<&'static str> {
        match (self.running.shared.recorder.is_some(), self.hooks.is_some()) {
            (true, true) => Some("recorded and guarded"),
            (true, false) => Some("recorded"),
            (false, true) => Some("guarded"),
            (false, false) => None,
        }
    }

    fn suspend(&mut self, _: &LockedBox) -> Result<String> {
        self.suspension = Some(Controls(self.running.clone()).pause());
        Ok("suspended with SIGSTOP; its memory is left in place".into())
    }

    fn resume(&mut self) -> Result<()> {
        self.suspension = None;
        Ok(())
    }

    fn snapshot(&mut self, tag: &str, service: Option<&serde_json::Value>) -> Result<()> {
        self.running.snapshot(tag, service)
    }

    fn allow(&mut self, hosts: &[String]) -> Result<()> {
        self.sandbox.allow(hosts)
    }

    fn terminate(&mut self, grace: Duration) {
        let running = self.running.clone();
        // The supervisor kills a guest that does not halt.
        let halt = move || _ = running.halt(grace).or_log("halt the guest");
        spawn("halt", halt).or_log("halt the guest");
    }

    fn shutdown_time(&self) -> Duration {
        DISK_GRACE
    }

    fn abandon(&mut self) {
        self.sandbox.abandon();
    }

    fn kill(&mut self) {
        self.sandbox.kill();
        self.running.kill();
    }

    /// A machine that ends kills its sandbox.
    fn exit_event(&self) -> BorrowedFd<'_> {
        self.sandbox.exit_event()
    }

    fn finish(mut self: Box<Self>, locked: &LockedBox, removal: Removal) -> Stopped {
        self.kill();
        let Self { sandbox, running, hooks, .. } = *self;
        sandbox.take_down(locked, removal, || {
            let mut outcome = hooks.map(|hooks| hooks.finish()).unwrap_or_default();
            outcome.notes.extend(running.conclude(outcome.is_alarmed));
            outcome
        })
    }
}

/// Sees one command through, and returns its exit status.
fn run(
    running: &Arc<Running>,
    hooks: Option<&dyn MachineHooks>,
    id: u32,
    mut command: CommandSpec,
    stdio: Stdio,
    reporter: &Arc<CommandReporter>,
) -> Result<u8> {
    if let Some(hooks) = hooks {
        hooks.begin(Controls(running.clone()), &mut command)?;
    }
    let started = |wants_keyboard| {
        reporter.send(&Report::Started).cannot("reach the supervisor")?;
        if wants_keyboard {
            reporter.send(&Report::TookTerminal).cannot("reach the supervisor")?;
        }
        let (running, reporter) = (running.clone(), reporter.clone());
        spawn("signals", move || {
            while let Some(SendSignal { number, to_group }) = reporter.receive() {
                running.shared.link.send(&Order::signal(id, number, to_group));
            }
        })
    };
    match command::run(&running.shared, id, &command, stdio, &running.shared.hold, started)? {
        Exit::Status(status) => Ok(status),
        Exit::Lost => Ok(KILLED),
        Exit::NotStarted(errno) => Err(explain(&command, errno)),
    }
}

fn explain(command: &CommandSpec, errno: i32) -> Diagnostic {
    let (kind, remedy) = match errno {
        libc::ENOENT => (
            ErrorKind::CommandNotFound,
            "check its name; a machine has its own files, and `create --copy` adds to them",
        ),
        libc::EAGAIN | libc::ENOMEM | libc::E2BIG => (ErrorKind::Other, "the machine is out of room for it"),
        _ => (ErrorKind::CommandNotExecutable, "it must be a file that the guest can execute"),
    };
    let cause = format!("cannot run {:?}: {}", command.program(), io::Error::from_raw_os_error(errno));
    Diagnostic::new(cause, remedy).of_kind(kind)
}
