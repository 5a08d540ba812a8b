//! What the loop does for followers between the leader's steps.

use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use cordon_tracee::{Report, Tid, halt, if_alive, procfs, signal_bit};

use crate::space::Space;
use crate::task::{State, Task};
use crate::{Recorder, Stream, unless_gone};
use cordon_lockstep::Leader;
use cordon_lockstep::meeting::{Deed, Quarrel};
use cordon_lockstep::troupe::{Cue, Lead, Troupe};
use cordon_monitor::arch::CpuModel;
use cordon_monitor::{Error, Result, now};

/// About how many microseconds the agent needs to finish a call.
const AGENTS_CALL: u64 = 50;

impl Recorder<'_> {
    pub fn stream_followed_by(&self, tid: Tid) -> Option<Stream> {
        self.company.as_ref()?.stream_followed_by(tid)
    }

    fn troupe(&mut self, stream: Stream) -> Option<(&mut Troupe, &mut CpuModel)> {
        Some((self.spaces.get_mut(&stream)?.troupe.as_mut()?, &mut self.processor))
    }

    pub fn follower_reported(&mut self, report: Report) -> Result<()> {
        let Some(stream) = self.stream_followed_by(report.tid()) else { return Ok(()) };
        let Report::Stopped(stopped, stop) = report else {
            return Err(Error::Variant("a variant was killed\nif memory ran out, run fewer variants".into()));
        };
        self.troupe(stream).map_or(Ok(()), |(troupe, processor)| troupe.stopped(stopped, stop, processor))?;
        self.tend(stream)
    }

    /// For a reminder under a follower's id: the leader has not come back as soon as was hoped.
    pub fn recall_leader(&mut self, tid: Tid) -> Result<()> {
        let Some(stream) = self.stream_followed_by(tid) else { return Ok(()) };
        match self.troupe(stream) {
            // Only its next step can tell whether it has taken a signal.
            Some((&mut Troupe { cue: Cue::Hold, lead: Some(lead), .. }, _)) => Ok(lead.tid.interrupt()?),
            Some((troupe, _)) if troupe.runs_apart() => self.tend(stream),
            _ => Ok(()),
        }
    }

    /// Takes the followers as far as they can go, and holds the meeting if all have come to it.
    fn tend(&mut self, stream: Stream) -> Result<()> {
        let Some(mut space) = self.spaces.remove(&stream) else { return Ok(()) };
        let fed = self.feed(&mut space);
        self.spaces.insert(stream, space);
        match fed? {
            Some(lead) => self.reconvene(lead.tid),
            None => Ok(()),
        }
    }

    /// Returns the leader's task if all the followers wait for it.
    fn feed(&mut self, space: &mut Space) -> Result<Option<Lead>> {
        let Some(lead) = space.troupe.as_ref().and_then(|troupe| troupe.lead) else { return Ok(None) };
        let is_running = self.tasks.get(&lead.tid).is_some_and(|task| matches!(task.state, State::Running));
        space.memory.through = lead.tid;
        let mut advance = |space: &mut Space, drains: bool| {
            if drains && is_running {
                self.drain(lead.id, space, true)?;
            }
            let Some(troupe) = &mut space.troupe else { return Ok(false) };
            self.take_ticks(troupe, lead)?;
            troupe.advance().map(|()| is_running && troupe.is_kept_waiting())
        };
        // A follower that is ahead even of the leader's agent would not hear of its next call.
        if advance(space, false)? && advance(space, true)? && space.agent.is_on() {
            space.agent.switch_off(&space.memory);
            // The agent may be in the midst of that call, often because the monitor has taken its processor.
            if advance(space, true)?
                && let Some(troupe) = space.troupe.as_ref().filter(|troupe| troupe.awaits_a_read())
            {
                self.agenda.remind(troupe.followers[0].tid, now() + AGENTS_CALL);
            }
        }
        Ok(space.troupe.as_ref().is_some_and(|troupe| troupe.all_wait()).then_some(lead))
    }

    /// Sends the leader each signal that the followers' timers have voted for.
    fn take_ticks(&mut self, troupe: &mut Troupe, lead: Lead) -> Result<()> {
        for expiry in troupe.count_votes() {
            let is_blocked = |task: &Task| task.signal_mask & signal_bit(expiry.signal.number()) != 0;
            let threads = self.tasks.values_mut().filter(|task| task.process == lead.process);
            let threads = threads.filter(|task| expiry.target.is_none_or(|target| target == task.id));
            threads
                .min_by_key(|it| (is_blocked(it), it.tid != lead.tid))
                .map_or(Ok(()), |it| it.raise(expiry.signal))?;
        }
        Ok(())
    }

    /// Takes the stop again at which a task waits for a meeting, if it does.
    pub fn reconvene(&mut self, tid: Tid) -> Result<()> {
        let Some(task) = self.tasks.get_mut(&tid) else { return Ok(()) };
        match std::mem::replace(&mut task.state, State::InKernel) {
            State::Meeting(stopped, stop) => return self.step(*stopped, Some(stop)),
            other => task.state = other,
        }
        Ok(())
    }

    /// At each tick.
    pub fn watch_followers(&mut self) -> Result<()> {
        let Some(company) = self.company.as_mut().filter(|company| !company.has_quarrelled) else { return Ok(()) };
        company.check_memory(now())?;
        let window = company.rules.window;
        let is_apart = |space: &Space| space.troupe.as_ref().is_some_and(|troupe| troupe.runs_apart());
        for stream in Vec::from_iter(self.spaces.values().filter(|space| is_apart(space)).map(|space| space.stream)) {
            unless_gone(self.tend(stream).and_then(|()| self.watch_window(stream, window)))?;
        }
        Ok(())
    }

    fn watch_window(&mut self, stream: Stream, window: Duration) -> Result<()> {
        let Some(Space { troupe: Some(troupe), memory, .. }) = self.spaces.get_mut(&stream).map(AsMut::as_mut) else {
            return Ok(());
        };
        let Some(task) = troupe.lead.and_then(|lead| self.tasks.get(&lead.tid)) else { return Ok(()) };
        let meeting = if let State::Meeting(stopped, _) = &task.state { Some(stopped) } else { None };
        if troupe.is_together || meeting.is_none() && !troupe.is_kept_waiting() {
            return Ok(());
        }
        troupe.note_wait();
        if !troupe.is_overdue(window) {
            // It may have a signal to take meanwhile.
            return self.reconvene(task.tid);
        }
        let deed = meeting.map_or(Deed::Computing, |stopped| Deed::at(troupe.stand, &stopped.registers, memory));
        if let Some(company) = &mut self.company {
            company.quarrel(stream, troupe.give_up(deed, &mut self.processor)?);
        }
        Ok(())
    }

    /// After a quarrel, keeps the box halted and its log up to date until it is killed.
    pub fn await_verdict(&mut self) -> Result<()> {
        let Some(company) = &mut self.company else { return Ok(()) };
        if self.tasks.is_empty() {
            company.disband();
        }
        let (window, Some((stream, quarrel))) = (company.rules.window, company.untold_quarrel()) else { return Ok(()) };
        self.sound(stream, quarrel, window)?;
        while !self.surroundings.is_killed() {
            self.observer.as_ref().map(|observer| observer.may_resume());
            self.drain_running()?;
            self.journal.tick()?;
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    fn sound(&mut self, stream: Stream, Quarrel { lead, deeds }: Quarrel, window: Duration) -> Result<()> {
        let halted = halt(&Vec::from_iter(self.tasks.keys().copied()));
        self.drain_running()?;
        let lost = || Error::Variant("the variants disagreed, and ended before that could be looked into".into());
        let task = lead.and_then(|lead| self.tasks.get(&lead.tid)).ok_or_else(lost)?;
        let Space { troupe, layout, .. } = &mut **self.spaces.get_mut(&stream).ok_or_else(lost)?;
        let leader = Leader {
            thread: halted.into_iter().find(|it| it.tid == task.tid),
            program: if_alive(procfs::link(task.tid, "exe"))?.flatten().unwrap_or_default().into_os_string().into_vec(),
            layout,
            pid: task.pid,
            task: task.id,
        };
        let troupe = troupe.as_mut().ok_or_else(lost)?;
        let explained = troupe.halt(&mut self.processor).and_then(|()| troupe.explain(&deeds, leader, window));
        let divergence = explained.map_err(|error| if error.is_gone() { lost() } else { error })?;
        if let Some(report) = &self.on_divergence {
            report(divergence);
        }
        Ok(())
    }
}
