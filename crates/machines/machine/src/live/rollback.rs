//! Taking a recorded machine back to an earlier instruction, by replaying it to there.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use cordon_base::{Context, Result};
use cordon_log::schema::machine::Position;

use super::core::Core;
use super::handover::{SETTLING, renew, retire};
use super::link::NAP;
use super::shared::Shared;
use crate::record::Recorder;
use crate::{Limits, Replay, Script};

/// Returns where the guest is afterwards. After an error it cannot go on.
pub fn go_back(shared: &Shared, core: &mut Core, recorder: &Recorder, position: Position) -> Result<Position> {
    let valve = shared.link.shut_valve();
    retire(shared, core, |_| Ok(()))?;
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
    let mut replay = Replay::at(&shared.rig.qemu, &script, position, Limits::default())?;
    replay.save()?.load_into(&shared.rig)?;
    shared.machine.replace_disk(replay.files()?[2])?;
    let [_, _, disk] = shared.machine.files()?;
    cordon_sys::descriptor::redirect(&shared.rig.disk, &disk).cannot("take the disk back")?;
    shared.rig.clear_cards();
    shared.era.fetch_add(1, SeqCst);
    renew(shared, core, &valve, true)?;
    valve.restart_main_command();
    Ok(replay.position())
}
