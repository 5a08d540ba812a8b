//! The end of a running machine, and what is said of it.

use cordon_base::{Context, Diagnostic, Note, durable};

use super::core::{Core, End};
use super::handover::retire;
use super::shared::Shared;

/// Ends the machine over `error`, and returns that for the caller.
pub fn fail(shared: &Shared, core: &mut Core, error: Diagnostic) -> Diagnostic {
    let copy = Diagnostic::new(error.to_string(), "the machine has stopped");
    end(shared, core, End::Failed(error));
    copy
}

/// Only the first end counts.
pub fn end(shared: &Shared, core: &mut Core, end: End) {
    if core.end.is_some() {
        return;
    }
    let retired = if core.vm.is_some() { retire(shared, core, |_| Ok(())) } else { Ok(()) };
    // QEMU syncs the disk as it quits, but says nothing if that fails, and may have been killed.
    let synced = durable::sync_file(&shared.rig.disk).cannot("write the machine's disk");
    core.end = Some(match (end, retired.and(synced)) {
        (End::Halted | End::Stopped, Err(error)) => End::Failed(error),
        (end, _) => end,
    });
    shut(shared, core);
    if let Some(kill_switch) = &shared.kill_switch {
        kill_switch.kill();
    }
}

pub fn shut(shared: &Shared, core: &mut Core) {
    core.vm = None;
    if let Some((recorder, take)) = shared.recorder.as_ref().zip(core.take.as_mut()).filter(|_| core.is_torn) {
        recorder.catch_up(take);
    }
    // The link closes when it has sorted all that the guest sent.
    shared.rig.close_cards();
}

/// Seals the recording of a machine that has ended, and says how it all went.
pub fn conclude(shared: &Shared, core: &Core, is_alarmed: bool) -> Vec<Note> {
    let is_abandoned = shared.kill_switch.as_ref().is_some_and(|it| it.is_abandoned());
    let (mut notes, stopped) = match &core.end {
        Some(End::Failed(error)) => (vec![Note::failure(error)], error.to_string().lines().take(1).collect()),
        Some(End::Halted) => (Vec::new(), String::new()),
        _ if is_alarmed => (Vec::new(), "an alarm was raised".into()),
        _ => (
            vec![Note::info("the machine was switched off; what it had not synced is lost")],
            "it was switched off".into(),
        ),
    };
    let Some(recorder) = &shared.recorder else { return notes };
    let name = &recorder.name;
    notes.push(match recorder.finish((!is_abandoned && !core.is_torn).then_some(stopped)) {
        Ok(Some(sealed)) => {
            Note::Info(format!("recording {name} is sealed: {} events, head {}", sealed.events, sealed.head))
        }
        Ok(None) => {
            Note::Info(format!("recording {name} is unsealed; `cordon replay {name}` shows it as far as it goes"))
        }
        Err(error) => Note::failure(error),
    });
    notes
}
