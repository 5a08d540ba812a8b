//! The life of a running machine: one QEMU after another, each resumed from where the last was saved.

use std::fs::File;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use cordon_gate::hold::Hold;
use cordon_log::schema::Fact;
use cordon_log::schema::machine::{Origin, Step};
use cordon_reset::Generation;
use cordon_sandbox::{Job, Killer, Siren, describe};

use super::link::{Link, NAP, Valve};
use super::{Setup, spawn, wire};
use crate::error::{Context, Error, Result, last_lines};
use crate::protocol::{Answer, Order, Wake};
use crate::qemu::{Journal, Purpose, Rig, Vm};
use crate::record::{Recorder, Take};
use crate::state::About;
use crate::{Engine, Limits, Machine, Position, Replay, Script, lock, random, sparse};

/// How long init may take to mount the disk, which it may have to mend.
const WAKING: Duration = Duration::from_secs(120);
/// How long the guest may take to hold still.
const SETTLING: Duration = Duration::from_secs(10);
/// How much of the console is kept, to explain a failure.
const CONSOLE: usize = 16 << 10;

pub struct Running {
    pub rig: Rig,
    pub link: Link,
    pub recorder: Option<Recorder>,
    pub hold: Hold,
    /// How often it has been taken back.
    pub era: AtomicU32,
    pub supervisor: Option<(Killer, Siren)>,
    machine: Machine,
    base: File,
    about: About,
    host_name: String,
    /// Whether it has IPv6, and its `/etc/resolv.conf`.
    network: Option<(bool, String)>,
    /// Whoever takes this and the valve takes this first.
    core: Mutex<Core>,
}

#[derive(Default)]
struct Core {
    /// `None` once the machine has ended.
    vm: Option<Vm>,
    take: Option<Take>,
    generation: [u8; 16],
    /// The host's own when the guest was given that, if the host has one.
    of_host: Option<Generation>,
    pauses: usize,
    console: Vec<u8>,
    end: Option<End>,
    /// The recording's last segment was not closed.
    is_torn: bool,
}

pub enum End {
    /// In good order, when it was asked to.
    Halted,
    Stopped,
    Failed(Error),
}

impl Core {
    fn vm(&mut self) -> Result<&mut Vm> {
        self.vm.as_mut().ok_or_else(|| Error::refused("the machine has stopped", "start it again"))
    }
}

impl Running {
    /// Returns when the guest is awake.
    pub fn start(setup: Setup, supervisor: Option<(Killer, Siren)>) -> Result<Arc<Self>> {
        let [kernel, base, disk] = setup.machine.files()?;
        let rig = setup.state.rig(&setup.qemu, kernel, disk)?;
        let (gate, network) = setup.network.map(|it| (it.wire, (it.has_ipv6, it.resolver))).unzip();
        let running = Arc::new(Self {
            link: Link::new(rig.link.try_clone().cannot("make a socket")?),
            rig,
            recorder: setup.recording.map(|plan| Recorder::start(plan, &setup.qemu)).transpose()?,
            hold: setup.hold,
            era: AtomicU32::new(0),
            supervisor,
            machine: setup.machine,
            base,
            about: setup.state.about,
            host_name: setup.host_name,
            network,
            core: Mutex::default(),
        });
        {
            let (mut core, valve) = (lock(&running.core), running.link.shut_valve());
            let woken = wire::start(&running, gate, setup.holds_frames)
                .and_then(|()| running.renew(&mut core, &valve, setup.has_service));
            woken.inspect_err(|_| running.shut(&mut core))?;
        }
        let kept = running.clone();
        spawn("keeper", move || kept.keep())?;
        Ok(running)
    }

    pub fn log<F: Into<Fact>>(&self, fact: impl FnOnce() -> F) {
        if let Some(recorder) = &self.recorder {
            recorder.note(fact());
        }
    }

    /// Starts a QEMU from the state in the rig.
    fn resume(&self, core: &mut Core, origin: Origin) -> Result<()> {
        let segment = core.take.as_ref().map_or(0, |take| take.position.segment + 1);
        let mut take = self.recorder.as_ref().map(|_| Take::new(segment, &self.about.log_header)).transpose()?;
        if origin == Origin::Resumed {
            core.of_host = cordon_reset::generation().ok();
            // A host that has been restored may itself repeat its random bytes for a moment.
            core.generation = random()?;
            let mixed = core.of_host.map_or(0, |Generation(number)| number).to_le_bytes();
            core.generation.iter_mut().zip(mixed).for_each(|(byte, mixed)| *byte ^= mixed);
        }
        let journal = take.as_ref().map_or(Journal::Discard, |take| Journal::Record(&take.log.file));
        let mut vm = Vm::start(&self.rig, Purpose::Resume { base: &self.base }, journal, core.generation)?;
        if origin == Origin::Resumed {
            vm.write_generation(u64::from_le_bytes(random()?))?;
        }
        if let (Some(recorder), Some(take)) = (&self.recorder, &mut take) {
            recorder.open(take, &mut vm, &self.rig, &self.base, origin, core.generation)?;
            core.is_torn = true;
        }
        core.take = take;
        core.vm.insert(vm).go()
    }

    /// Resumes a state that may have been resumed before, and so gives it a new generation.
    fn renew(&self, core: &mut Core, valve: &Valve, keeps_main_command: bool) -> Result<()> {
        self.resume(core, Origin::Resumed)?;
        let (has_ipv6, resolver) = self.network.as_ref().map_or((false, ""), |(ipv6, resolver)| (*ipv6, resolver));
        let (time, has_ipv4) = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), self.network.is_some());
        let wake = Wake {
            time,
            seed: random()?,
            keeps_main_command,
            host_name: &self.host_name,
            has_ipv4,
            has_ipv6,
            resolver,
        };
        if self.ask(core, valve, &Order::wake(&wake), Answer::Ready, WAKING)? {
            return Ok(());
        }
        Err(self.with_console(core, "the guest did not start"))
    }

    /// Says whether the answer came in time.
    fn ask(&self, core: &mut Core, valve: &Valve, order: &Order, answer: Answer, patience: Duration) -> Result<bool> {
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

    /// Looks after the machine until it ends.
    fn keep(&self) {
        let mut next_try = Instant::now();
        loop {
            std::thread::sleep(NAP);
            let mut core = lock(&self.core);
            if core.vm.is_none() {
                return;
            } else if let Err(error) = self.tend(&mut core, &mut next_try) {
                return self.end_with(&mut core, End::Failed(error));
            }
        }
    }

    fn tend(&self, core: &mut Core, next_try: &mut Instant) -> Result<()> {
        self.read_console(core);
        if core.vm()?.has_shut_down()? {
            return Err(self.with_console(core, "the guest switched itself off"));
        }
        let (Some(recorder), Core { vm: Some(vm), take: Some(take), pauses, .. }) = (&self.recorder, &mut *core) else {
            return Ok(());
        };
        if !recorder.tick() {
            return Err(Error::refused(
                "the run was stopped: its log can take no more",
                "see --max-log, and the room on the disk",
            ));
        } else if *pauses > 0 {
            return Ok(());
        }
        recorder.advance(take, vm)?;
        if take.began.elapsed() >= recorder.segment_length
            && Instant::now() >= *next_try
            && self.cut(core, || ())?.is_none()
        {
            *next_try = Instant::now() + 6 * SETTLING;
        }
        Ok(())
    }

    fn read_console(&self, core: &mut Core) {
        let Some(vm) = &mut core.vm else { return };
        let printed = vm.console.take();
        core.console.extend(&printed);
        core.console.drain(..core.console.len().saturating_sub(CONSOLE));
        if !printed.is_empty() {
            self.log(|| Step::Console(printed));
        }
    }

    fn with_console(&self, core: &mut Core, cause: &str) -> Error {
        self.read_console(core);
        // What the guest says is output like any other, and nothing has inspected it.
        let said = if self.hold.is_some() { String::new() } else { last_lines(&core.console, 12) };
        Error::refused(
            cause,
            if said.is_empty() {
                "its console has nothing to add".into()
            } else {
                format!("its console ends:\n{said}")
            },
        )
    }

    /// Saves the machine, calls `meanwhile`, and goes on in a new QEMU: one that records cannot go on after a stop.
    /// `None` if the guest would not hold still. After an error it cannot go on.
    fn cut<T>(&self, core: &mut Core, meanwhile: impl FnOnce() -> T) -> Result<Option<T>> {
        let valve = self.link.shut_valve();
        let deadline = Instant::now() + SETTLING;
        let mut done = None;
        if self.ask(core, &valve, &Order::hold_still(), Answer::Still, SETTLING)? && settle(core.vm()?, deadline)? {
            let origin = self.retire(core, |vm| save(vm, self.rig.engine))?;
            done = Some(meanwhile());
            self.resume(core, origin)?;
        }
        valve.send(&Order::carry_on());
        Ok(done)
    }

    /// Stops the guest, calls `last`, ends QEMU and closes the segment.
    fn retire<T>(&self, core: &mut Core, last: impl FnOnce(&mut Vm) -> Result<T>) -> Result<T> {
        core.vm()?.stop()?;
        self.read_console(core);
        let Some(mut vm) = core.vm.take() else { unreachable!("it has just been stopped") };
        let mut recorded = self.recorder.as_ref().zip(core.take.as_mut());
        let close =
            recorded.as_mut().map(|(recorder, take)| recorder.conclude(take, &mut vm, &self.rig)).transpose()?;
        let result = last(&mut vm)?;
        vm.quit()?;
        if let Some(((recorder, take), close)) = recorded.zip(close) {
            recorder.close(take, close);
            core.is_torn = false;
        }
        Ok(result)
    }

    pub fn snapshot(&self, tag: &str, service: Option<&Job>) -> Result<()> {
        let mut core = self.unpaused()?;
        match self.cut(&mut core, || self.machine.save_snapshot(tag, &self.rig, &self.about, service)) {
            Ok(Some(saved)) => saved,
            Ok(None) => {
                Err(Error::refused("the guest would not hold still to be saved", "try again when it is less busy"))
            }
            Err(error) => Err(self.fail(&mut core, error)),
        }
    }

    pub fn roll_back(&self, position: Position) -> Result<Position> {
        let recorder = self.recorder.as_ref();
        let recorder = recorder.ok_or_else(|| Error::refused("the machine is not being recorded", "add --record"))?;
        let mut core = lock(&self.core);
        core.vm()?;
        let taken_back = self.go_back(&mut core, recorder, position).map_err(|error| self.fail(&mut core, error))?;
        if core.pauses > 0 {
            core.vm()?.freeze();
        }
        Ok(taken_back)
    }

    fn go_back(&self, core: &mut Core, recorder: &Recorder, position: Position) -> Result<Position> {
        let valve = self.link.shut_valve();
        self.retire(core, |_| Ok(()))?;
        let last = core.take.as_ref().map_or(0, |take| take.position.segment);
        let deadline = Instant::now() + SETTLING;
        let script = loop {
            // The log reaches the disk in its own time.
            recorder.tick();
            let script = Script::read(&recorder.recording)?;
            if script.segments.get(last).is_some_and(|it| it.close.is_some()) || Instant::now() > deadline {
                break script;
            }
            std::thread::sleep(2 * NAP);
        };
        let mut replay = Replay::at(&self.rig.qemu, &script, position, Limits::default())?;
        replay.save()?.load_into(&self.rig)?;
        sparse::copy(replay.files()?[2], &self.rig.disk).cannot("take the disk back")?;
        self.rig.clear_cards();
        self.era.fetch_add(1, SeqCst);
        self.renew(core, &valve, true)?;
        valve.restart_main_command();
        Ok(replay.position())
    }

    /// Waits for a warden's short pauses to end.
    fn unpaused(&self) -> Result<MutexGuard<'_, Core>> {
        let deadline = Instant::now() + SETTLING;
        while Instant::now() < deadline {
            match lock(&self.core) {
                core if core.pauses == 0 => return Ok(core),
                core => drop(core),
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Err(Error::refused("the machine is paused", "try again"))
    }

    pub fn pause(&self) {
        let mut core = lock(&self.core);
        core.pauses += 1;
        if core.pauses == 1 {
            core.vm.iter_mut().for_each(Vm::freeze);
        }
    }

    pub fn is_paused(&self) -> bool {
        lock(&self.core).pauses > 0
    }

    pub fn unpause(&self) {
        let mut core = lock(&self.core);
        core.pauses -= 1;
        if core.pauses == 0 {
            core.vm.iter_mut().for_each(Vm::thaw);
        }
    }

    pub fn position(&self) -> Option<Position> {
        let Core { vm, take, pauses, .. } = &mut *lock(&self.core);
        let known = take.as_ref()?.position;
        let asked = vm.as_mut().filter(|_| *pauses == 0).and_then(|vm| vm.instructions().ok());
        Some(Position { instructions: asked.unwrap_or(known.instructions), ..known })
    }

    /// Asks init to halt, and waits for the machine to end.
    pub fn halt(&self, grace: Duration) -> Result<()> {
        self.link.send(&Order::halt(grace));
        while !self.link.take_answer(Answer::Halted, NAP) {
            if self.link.is_closed() {
                return Err(self.with_console(&mut lock(&self.core), "the guest did not halt cleanly"));
            }
        }
        self.end(End::Halted);
        Ok(())
    }

    /// Only the first end counts.
    pub fn end(&self, end: End) {
        self.end_with(&mut lock(&self.core), end);
    }

    fn fail(&self, core: &mut Core, error: Error) -> Error {
        let copy = Error::refused(describe(&error), "the machine has stopped");
        self.end_with(core, End::Failed(error));
        copy
    }

    fn end_with(&self, core: &mut Core, end: End) {
        if core.end.is_some() {
            return;
        }
        let retired = if core.vm.is_some() { self.retire(core, |_| Ok(())) } else { Ok(()) };
        core.end = Some(match (end, retired) {
            (End::Halted | End::Stopped, Err(error)) => End::Failed(error),
            (end, _) => end,
        });
        self.shut(core);
        self.supervisor.iter().for_each(|(killer, _)| killer.kill());
    }

    fn shut(&self, core: &mut Core) {
        core.vm = None;
        if let Some((recorder, take)) = self.recorder.as_ref().zip(core.take.as_mut()).filter(|_| core.is_torn) {
            recorder.catch_up(take);
        }
        // The link closes when it has sorted all that the guest sent.
        self.rig.close_cards();
    }

    /// Seals the recording of a machine that has ended, and says how it all went, with failures as errors.
    pub fn last_words(&self, is_alarmed: bool) -> Vec<Result<String, String>> {
        let core = lock(&self.core);
        let is_abandoned = self.supervisor.as_ref().is_some_and(|(killer, _)| killer.is_abandoned());
        let (mut notes, stopped) = match &core.end {
            Some(End::Failed(error)) => (vec![Err(describe(error))], error.to_string().lines().take(1).collect()),
            Some(End::Halted) => (Vec::new(), String::new()),
            _ if is_alarmed => (Vec::new(), "an alarm was raised".into()),
            _ => (
                vec![Ok("the machine was switched off; what it had not synced is lost".into())],
                "it was switched off".into(),
            ),
        };
        let Some(recorder) = &self.recorder else { return notes };
        let name = &recorder.name;
        notes.push(match recorder.finish((!is_abandoned && !core.is_torn).then_some(stopped)) {
            Ok(Some(sealed)) => {
                Ok(format!("recording {name} is sealed: {} events, head {}", sealed.events, sealed.head))
            }
            Ok(None) => Ok(format!("recording {name} is unsealed; `cordon replay {name}` shows it as far as it goes")),
            Err(error) => Err(describe(&error)),
        });
        notes
    }
}

/// Waits for the disk of a guest that holds still to fall idle, and for the last frames to be answered.
fn settle(vm: &mut Vm, deadline: Instant) -> Result<bool> {
    let mut idle = 0;
    while idle < 3 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
        idle = if vm.is_disk_idle()? { idle + 1 } else { 0 };
    }
    Ok(idle == 3)
}

/// Saves the devices of a guest that is stopped. A counted one has to run on if a request has slipped in.
fn save(vm: &mut Vm, engine: Engine) -> Result<Origin> {
    let (mut origin, deadline) = (Origin::Continued, Instant::now() + SETTLING);
    loop {
        let is_idle = engine != Engine::Counted || vm.is_disk_idle()?;
        match is_idle.then(|| vm.save_devices()) {
            Some(Ok(())) => return Ok(origin),
            Some(Err(error)) if engine != Engine::Counted || Instant::now() > deadline => return Err(error),
            None if Instant::now() > deadline => return Err(Error::Qemu("the guest's disk never fell idle".into())),
            _ => origin = Origin::Gap,
        }
        vm.go().and_then(|()| settle(vm, deadline)).and_then(|_| vm.stop())?;
    }
}
