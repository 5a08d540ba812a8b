//! A running machine, as the guest of a box's supervisor.

mod command;
mod controls;
mod core;
mod ending;
mod generation;
mod handover;
mod input;
mod keeper;
mod link;
mod rollback;
mod wire;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use cordon_base::status::OWN_ERROR;
use cordon_base::{Context, Diagnostic, Result};
use cordon_gate::hold::Hold;
use cordon_sandbox::{Guest, GuestCommand, Job, Killer, Launch, Parting, Siren, Stdio};

use self::command::Outcome;
pub use self::controls::{Controls, Paused};
use self::core::Running;
use self::ending::End;
use crate::protocol::{MAIN_COMMAND, Order};
use crate::{Machine, Parcel, Qemu, RecordPlan, State};

const KILLED: u8 = 128 + 9;

/// What a run is made of.
pub struct Setup {
    pub qemu: Qemu,
    pub machine: Machine,
    pub state: State,
    pub host_name: String,
    /// The state has a service running, which the first command takes up again.
    pub has_service: bool,
    pub network: Option<Network>,
    pub recording: Option<RecordPlan>,
    /// What the commands' output waits for.
    pub hold: Hold,
    /// Frames wait for that too, before they reach the gate, where a rollback could not take them back.
    pub holds_frames: bool,
    pub warden: Option<Arc<dyn Warden>>,
}

impl Setup {
    /// With no network, and nothing watching.
    pub fn new(qemu: Qemu, machine: Machine, state: State, host_name: &str) -> Self {
        let host_name = host_name.into();
        Self {
            qemu,
            machine,
            state,
            host_name,
            has_service: false,
            network: None,
            recording: None,
            hold: None,
            holds_frames: false,
            warden: None,
        }
    }
}

pub struct Network {
    /// To the gate. Each message is a frame.
    pub wire: OwnedFd,
    pub has_ipv6: bool,
    /// The guest's `/etc/resolv.conf`, or empty to leave that alone.
    pub resolver: String,
}

/// Something that watches a guest from beneath, such as a guard. With one, the machine runs a single command.
pub trait Warden: Send + Sync {
    /// The guest is awake, and the command is about to be sent. An error fails the run.
    fn begin(self: Arc<Self>, controls: Controls, launch: &mut Launch) -> Result<()>;

    /// Whether its [`Parting`] may ask for a restart.
    fn may_restart(&self) -> bool;

    /// QEMU has gone and the network is closed. RAM is as the guest left it, and the recording is yet to be sealed.
    fn finish(&self) -> Parting;
}

pub struct Live {
    setup: Option<Setup>,
    running: Option<Arc<Running>>,
    warden: Option<Arc<dyn Warden>>,
    is_recorded: bool,
    suspension: Option<Paused>,
}

impl Live {
    /// It starts no thread and no process yet.
    pub fn new(mut setup: Setup) -> Self {
        let (warden, is_recorded) = (setup.warden.take(), setup.recording.is_some());
        Self { setup: Some(setup), running: None, warden, is_recorded, suspension: None }
    }

    /// Runs a machine, with no supervisor, just long enough to put files in it.
    pub fn deliver(setup: Setup, parcel: Parcel) -> Result<()> {
        let running = Running::start(setup, None)?;
        let delivered = Controls(running.clone()).put(parcel).and_then(|()| running.halt(Duration::ZERO));
        running.end(End::Stopped);
        delivered
    }

    fn running(&self) -> Result<&Arc<Running>> {
        self.running.as_ref().ok_or(io::ErrorKind::NotConnected).cannot("reach the machine")
    }
}

impl Guest for Live {
    fn start(&mut self, killer: Killer, siren: Siren) -> Result<()> {
        self.running = self.setup.take().map(|setup| Running::start(setup, Some((killer, siren)))).transpose()?;
        Ok(())
    }

    fn watched(&self) -> Option<&'static str> {
        match (self.is_recorded, self.warden.is_some()) {
            (true, true) => Some("recorded and guarded"),
            (true, false) => Some("recorded"),
            (false, true) => Some("guarded"),
            (false, false) => None,
        }
    }

    fn may_restart(&self) -> bool {
        self.warden.as_ref().is_some_and(|warden| warden.may_restart())
    }

    fn launch(&mut self, launch: Launch, stdio: Stdio, is_service: bool, command: GuestCommand) -> Result<()> {
        let (running, warden, command) = (self.running()?.clone(), self.warden.clone(), Arc::new(command));
        let id = if is_service || self.watched().is_some() { MAIN_COMMAND } else { running.link.fresh_id() };
        spawn("command", move || lead(&running, warden, id, command::as_in_guest(launch), stdio, &command))
    }

    fn set_suspended(&mut self, is_suspended: bool) {
        self.suspension = self.running.clone().filter(|_| is_suspended).map(|running| Controls(running).pause());
    }

    fn snapshot(&mut self, tag: &str, service: Option<&Job>) -> Result<()> {
        self.running()?.snapshot(tag, service)
    }

    fn terminate(&mut self, grace: Duration) {
        let Some(running) = self.running.clone() else { return };
        // The supervisor kills a guest that does not halt.
        let _ = spawn("halt", move || drop(running.halt(grace)));
    }

    fn kill(&mut self) {
        self.running.iter().for_each(|running| running.end(End::Stopped));
    }

    fn finish(mut self: Box<Self>) -> Parting {
        self.kill();
        let Some(running) = self.running else { return Parting::default() };
        let mut parting = self.warden.map(|warden| warden.finish()).unwrap_or_default();
        parting.notes.extend(running.last_words(parting.is_alarmed));
        parting
    }
}

/// Sees one command through, and tells the supervisor of it.
fn lead(
    running: &Arc<Running>,
    warden: Option<Arc<dyn Warden>>,
    id: u32,
    mut launch: Launch,
    stdio: Stdio,
    command: &Arc<GuestCommand>,
) {
    if let Some(Err(error)) = warden.map(|warden| warden.begin(Controls(running.clone()), &mut launch)) {
        return command.failed(OWN_ERROR, error.to_string());
    }
    let started = |wants_keyboard| {
        command.started(wants_keyboard);
        let (running, command) = (running.clone(), command.clone());
        spawn("signals", move || {
            while let Some((number, to_group)) = command.next_signal() {
                running.link.send(&Order::signal(id, number, to_group));
            }
        })
    };
    let outcome = command::run(running, id, &launch, stdio, &running.hold, started);
    match outcome {
        Ok(Outcome::Exited(status)) => command.ended(status),
        Ok(Outcome::Lost) => command.ended(KILLED),
        Ok(Outcome::NotStarted(errno)) => {
            let (status, remedy) = match errno {
                libc::ENOENT => (127, "check its name; a machine has its own files, and `create --copy` adds to them"),
                libc::EAGAIN | libc::ENOMEM | libc::E2BIG => (OWN_ERROR, "the machine is out of room for it"),
                _ => (126, "it must be a file that the guest can execute"),
            };
            let (program, cause) =
                (launch.argv.first().cloned().unwrap_or_default(), io::Error::from_raw_os_error(errno));
            command.failed(status, format!("cannot run {program:?}: {cause}\n{remedy}"));
        }
        Err(error) => command.failed(OWN_ERROR, error.to_string()),
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Diagnostic> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop).cannot("start a thread")
}
