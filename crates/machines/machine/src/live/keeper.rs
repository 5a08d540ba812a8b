//! Looking after a machine while it runs: its console, its log, its segments, and the generation of its host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_base::{Diagnostic, Result};
use cordon_log::schema::machine::Step;

use super::core::{Core, Running, SETTLING};
use super::ending::End;
use super::link::NAP;
use super::threads::spawn;
use crate::error::last_lines;

/// How much of the console is kept, to explain a failure.
const CONSOLE: usize = 16 << 10;
/// For how long a guest may run on, unaware that its host has been restored.
const HOST_LAG: Duration = Duration::from_millis(5);

/// Its threads end with the machine.
pub fn start(running: &Arc<Running>) -> Result<()> {
    if running.core.lock().generation.has_host() {
        let watched = running.clone();
        spawn("generation", move || {
            while !watched.link.is_closed() {
                std::thread::sleep(HOST_LAG);
                watched.follow_host(&mut watched.core.lock());
            }
        })?;
    }
    let kept = running.clone();
    spawn("keeper", move || kept.keep())
}

impl Running {
    fn keep(&self) {
        let mut next_try = Instant::now();
        loop {
            std::thread::sleep(NAP);
            let mut core = self.core.lock();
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
            && self.cut(core, || ())?.is_none()
        {
            *next_try = Instant::now() + 6 * SETTLING;
        }
        Ok(())
    }

    /// Gives a running guest a new generation if its host has had one. One that cannot be given it must not go on.
    pub(super) fn follow_host(&self, core: &mut Core) {
        if core.vm.is_none() || core.pauses > 0 || !core.generation.is_stale() {
            return;
        }
        let cause = "the host was restored, and the guest would not hold still for a new generation";
        let refusal = || Diagnostic::new(cause, "it was stopped, so that it repeats no random value; start it again");
        if let Err(error) = self.cut(core, || ()).and_then(|done| done.ok_or_else(refusal)) {
            self.end_with(core, End::Failed(error));
        }
    }

    pub(super) fn read_console(&self, core: &mut Core) {
        let Some(vm) = &mut core.vm else { return };
        let printed = vm.console.take();
        core.console.extend(&printed);
        core.console.drain(..core.console.len().saturating_sub(CONSOLE));
        if !printed.is_empty() {
            self.log(|| Step::Console(printed));
        }
    }

    pub(super) fn with_console(&self, core: &mut Core, cause: &str) -> Diagnostic {
        self.read_console(core);
        // What the guest says is output like any other, and nothing has inspected it.
        let said = if self.hold.is_some() { String::new() } else { last_lines(&core.console, 12) };
        Diagnostic::new(
            cause,
            if said.is_empty() {
                "its console has nothing to add".into()
            } else {
                format!("its console ends:\n{said}")
            },
        )
    }
}
