//! Taking a recorded machine back to an earlier instruction, by replaying it to there.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use cordon_base::{Context, Diagnostic, Result};
use cordon_log::schema::machine::Position;

use super::core::{Core, Running, SETTLING};
use super::link::NAP;
use crate::record::Recorder;
use crate::{Limits, Replay, Script};

impl Running {
    pub fn roll_back(&self, position: Position) -> Result<Position> {
        let recorder = self.recorder.as_ref();
        let recorder = recorder.ok_or_else(|| Diagnostic::new("the machine is not being recorded", "add --record"))?;
        let mut core = self.core.lock();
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
        self.machine.replace_disk(replay.files()?[2])?;
        let [_, _, disk] = self.machine.files()?;
        cordon_sys::descriptor::redirect(&self.rig.disk, &disk).cannot("take the disk back")?;
        self.rig.clear_cards();
        self.era.fetch_add(1, SeqCst);
        self.renew(core, &valve, true)?;
        valve.restart_main_command();
        Ok(replay.position())
    }
}
