//! A running machine: its lock, and the threads that look after it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_base::{Context, Diagnostic, Note, OrLog, Result};
use cordon_log::schema::machine::Position;
use cordon_sandbox::KillSwitch;
use parking_lot::{Mutex, MutexGuard};

use super::core::{Core, End};
use super::handover::{self, SETTLING};
use super::link::NAP;
use super::setup::Setup;
use super::shared::Shared;
use super::threads::spawn;
use super::{ending, keeper, rollback, wire};
use crate::protocol::{Answer, Order};

/// For how long a guest may run on, unaware that its host has been restored.
const HOST_LAG: Duration = Duration::from_millis(5);

/// Any thread may call any method.
pub struct Running {
    pub shared: Arc<Shared>,
    /// Whoever takes this and the link's valve takes this first.
    core: Mutex<Core>,
}

impl Running {
    /// Returns when the guest is awake.
    pub fn start(setup: Setup, kill_switch: Option<KillSwitch>) -> Result<Arc<Self>> {
        let (holds_frames, has_service) = (setup.holds_frames, setup.has_service);
        let gate =
            setup.network.as_ref().map(|network| network.wire.try_clone()).transpose().cannot("make a socket")?;
        let shared = Arc::new(Shared::new(setup, kill_switch)?);
        let mut core = Core::default();
        let valve = shared.link.shut_valve();
        let woken = wire::start(&shared, gate, holds_frames)
            .and_then(|()| handover::renew(&shared, &mut core, &valve, has_service));
        drop(valve);
        if let Err(error) = woken {
            ending::shut(&shared, &mut core);
            return Err(error);
        }

        let has_host = core.generation.has_host();
        let running = Arc::new(Self { shared, core: Mutex::new(core) });
        if has_host {
            let watched = running.clone();
            spawn("generation", move || watched.watch_host())?;
        }
        let kept = running.clone();
        spawn("keeper", move || kept.keep())?;
        Ok(running)
    }

    fn keep(&self) {
        let mut next_try = Instant::now();
        loop {
            std::thread::sleep(NAP);
            let mut core = self.core.lock();
            if core.vm.is_none() {
                return;
            }
            if let Err(error) = keeper::tend(&self.shared, &mut core, &mut next_try) {
                return ending::end(&self.shared, &mut core, End::Failed(error));
            }
        }
    }

    fn watch_host(&self) {
        while !self.shared.link.is_closed() {
            std::thread::sleep(HOST_LAG);
            self.follow_host(&mut self.core.lock());
        }
    }

    fn follow_host(&self, core: &mut Core) {
        if let Err(error) = keeper::follow_host(&self.shared, core) {
            ending::end(&self.shared, core, End::Failed(error));
        }
    }

    /// Waits for the guard's short pauses to end.
    fn unpaused(&self) -> Result<MutexGuard<'_, Core>> {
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
        if let Core { pauses: 1, vm: Some(vm), .. } = &mut *core {
            vm.freeze();
        }
    }

    pub fn is_paused(&self) -> bool {
        self.core.lock().pauses > 0
    }

    pub fn unpause(&self) {
        let mut core = self.core.lock();
        core.pauses -= 1;
        if let Core { pauses: 0, vm: Some(vm), .. } = &mut *core {
            vm.thaw();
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

    pub fn snapshot(&self, tag: &str, service: Option<&serde_json::Value>) -> Result<()> {
        let shared = &*self.shared;
        let mut core = self.unpaused()?;
        match handover::cut(shared, &mut core, || {
            shared.machine.save_snapshot(tag, &shared.rig, &shared.about, service)
        }) {
            Ok(Some(saved)) => saved,
            Ok(None) => {
                Err(Diagnostic::new("the guest would not hold still to be saved", "try again when it is less busy"))
            }
            Err(error) => Err(ending::fail(shared, &mut core, error)),
        }
    }

    pub fn roll_back(&self, position: Position) -> Result<Position> {
        let shared = &*self.shared;
        let recorder = shared.recorder.as_ref();
        let recorder = recorder.ok_or_else(|| Diagnostic::new("the machine is not being recorded", "add --record"))?;
        let mut core = self.core.lock();
        core.vm()?;
        let taken_back = rollback::go_back(shared, &mut core, recorder, position);
        let position = taken_back.map_err(|error| ending::fail(shared, &mut core, error))?;
        if core.pauses > 0 {
            core.vm()?.freeze();
        }
        Ok(position)
    }

    /// Asks init to halt, and waits for the machine to end.
    pub fn halt(&self, grace: Duration) -> Result<()> {
        let link = &self.shared.link;
        link.send(&Order::halt(grace));
        while !link.take_answer(Answer::Halted, NAP) {
            if link.is_closed() {
                return Err(self.core.lock().with_console(&self.shared, "the guest did not halt cleanly"));
            }
        }
        ending::end(&self.shared, &mut self.core.lock(), End::Halted);
        Ok(())
    }

    /// Ends the machine at once, even if it is paused.
    pub fn kill(&self) {
        ending::end(&self.shared, &mut self.core.lock(), End::Stopped);
    }

    /// Seals the recording of a machine that has ended, and says how it all went.
    pub fn conclude(&self, is_alarmed: bool) -> Vec<Note> {
        ending::conclude(&self.shared, &self.core.lock(), is_alarmed)
    }
}
