//! The followers of one of the leader's address spaces, and when they may run.

use cordon_abi::lockstep::may_lead;
use cordon_abi::{Args, nr};
use cordon_tracee::{Extended, Stop, Stopped, Tid};

use super::band::Band;
use super::deadline::Legs;
use super::follower::{Follower, Stand, shape_of};
use super::handlers::Handlers;
use super::mapping::is_own;
use super::patience::Patience;
use super::seating::Seating;
use super::timers::Timers;
use cordon_monitor::Result;
use cordon_monitor::arch::CpuModel;
use cordon_monitor::layout::Layout;

/// The leader's task that has the turn, or had it last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lead {
    pub tid: Tid,
    pub process: Tid,
    /// Inside the box.
    pub id: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cue {
    Stay,
    /// They stay for a moment: for a signal that the leader is about to take, or so that its agent gets ahead of theirs.
    Hold,
    Go,
}

#[derive(Debug)]
pub struct Troupe {
    pub followers: Vec<Follower>,
    /// The leader's.
    pub band: Band,
    /// `None` once that task has ended.
    pub lead: Option<Lead>,
    /// What the leader came to last.
    pub stand: Stand,
    pub is_together: bool,
    pub cue: Cue,
    /// A copy of the leader's ring.
    pub(super) records: Vec<u8>,
    pub(super) handlers: Handlers,
    pub(super) timers: Timers,
    pub patience: Patience,
    pub(super) legs: Legs,
    pub(super) seating: Option<Seating>,
}

impl Troupe {
    /// `blank` is the state of the vector registers in which programs and handlers start.
    pub fn new(followers: Vec<Follower>, band: Band, lead: Lead, blank: Extended) -> Box<Self> {
        Box::new(Self {
            followers,
            band,
            lead: Some(lead),
            stand: Stand::Call,
            is_together: true,
            cue: Cue::Stay,
            records: Vec::new(),
            handlers: Handlers::new(blank),
            timers: Timers::default(),
            patience: Patience::default(),
            legs: Legs::default(),
            seating: None,
        })
    }

    /// Whether the leader makes a call without the others.
    pub fn is_leaders_own(&self, number: u32, args: &Args, layout: &Layout) -> bool {
        if number == nr::rt_sigreturn { self.handlers.loose > 0 } else { is_own(number, args, layout) }
    }

    /// All have agreed on what the leader does next, which may change what a signal does.
    pub fn meet(&mut self) {
        (self.is_together, self.cue, self.handlers.model) = (true, Cue::Stay, None);
        self.end_waits();
        self.sit_anywhere();
    }

    /// All have come to the same place.
    pub fn end_waits(&mut self) {
        self.patience.has_met();
        self.legs.end_waits(self.handlers.loose);
    }

    /// The leader is about to run, from a point where they are together.
    pub fn part(&mut self) {
        self.patience.is_parting();
        self.legs.begin(self.handlers.loose);
    }

    /// Takes records that the leader's agent has made.
    pub fn publish(&mut self, records: &[u8]) {
        if !records.is_empty() {
            self.records.extend(records);
            self.patience.has_read();
        }
    }

    /// While they are together.
    pub fn empty_ring(&mut self) {
        self.records.clear();
        self.followers.iter_mut().for_each(|follower| follower.feed.empty());
    }

    /// Whether a follower can get no further until the leader comes to the monitor.
    pub fn is_kept_waiting(&self) -> bool {
        self.followers.iter().any(|follower| follower.thread.stand.is_some())
    }

    /// Whether a follower waits at a call that the leader's agent could make by itself.
    pub fn awaits_a_read(&self) -> bool {
        let mut calls = self.followers.iter().filter_map(Follower::call);
        calls.any(|(number, args)| may_lead(number, &shape_of(number, &args)))
    }

    pub fn runs_apart(&self) -> bool {
        !self.is_together && self.cue == Cue::Go
    }

    pub fn all_wait(&self) -> bool {
        self.followers.iter().all(|follower| follower.thread.stand.is_some())
    }

    /// Lets each follower go as far as it can.
    pub fn release(&mut self) -> Result<()> {
        self.cue = Cue::Go;
        self.is_together &= self.all_wait();
        self.advance()
    }

    /// Does for each follower what needs no meeting, and resumes it if it may run.
    pub fn advance(&mut self) -> Result<()> {
        for follower in self.followers.iter_mut().filter(|_| self.lead.is_some()) {
            let (is_waiting, depth) = (follower.thread.stand.is_some(), follower.loose_handlers);
            match follower.call() {
                Some((nr::rt_sigreturn, _)) if depth > 0 => {
                    follower.leave_handler()?;
                    self.legs.end_waits(depth);
                }
                // This is no progress: it can go on for ever.
                Some((number, args)) if is_own(number, &args, &follower.image.layout) => {
                    let result = follower.rearrange(number, &args)?;
                    follower.answer(result)?;
                }
                _ => {
                    follower.follow(&self.records)?;
                    if is_waiting && follower.thread.stand.is_none() {
                        self.legs.end_waits(depth);
                    }
                }
            }
            if follower.thread.stand.is_none() && self.cue == Cue::Go {
                follower.feed.send(&self.records, &follower.memory);
                follower.resume()?;
                if is_waiting {
                    self.patience.has_moved_on();
                }
            }
        }
        Ok(())
    }

    /// Takes a follower's stop, and leaves it stopped.
    pub fn stopped(&mut self, stopped: Stopped, stop: Stop, processor: &mut CpuModel) -> Result<()> {
        let follower = self.followers.iter_mut().find(|follower| follower.tid == stopped.tid());
        follower.map_or(Ok(()), |follower| follower.stopped(stopped, stop, processor))
    }

    /// Stops the followers wherever they are.
    pub fn halt(&mut self, processor: &mut CpuModel) -> Result<()> {
        self.cue = Cue::Stay;
        self.followers.iter().filter(|it| it.is_running()).try_for_each(|it| it.tid.interrupt())?;
        self.followers.iter_mut().filter(|it| it.is_running()).try_for_each(|it| it.await_stop(processor))
    }

    /// Halts the followers, and returns whether all are between the same two calls as the leader.
    pub fn gather(&mut self, processor: &mut CpuModel) -> Result<bool> {
        self.halt(processor)?;
        self.advance()?;
        let is_level = |it: &Follower| (it.feed.cursor, it.loose_handlers) == (self.records.len(), self.handlers.loose);
        Ok(self.followers.iter().all(|follower| is_level(follower) && !follower.is_in_agent()))
    }

    /// Has the followers play the task that now has the turn.
    pub fn switch_to(&mut self, lead: Lead, processor: &mut CpuModel) -> Result<()> {
        if self.lead == Some(lead) {
            return Ok(());
        }
        // They are apart only if the task that they played was killed.
        if !std::mem::replace(&mut self.is_together, true) {
            self.halt(processor)?;
            for follower in &mut self.followers {
                follower.feed.move_to(self.records.len());
                follower.loose_handlers = self.handlers.loose;
            }
        }
        self.handlers.forget_task();
        let from = self.lead.replace(lead).map(|from| from.id);
        self.cue = Cue::Stay;
        self.followers.iter_mut().try_for_each(|follower| follower.switch(from, lead.id))
    }

    /// Follows the call that has made `child`, and returns the troupe of a new address space. `told` is what the kernel
    /// has stored for the parent.
    pub fn spawn(&mut self, child: Lead, flags: u64, told: &[u8]) -> Result<Option<Box<Self>>> {
        let forks = self.followers.iter_mut().filter_map(|it| it.spawn(child.id, flags, told).transpose());
        let forks = forks.collect::<Result<Vec<_>>>()?;
        Ok((!forks.is_empty()).then(|| {
            let fresh = Self::new(forks, self.band.clone(), child, Extended::default());
            Box::new(Self { records: self.records.clone(), handlers: self.handlers.clone(), ..*fresh })
        }))
    }

    /// It may be told twice.
    pub fn end_task(&mut self, id: u32) {
        let is_current = self.lead.take_if(|lead| lead.id == id).is_some();
        self.followers.iter_mut().for_each(|follower| follower.end_task(id, is_current));
    }
}
