//! Replaying a machine's recording, whole or up to an event.

use anyhow::{Context, Result};
use cordon_base::{Diagnostic, ErrorKind};
use cordon_inspect::Case;
use cordon_log::schema::machine::Origin;
use cordon_machine::{Machine, Replay, Script, Stream};
use cordon_replay::{ReplayHooks, Replayed};
use cordon_store::{BoxName, BoxOptions, Home};

use super::tools;
use crate::failure::of_output;
use crate::recordings::{LimitFlags, Opened};

/// A recording that cannot be read is left for others to complain of.
pub fn is_of_machine(opened: &Opened) -> bool {
    opened.recording.read().is_ok_and(|reader| !reader.header().qemu.is_empty())
}

/// For the commands and flags that are about the processes of a box.
pub fn has_no_processes(what: &str) -> Diagnostic {
    let remedy = "a machine is recorded from beneath its kernel, where there are no processes; see `cordon debug`";
    Diagnostic::new(format_args!("{what} needs the recording of a box, and this is of a machine"), remedy)
}

pub fn play(opened: &Opened, limits: LimitFlags, hooks: &mut dyn ReplayHooks) -> Result<Replayed> {
    let ((qemu, _), script) = (tools()?, read(opened)?);
    let mut show = |stream, bytes: &[u8]| hooks.on_output(if stream == Stream::Error { 2 } else { 1 }, bytes);
    for index in 0..script.segments.len() {
        let played =
            Replay::open(&qemu, &script, index, limits.for_machine()).and_then(|replay| replay.finish(&mut show));
        played.map_err(of_output).with_context(|| format!("cannot replay {}", opened.name))?;
    }
    if let Some(segment) = script.segments.iter().find(|segment| segment.open.origin() == Origin::Gap) {
        let cause =
            format!("{} replays, but the guest ran unrecorded just before event {}", opened.name, segment.event);
        return Err(Diagnostic::new(cause, "it would not hold still while it was saved")
            .of_kind(ErrorKind::Unfaithful)
            .into());
    }
    Ok(Replayed { events: script.events, skipped: 0, seal: script.seal, head: script.head })
}

/// Makes a machine with one snapshot: the recorded guest, once an event was over. Returns its name and the tag.
pub fn bring_to_life(home: &Home, case: Case, event: u64) -> cordon_base::Result<(BoxName, BoxName)> {
    let script = Script::read(case.recording)?;
    let position = script.position_of(event)?;
    let mut replay = case.open_segment(&script, position)?;
    case.advance(&mut replay, position)?;
    let (name, tag, options) =
        (BoxName::fresh(), BoxName::fresh(), BoxOptions { machine: true, ..BoxOptions::default() });
    cordon_store::LockedBox::create_filled(home, &name, options, |folder| {
        Machine::of(folder).create_from(&mut replay, &tag)
    })?;
    Ok((name, tag))
}

fn read(opened: &Opened) -> Result<Script> {
    Script::read(&opened.recording).with_context(|| format!("cannot read {}", opened.name))
}
