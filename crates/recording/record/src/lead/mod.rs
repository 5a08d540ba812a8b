//! The recorder as the leader of variants. Without a troupe, all of this does nothing.
//!
//! This file has the meetings. [`calls`] has what follows from them, [`apart`] what cannot wait for one, and
//! [`followers`] the part of the loop that runs between the leader's steps. [`sends`] is a short cut for servers.

mod apart;
mod calls;
mod followers;
mod sends;

use cordon_abi::lockstep::may_lead;
use cordon_abi::nr;
use cordon_tracee::Stop;

use super::step::Step;
use super::task::Task;
use cordon_lockstep::follower::Stand;
use cordon_lockstep::meeting::{Deed, Finding, Quarrel};
use cordon_lockstep::troupe::{Cue, Lead};
use cordon_monitor::{Result, now};

/// In microseconds. It is several times what a hold should take, since each that runs out costs the loop an alarm.
const LONGEST_HOLD: u64 = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meeting {
    /// All agree.
    Held,
    /// The leader needs none for this call.
    Needless,
    Awaited,
    /// The leader is to back off from its call, and take a signal first.
    Postponed,
}

impl Task {
    fn as_lead(&self) -> Lead {
        Lead { tid: self.tid, process: self.process, id: self.id }
    }
}

impl Step<'_, '_> {
    /// At the start of every step.
    pub fn lead(&mut self, stop: Option<Stop>, was_running: bool) -> Result<()> {
        // A search for a landmark moves the task only within a loop that was found to change nothing.
        let has_moved = match stop {
            Some(Stop::Signal(signal)) if self.is_seek_trap(&signal) => false,
            Some(Stop::Signal(signal)) if signal.is_fault() => true,
            Some(Stop::Signal(_) | Stop::Interrupted | Stop::JobControl) => {
                self.task.seek.is_none() && !self.is_unmoved()
            }
            _ => true,
        };
        let Some(troupe) = self.space.troupe.as_mut().filter(|_| !matches!(stop, Some(Stop::Exiting(_)))) else {
            return Ok(());
        };
        troupe.switch_to(self.task.as_lead(), &mut self.run.processor)?;
        if troupe.cue != Cue::Go {
            troupe.cue = Cue::Stay;
        }
        if was_running && has_moved {
            troupe.is_together = false;
            troupe.patience.has_parted();
        }
        Ok(())
    }

    pub fn is_together(&self) -> bool {
        self.space.troupe.as_ref().is_none_or(|troupe| troupe.is_together)
    }

    pub fn meet(&mut self, stand: Stand) -> Result<Meeting> {
        let Some((company, troupe)) = self.run.company.as_mut().zip(self.space.troupe.as_mut()) else {
            return Ok(Meeting::Held);
        };
        let registers = &self.stopped.registers;
        let call = matches!(stand, Stand::Call).then(|| registers.syscall_number());
        if company.has_quarrelled {
            return Ok(Meeting::Awaited);
        }
        if call.is_some_and(|number| troupe.is_leaders_own(number, &registers.args(), &self.space.layout)) {
            return Ok(Meeting::Needless);
        }
        troupe.stand = stand;
        troupe.release()?;
        if !troupe.all_wait() {
            let is_stuck = call.is_some() && troupe.keeps_signals_waiting();
            return Ok(if is_stuck && self.has_signal_to_take()? { Meeting::Postponed } else { Meeting::Awaited });
        }

        let continued = self.task.interrupted.as_ref().filter(|_| call == Some(nr::restart_syscall));
        if !continued.is_some_and(|call| troupe.all_stand_at(call.number)) {
            let deed = Deed::at(stand, registers, &self.space.memory);
            if deed.request().is_some_and(|it| company.has_agent && may_lead(it.number, &it.shape)) {
                troupe.patience.has_read();
            }
            match troupe.compare(deed)? {
                Finding::Agreed => {}
                Finding::Adjourned => return Ok(Meeting::Awaited),
                Finding::Alone => return Ok(Meeting::Needless),
                Finding::Quarrel(quarrel) => {
                    self.quarrel(Some(quarrel));
                    return Ok(Meeting::Awaited);
                }
            }
        }
        troupe.meet();
        Ok(Meeting::Held)
    }

    fn quarrel(&mut self, quarrel: Option<Quarrel>) {
        if let Some((company, quarrel)) = self.run.company.as_mut().zip(quarrel) {
            company.quarrel(self.task.stream, quarrel);
        }
    }

    /// As the leader is about to run.
    pub fn cue_followers(&mut self) -> Result<()> {
        let Some(troupe) = &mut self.space.troupe else { return Ok(()) };
        if self.run.company.as_ref().is_some_and(|company| company.has_quarrelled) {
            return Ok(());
        }
        if !troupe.is_together {
            return troupe.release();
        }
        troupe.part();
        if self.task.seek.is_some() {
            return Ok(());
        }
        if troupe.all_wait() || !troupe.patience.favours_reading_ahead() && !self.stopped.has_signal_due()? {
            return troupe.release();
        }
        self.hold_followers();
        Ok(())
    }

    fn hold_followers(&mut self) {
        let Some(troupe) = &mut self.space.troupe else { return };
        troupe.cue = Cue::Hold;
        let reminder = troupe.followers[0].tid;
        self.run.agenda.cancel(reminder);
        self.run.agenda.remind(reminder, now() + LONGEST_HOLD);
    }
}
