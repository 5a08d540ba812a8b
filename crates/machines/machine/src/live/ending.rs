//! The end of a running machine, and what is said of it.

use std::time::Duration;

use cordon_base::{Context, Diagnostic, Note, Result, durable};

use super::core::{Core, Running};
use super::link::NAP;
use crate::protocol::{Answer, Order};

pub enum End {
    /// In good order, when it was asked to.
    Halted,
    Stopped,
    Failed(Diagnostic),
}

impl Running {
    /// Asks init to halt, and waits for the machine to end.
    pub fn halt(&self, grace: Duration) -> Result<()> {
        self.link.send(&Order::halt(grace));
        while !self.link.take_answer(Answer::Halted, NAP) {
            if self.link.is_closed() {
                return Err(self.with_console(&mut self.core.lock(), "the guest did not halt cleanly"));
            }
        }
        self.end(End::Halted);
        Ok(())
    }

    /// Only the first end counts.
    pub fn end(&self, end: End) {
        self.end_with(&mut self.core.lock(), end);
    }

    pub(super) fn fail(&self, core: &mut Core, error: Diagnostic) -> Diagnostic {
        let copy = Diagnostic::new(error.to_string(), "the machine has stopped");
        self.end_with(core, End::Failed(error));
        copy
    }

    pub(super) fn end_with(&self, core: &mut Core, end: End) {
        if core.end.is_some() {
            return;
        }
        let retired = if core.vm.is_some() { self.retire(core, |_| Ok(())) } else { Ok(()) };
        // QEMU syncs the disk as it quits, but says nothing if that fails, and may have been killed.
        let synced = durable::sync_file(&self.rig.disk).cannot("write the machine's disk");
        core.end = Some(match (end, retired.and(synced)) {
            (End::Halted | End::Stopped, Err(error)) => End::Failed(error),
            (end, _) => end,
        });
        self.shut(core);
        if let Some(kill_switch) = &self.kill_switch {
            kill_switch.kill();
        }
    }

    pub(super) fn shut(&self, core: &mut Core) {
        core.vm = None;
        if let Some((recorder, take)) = self.recorder.as_ref().zip(core.take.as_mut()).filter(|_| core.is_torn) {
            recorder.catch_up(take);
        }
        // The link closes when it has sorted all that the guest sent.
        self.rig.close_cards();
    }

    /// Seals the recording of a machine that has ended, and says how it all went.
    pub fn conclude(&self, is_alarmed: bool) -> Vec<Note> {
        let core = self.core.lock();
        let is_abandoned = self.kill_switch.as_ref().is_some_and(|it| it.is_abandoned());
        let (mut notes, stopped) = match &core.end {
            Some(End::Failed(error)) => (vec![Note::failure(error)], error.to_string().lines().take(1).collect()),
            Some(End::Halted) => (Vec::new(), String::new()),
            _ if is_alarmed => (Vec::new(), "an alarm was raised".into()),
            _ => (
                vec![Note::info("the machine was switched off; what it had not synced is lost")],
                "it was switched off".into(),
            ),
        };
        let Some(recorder) = &self.recorder else { return notes };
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
}
