//! How long things wait for a meeting. All times are microseconds.
//!
//! They are mostly of processor time: on a busy machine a variant can be slow through no fault of its own.

use std::time::Duration;

use cordon_sys::trace::cpu::process_cpu_time;
use cordon_tracee::Signal;

use super::troupe::Troupe;
use cordon_monitor::now;

/// How long a signal waits for a call before it breaks in. A timer is soon stale, unless a call is known to be near.
const FOR_A_TIMER: u64 = 300;
const FOR_A_SIGNAL: u64 = 20_000;
/// Between two looks at whether a task that keeps the turn is only spinning.
const FIRST_PAUSE: u64 = 10_000;
const LONGEST_PAUSE: u64 = 200_000;
/// A leader that comes back to the monitor this soon is quicker to wait for than to run beside.
const BRIEF: u64 = 400;
/// For how many meetings it is remembered that the leader's agent was of use.
const READING_SPELL: u32 = 8;

/// The processor time of each variant at some moment.
#[derive(Debug)]
pub struct Stopwatch(Vec<Duration>);

impl Stopwatch {
    /// The most that any variant has used since `earlier`.
    pub fn after(&self, Self(earlier): &Self) -> u64 {
        self.0.iter().zip(earlier).map(|(now, then)| now.saturating_sub(*then).as_micros() as u64).max().unwrap_or(0)
    }

    /// The same, where `earlier` is set if it is not.
    fn since(self, earlier: &mut Option<Self>) -> u64 {
        let used = earlier.as_ref().map_or(0, |earlier| self.after(earlier));
        earlier.get_or_insert(self);
        used
    }
}

#[derive(Debug, Default)]
pub struct Patience {
    /// When the variants were last together, and for how long the leader then ran.
    parted: u64,
    stretch: u64,
    reading_spell: u32,
    /// Since a signal, a variant, and another task have been waiting.
    signal: Option<Stopwatch>,
    variant: Option<Stopwatch>,
    turn: Option<Stopwatch>,
    /// The latest signal had to break in, and there has been no call since its handler.
    is_computing: bool,
    next_look: u64,
    pause: u64,
    /// A task has had to be robbed of the turn.
    pub is_unruly: bool,
}

impl Patience {
    pub(super) fn is_parting(&mut self) {
        self.parted = now();
    }

    pub fn has_parted(&mut self) {
        self.stretch = now() - self.parted;
    }

    pub(super) fn has_met(&mut self) {
        let Self { parted, stretch, reading_spell, is_unruly, .. } = *self;
        *self = Self { parted, stretch, reading_spell: reading_spell.saturating_sub(1), is_unruly, ..Self::default() };
    }

    /// The leader has made a call that its agent did or could have.
    pub fn has_read(&mut self) {
        (self.reading_spell, self.is_computing) = (READING_SPELL, false);
    }

    /// A wait has ended, or signals are to treat it as new.
    pub fn has_moved_on(&mut self) {
        self.variant = None;
    }

    pub(super) fn has_delivered(&mut self) {
        self.signal = None;
    }

    pub(super) fn has_resumed_computing(&mut self) {
        self.is_computing = true;
    }

    /// Whether the followers had better let the leader go first.
    pub fn favours_reading_ahead(&self) -> bool {
        self.reading_spell > 0 && self.stretch < BRIEF
    }

    /// Whether it is time to look for a spin. If so, the next look is put off for longer.
    pub fn may_look(&mut self) -> bool {
        let is_due = now() >= self.next_look;
        if is_due {
            self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            self.next_look = now() + self.pause;
        }
        is_due
    }

    pub fn next_look(&self) -> u64 {
        self.next_look
    }
}

impl Troupe {
    pub(super) fn stopwatch(&self) -> Stopwatch {
        let processes = self.lead.map(|lead| lead.process).into_iter().chain(self.followers.iter().map(|it| it.tid));
        Stopwatch(processes.map(|process| process_cpu_time(process.0)).collect())
    }

    /// How much longer a signal is to wait for a meeting.
    pub fn patience_for(&mut self, signal: &Signal) -> u64 {
        let is_urgent = signal.is_timer() && !self.is_kept_waiting() && self.patience.variant.is_none();
        if is_urgent && self.patience.is_computing || self.keeps_signals_waiting() {
            return 0;
        }
        let waited = self.stopwatch().since(&mut self.patience.signal);
        if is_urgent { FOR_A_TIMER } else { FOR_A_SIGNAL }.saturating_sub(waited)
    }

    /// Some variant has been found waiting for another.
    pub fn note_wait(&mut self) {
        if self.patience.variant.is_none() {
            self.patience.variant = Some(self.stopwatch());
        }
    }

    /// Whether a signal for a leader that waits should no longer wait too.
    pub fn keeps_signals_waiting(&self) -> bool {
        self.patience.variant.as_ref().is_some_and(|since| self.stopwatch().after(since) > FOR_A_SIGNAL)
    }

    /// While another task waits for the turn: whether the holder has kept it for too long.
    pub fn has_hogged(&mut self, window: Duration) -> bool {
        let limit = if self.patience.is_unruly { LONGEST_PAUSE } else { window.as_micros() as u64 };
        self.stopwatch().since(&mut self.patience.turn) > limit
    }
}
