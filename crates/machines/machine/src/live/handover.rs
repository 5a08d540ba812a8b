//! One QEMU after another, each resumed from where the last was saved.

use std::time::{Duration, Instant, SystemTime};

use cordon_base::Result;
use cordon_log::schema::machine::Origin;

use super::core::Core;
use super::generation::Generation;
use super::link::{NAP, Valve};
use super::shared::Shared;
use crate::protocol::{Answer, Order, Wake};
use crate::qemu::{Journal, Purpose, Vm};
use crate::record::Take;
use crate::{Engine, error};

/// How long init may take to mount the disk, which it may have to mend.
const WAKING: Duration = Duration::from_secs(120);

/// How long the guest may take to hold still.
pub const SETTLING: Duration = Duration::from_secs(10);

/// Starts a QEMU from the state in the rig. A fresh generation is in place before the guest's first instruction.
fn resume(shared: &Shared, core: &mut Core, origin: Origin, fresh: Option<Generation>) -> Result<()> {
    let segment = core.take.as_ref().map_or(0, |take| take.position.segment + 1);
    let mut take = shared.recorder.as_ref().map(|_| Take::new(segment, &shared.about.log_header)).transpose()?;
    core.generation = fresh.unwrap_or(core.generation);
    let journal = take.as_ref().map_or(Journal::Discard, |take| Journal::Record(&take.log.file));
    let mut vm = Vm::start(&shared.rig, Purpose::Resume { base: &shared.base }, journal, core.generation.guid)?;
    if let Some(fresh) = fresh {
        vm.write_generation(fresh.number)?;
    }
    if let (Some(recorder), Some(take)) = (&shared.recorder, &mut take) {
        recorder.open(take, &mut vm, &shared.rig, &shared.base, origin, core.generation.guid)?;
        core.is_torn = true;
    }
    core.take = take;
    core.vm.insert(vm).go()
}

/// Resumes a state that may have been resumed before, and so gives it a new generation.
pub fn renew(shared: &Shared, core: &mut Core, valve: &Valve, keeps_main_command: bool) -> Result<()> {
    resume(shared, core, Origin::Resumed, Some(Generation::fresh()?))?;
    let (has_ipv6, resolver) = shared.network.as_ref().map_or((false, ""), |(ipv6, resolver)| (*ipv6, resolver));
    let (time, has_ipv4) = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), shared.network.is_some());
    let wake = Wake {
        time,
        seed: core.generation.seed,
        keeps_main_command,
        host_name: &shared.host_name,
        has_ipv4,
        has_ipv6,
        resolver,
    };
    if ask(shared, core, valve, &Order::wake(&wake), Answer::Ready, WAKING)? {
        return Ok(());
    }
    Err(core.with_console(shared, "the guest did not start"))
}

/// Saves the machine, calls `meanwhile`, and goes on in a new QEMU: one that records cannot go on after a stop.
/// `None` if the guest would not hold still. After an error it cannot go on.
pub fn cut<T>(shared: &Shared, core: &mut Core, meanwhile: impl FnOnce() -> T) -> Result<Option<T>> {
    let valve = shared.link.shut_valve();
    let deadline = Instant::now() + SETTLING;
    let (mut done, mut fresh) = (None, None);
    if ask(shared, core, &valve, &Order::hold_still(), Answer::Still, SETTLING)? && settle(core.vm()?, deadline)? {
        let origin = retire(shared, core, |vm| save(vm, shared.rig.engine))?;
        done = Some(meanwhile());
        fresh = core.generation.is_stale().then(Generation::fresh).transpose()?;
        let is_renewed = fresh.is_some() && origin == Origin::Continued;
        resume(shared, core, if is_renewed { Origin::Resumed } else { origin }, fresh)?;
    }
    valve.send(&Order::carry_on(fresh.map(|it| it.seed)));
    Ok(done)
}

/// Stops the guest, calls `last`, ends QEMU and closes the segment.
pub fn retire<T>(shared: &Shared, core: &mut Core, last: impl FnOnce(&mut Vm) -> Result<T>) -> Result<T> {
    core.vm()?.stop()?;
    core.read_console(shared);
    let Some(mut vm) = core.vm.take() else { unreachable!("it has just been stopped") };
    let mut recorded = shared.recorder.as_ref().zip(core.take.as_mut());
    let close = recorded.as_mut().map(|(recorder, take)| recorder.conclude(take, &mut vm, &shared.rig)).transpose()?;
    let result = last(&mut vm)?;
    vm.quit()?;
    if let Some(((recorder, take), close)) = recorded.zip(close) {
        recorder.close(take, close);
        core.is_torn = false;
    }
    Ok(result)
}

/// Sends an order, and says whether the answer came in time.
fn ask(
    shared: &Shared,
    core: &mut Core,
    valve: &Valve,
    order: &Order,
    answer: Answer,
    timeout: Duration,
) -> Result<bool> {
    shared.link.take_answer(answer, Duration::ZERO);
    valve.send(order);
    let deadline = Instant::now() + timeout;
    while !shared.link.take_answer(answer, NAP) {
        if core.vm()?.has_shut_down()? || Instant::now() > deadline {
            return Ok(false);
        }
    }
    Ok(true)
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
            None if Instant::now() > deadline => return Err(error::qemu_failed("the guest's disk never fell idle")),
            _ => origin = Origin::Gap,
        }
        vm.go().and_then(|()| settle(vm, deadline)).and_then(|_| vm.stop())?;
    }
}
