//! A running machine: what its threads share, and pausing it.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use cordon_base::OrLog;
use cordon_base::{Context, Diagnostic, Result};
use cordon_gate::hold::Hold;
use cordon_log::schema::Fact;
use cordon_log::schema::machine::Position;
use cordon_sandbox::KillSwitch;
use parking_lot::{Mutex, MutexGuard};

use super::ending::End;
use super::generation::Generation;
use super::link::{Link, NAP, Valve};
use super::setup::Setup;
use super::{keeper, wire};
use crate::Machine;
use crate::protocol::{Answer, Order};
use crate::qemu::{Rig, Vm};
use crate::record::{Recorder, Take};
use crate::state::About;

/// How long the guest may take to hold still.
pub const SETTLING: Duration = Duration::from_secs(10);

pub struct Running {
    pub rig: Rig,
    pub link: Link,
    pub recorder: Option<Recorder>,
    pub hold: Hold,
    /// How often it has been taken back.
    pub era: AtomicU32,
    /// That of the sandbox which it borrows, if it has a supervisor.
    pub kill_switch: Option<KillSwitch>,
    pub machine: Machine,
    pub base: File,
    pub about: About,
    pub host_name: String,
    /// Whether it has IPv6, and its `/etc/resolv.conf`.
    pub network: Option<(bool, String)>,
    /// Whoever takes this and the valve takes this first.
    pub core: Mutex<Core>,
}

#[derive(Default)]
pub struct Core {
    /// `None` once the machine has ended.
    pub vm: Option<Vm>,
    pub take: Option<Take>,
    pub generation: Generation,
    pub pauses: usize,
    pub console: Vec<u8>,
    pub end: Option<End>,
    /// The recording's last segment was not closed.
    pub is_torn: bool,
}

impl Core {
    pub fn vm(&mut self) -> Result<&mut Vm> {
        self.vm.as_mut().ok_or_else(|| Diagnostic::new("the machine has stopped", "start it again"))
    }
}

impl Running {
    /// Returns when the guest is awake.
    pub fn start(setup: Setup, kill_switch: Option<KillSwitch>) -> Result<Arc<Self>> {
        let [kernel, base, disk] = setup.machine.files()?;
        let rig = setup.state.rig(&setup.qemu, kernel, disk)?;
        let (gate, network) = setup.network.map(|it| (it.wire, (it.has_ipv6, it.resolver))).unzip();
        let running = Arc::new(Self {
            link: Link::new(rig.link.try_clone().cannot("make a socket")?),
            rig,
            recorder: setup.recording.map(|plan| Recorder::start(plan, &setup.qemu)).transpose()?,
            hold: setup.hold,
            era: AtomicU32::new(0),
            kill_switch,
            machine: setup.machine,
            base,
            about: setup.state.about,
            host_name: setup.host_name,
            network,
            core: Mutex::default(),
        });
        {
            let (mut core, valve) = (running.core.lock(), running.link.shut_valve());
            let woken = wire::start(&running, gate, setup.holds_frames)
                .and_then(|()| running.renew(&mut core, &valve, setup.has_service));
            woken.inspect_err(|_| running.shut(&mut core))?;
        }
        keeper::start(&running)?;
        Ok(running)
    }

    pub fn log<F: Into<Fact>>(&self, fact: impl FnOnce() -> F) {
        if let Some(recorder) = &self.recorder {
            recorder.note(fact());
        }
    }

    /// Says whether the answer came in time.
    pub(super) fn ask(
        &self,
        core: &mut Core,
        valve: &Valve,
        order: &Order,
        answer: Answer,
        patience: Duration,
    ) -> Result<bool> {
        self.link.take_answer(answer, Duration::ZERO);
        valve.send(order);
        let deadline = Instant::now() + patience;
        while !self.link.take_answer(answer, NAP) {
            if core.vm()?.has_shut_down()? || Instant::now() > deadline {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Waits for the guard's short pauses to end.
    pub(super) fn unpaused(&self) -> Result<MutexGuard<'_, Core>> {
        let deadline = Instant::now() + SETTLING;
        while Instant::now() < deadline {
            match self.core.lock() {
                core if core.pauses == 0 => return Ok(core),
                core => drop(core),
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Err(Diagnostic::new("the machine is paused", "try again"))
    }

    pub fn pause(&self) {
        let mut core = self.core.lock();
        core.pauses += 1;
        if core.pauses == 1 {
            core.vm.iter_mut().for_each(Vm::freeze);
        }
    }

    pub fn is_paused(&self) -> bool {
        self.core.lock().pauses > 0
    }

    pub fn unpause(&self) {
        let mut core = self.core.lock();
        core.pauses -= 1;
        if core.pauses == 0 {
            core.vm.iter_mut().for_each(Vm::thaw);
            self.follow_host(&mut core);
        }
    }

    /// Where a recorded guest is. While QEMU is paused or does not answer, this is the last place known.
    pub fn position(&self) -> Option<Position> {
        let Core { vm, take, pauses, .. } = &mut *self.core.lock();
        let known = take.as_ref()?.position;
        let asked = vm.as_mut().filter(|_| *pauses == 0).and_then(|vm| vm.instructions().or_log("locate the guest"));
        Some(Position { instructions: asked.unwrap_or(known.instructions), ..known })
    }
}
