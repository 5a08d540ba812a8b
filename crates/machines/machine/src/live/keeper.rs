//! Looking after a machine while it runs: its console, its log, its segments, and the generation of its host. After an
//! error from either function, the machine cannot go on.

use std::time::Instant;

use cordon_base::{Diagnostic, Result};

use super::core::Core;
use super::handover::{SETTLING, cut};
use super::shared::Shared;

/// Does what is due. A new segment is not begun before `next_try`.
pub fn tend(shared: &Shared, core: &mut Core, next_try: &mut Instant) -> Result<()> {
    core.read_console(shared);
    if core.vm()?.has_shut_down()? {
        return Err(core.with_console(shared, "the guest switched itself off"));
    }
    let (Some(recorder), Core { vm: Some(vm), take: Some(take), pauses, .. }) = (&shared.recorder, &mut *core) else {
        return Ok(());
    };
    if !recorder.tick() {
        return Err(Diagnostic::new(
            "the run was stopped: its log can take no more",
            "see --max-log, and the room on the disk",
        ));
    } else if *pauses > 0 {
        return Ok(());
    }
    recorder.advance(take, vm)?;
    if take.began.elapsed() >= recorder.segment_length
        && Instant::now() >= *next_try
        && cut(shared, core, || ())?.is_none()
    {
        *next_try = Instant::now() + 6 * SETTLING;
    }
    Ok(())
}

/// Gives a running guest a new generation if its host has had one.
pub fn follow_host(shared: &Shared, core: &mut Core) -> Result<()> {
    if core.vm.is_none() || core.pauses > 0 || !core.generation.is_stale() {
        return Ok(());
    }
    let cause = "the host was restored, and the guest would not hold still for a new generation";
    let refusal = || Diagnostic::new(cause, "it was stopped, so that it repeats no random value; start it again");
    cut(shared, core, || ())?.ok_or_else(refusal)
}
