//! Signals, and other tasks that want the turn, while the variants are apart.

use cordon_tracee::Register::Rip;
use cordon_tracee::procfs::Status;
use cordon_tracee::{Signal, Stop, Tid, Until, signal_bit};

use crate::schedule::GRACE;
use crate::step::{Next, Step};
use crate::task::State;
use cordon_lockstep::Signals;
use cordon_lockstep::handlers::Delivery;
use cordon_lockstep::spin::spins;
use cordon_lockstep::swift::Progress;
use cordon_monitor::arch::frame::Frame;
use cordon_monitor::{Result, now};

impl Step<'_, '_> {
    fn signals(&self) -> Signals {
        self.run.company.as_ref().map_or(Signals::AtCalls, |company| company.rules.signals)
    }

    /// Whether the leader is to take a signal that it catches. A timer's may be outvoted.
    pub fn vote_for(&mut self, signal: &Signal) -> bool {
        self.space.troupe.as_mut().is_none_or(|troupe| troupe.vote_for(signal))
    }

    /// For a leader that waits at a call.
    pub(super) fn has_signal_to_take(&self) -> Result<bool> {
        if self.signals() != Signals::AtCalls {
            return Ok(!self.task.deferred.is_empty() || self.stopped.has_signal_due()?);
        }
        Ok(Status::of(self.task.tid).map(|status| status.due().any(|signal| !status.catches(signal)))?)
    }

    /// How much longer a signal is to wait for a call. `None` if it is to wait for as long as that takes.
    fn patience_for(&mut self, signal: &Signal) -> Option<u64> {
        match self.signals() {
            Signals::AtCalls => None,
            Signals::Synchronous => self.space.troupe.as_mut().map(|troupe| troupe.patience_for(signal)),
        }
    }

    /// Whether a signal is to be delivered although the variants are apart. If so, the followers have been halted.
    pub fn breaks_in(&mut self, signal: &Signal) -> Result<bool> {
        let Some(patience) = self.patience_for(signal) else { return Ok(false) };
        let can_stop = if self.run.journal.is_kept() { self.is_unmoved() } else { !self.is_in_agent() };

        let Some(troupe) = &mut self.space.troupe else { return Ok(false) };
        if patience == 0 && can_stop && troupe.gather(&mut self.run.processor)? {
            troupe.is_together = false;
            self.come_to_rest()?;
            return Ok(true);
        }
        // A leader that has read ahead cannot share a signal yet. It is to wait at its call, and not back off again at once.
        if patience == 0 && can_stop && !troupe.is_kept_waiting() {
            troupe.patience.has_moved_on();
        }
        self.task.summoned = true;
        self.run.agenda.remind(self.task.tid, now() + if can_stop { patience.max(GRACE) } else { patience });
        Ok(false)
    }

    /// Gives the followers the signal whose handler the leader has entered.
    pub fn share_signal(&mut self, signal: Signal, frame: &Frame) -> Result<()> {
        let handler = self.stopped.registers[Rip];
        let Some(troupe) = &mut self.space.troupe else { return Ok(()) };
        let quarrel =
            troupe.enter_handler(Delivery { signal, frame: frame.clone(), handler, mask: self.task.signal_mask })?;
        self.quarrel(quarrel);
        Ok(())
    }

    /// Gives every variant a signal that has broken in before, if that needs no help from the kernel.
    pub fn share_swiftly(&mut self, signal: Signal) -> Result<bool> {
        // The kernel may yet restart a call, and replay knows only the kernel's frames.
        let is_in_call = self.stopped.registers.syscall_number() as i32 >= 0;
        let is_possible = self.space.agent.present && !is_in_call && !self.run.journal.is_kept();
        let Some(troupe) = self.space.troupe.as_mut().filter(|_| is_possible) else { return Ok(false) };
        let leader = (&mut self.stopped.registers, &self.space.memory);
        let Some(model) = troupe.enter_swiftly(&signal, self.task.signal_mask, leader) else { return Ok(false) };
        let quarrel = troupe.follow_swiftly(&model, signal)?;
        self.quarrel(quarrel);
        Ok(true)
    }

    /// Hands a swift handler that has not returned over to the kernel. Says what comes next if that is all of the stop.
    pub fn settle_swift(&mut self, stop: Option<Stop>) -> Result<Option<Next>> {
        let (registers, memory) = (&mut self.stopped.registers, &self.space.memory);
        let troupe = self.space.troupe.as_mut().filter(|_| !matches!(stop, Some(Stop::Exiting(_))));
        let Some((progress, mask)) = troupe.and_then(|it| it.settle_swift(registers, memory)) else { return Ok(None) };
        self.stopped.set_signal_mask(mask)?;
        self.task.signal_mask = mask;
        Ok(match stop {
            Some(Stop::Signal(signal)) if signal.is_fault() && progress == Progress::Diverted => {
                self.undo_forced(signal.number())?;
                Some(Next::Run(Until::Event))
            }
            Some(Stop::Signal(signal)) if !signal.is_fault() && mask & signal_bit(signal.number()) != 0 => {
                Some(self.put_back(signal)?)
            }
            _ => None,
        })
    }

    /// Makes a signal pending again that the leader has taken although it should have been blocked.
    fn put_back(&mut self, signal: Signal) -> Result<Next> {
        if signal.timer().is_none() {
            self.task.state = State::Running;
            return Ok(Next::Deliver(signal, Until::Event));
        }
        // The kernel would drop it if its timer had expired again meanwhile, and count no overrun.
        if self.vote_for(&signal) {
            self.task.raise(signal)?;
        }
        Ok(Next::Run(Until::Event))
    }

    /// Whether a leader that was interrupted while the variants are apart is to stop there. If not, it is looked at
    /// again for as long as it is wanted.
    pub fn stops_apart(&mut self) -> Result<bool> {
        let waiting = self.task.deferred.clone();
        let patience = waiting.iter().filter_map(|signal| self.patience_for(signal)).min();
        if self.task.summoned && (patience == Some(0) || self.is_checkpoint_due() || self.gives_way()?) {
            return Ok(true);
        }
        let is_turn_wanted = !self.group().queue.is_empty();
        let look = self.space.troupe.as_ref().filter(|_| is_turn_wanted).map(|troupe| troupe.patience.next_look());
        self.task.summoned &= is_turn_wanted || !waiting.is_empty();
        if let Some(time) = patience.map(|patience| now() + patience).into_iter().chain(look).min() {
            self.run.agenda.remind(self.task.tid, time.max(now() + GRACE));
        }
        Ok(false)
    }

    /// Whether the turn may change hands here. If so, the variants count as together.
    fn gives_way(&mut self) -> Result<bool> {
        let waiters = Vec::from_iter(self.group().queue.iter().copied());
        let Some(window) = self.run.company.as_ref().map(|company| company.rules.window) else { return Ok(false) };
        if waiters.is_empty() || !self.space.troupe.as_mut().is_some_and(|troupe| troupe.patience.may_look()) {
            return Ok(false);
        }
        let is_ending = waiters.into_iter().any(|waiter| self.is_doomed(waiter));
        let is_spinning = !is_ending && spins(&mut self.stopped, &self.space.memory)?;
        self.undo_forced(libc::SIGTRAP)?;
        let Some(troupe) = &mut self.space.troupe else { return Ok(false) };
        let has_hogged = troupe.has_hogged(window) && !troupe.is_kept_waiting();
        if !(is_ending || is_spinning || has_hogged) || !troupe.gather(&mut self.run.processor)? {
            return Ok(false);
        }
        let is_harmless = is_ending || is_spinning && troupe.all_spin()?;
        if !is_harmless && !has_hogged {
            return Ok(false);
        }
        troupe.is_together = true;
        troupe.end_waits();
        if !is_harmless {
            troupe.patience.is_unruly = true;
            self.run.warn_once(format!(
                "a thread computed for {window:?} while another waited, so it was stopped at a different point in each \
                 variant\nif that raises a false alarm, give a longer --window"
            ));
        }
        Ok(true)
    }

    /// Whether a task needs the turn only to end or stop its process.
    fn is_doomed(&self, waiter: Tid) -> bool {
        let taken = match self.run.tasks.get(&waiter).map(|task| &task.state) {
            Some(State::Parked(_, Some(Stop::JobControl))) => return true,
            Some(State::Parked(_, Some(Stop::Signal(signal)))) => Some(signal.number()),
            _ => None,
        };
        cordon_tracee::defer(Status::of(waiter))
            .is_some_and(|it| it.due().chain(taken).any(|signal| !it.catches(signal) && !it.ignores(signal)))
    }
}
