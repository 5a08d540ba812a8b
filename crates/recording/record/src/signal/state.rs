//! One task's signals, as a state machine that touches no task.
//!
//! ```text
//!             begin_entry              entered_handler
//!   Running --------------> Entering -----------------> Running (in the handler)
//!      ^                       ^                           | returned_from_handler
//!      | reach_event           | begin_entry               v
//!      +-----------------------+---------------------- Returned <-----------+
//!                                                          | throttle       | unthrottle
//!                                                          +--> Throttled --+
//! ```
//!
//! `reach_event` leads to `Running` from every phase.

use cordon_tracee::{Signal, signal_bit};

/// Lower signals are not queued: one that is pending absorbs the next.
const FIRST_REAL_TIME: i32 = 32;
/// A raised signal that was merged with another, or taken by `sigwait`, never comes back for its details.
const MOST_RAISED: usize = 256;
/// How many timer signals a leader takes with no instruction between their handlers.
const MOST_IN_A_ROW: u8 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Running,
    /// It has been resumed with `signal`, and will stop again once the kernel has built the frame.
    Entering { signal: Signal, had_returned: bool },
    /// It has had no event since it returned from a handler.
    Returned,
    /// Signals have kept it from getting anywhere. The kernel's mask blocks them too until the next event.
    Throttled,
}

/// Where a signal has found a task.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub is_at_event: bool,
    pub has_followers: bool,
    pub is_logged: bool,
}

#[derive(Debug, Default)]
pub struct SignalState {
    phase: Phase,
    /// The signals that the program believes to be blocked.
    mask: u64,
    /// Signals that arrived where replay could not find the task.
    deferred: Vec<Signal>,
    /// Those that have been sent again, and whose details the kernel no longer has.
    raised: Vec<Signal>,
    /// How many timer signals it has taken with no instruction between their handlers.
    in_a_row: u8,
    /// The ignored signals of timers that it has taken since its last syscall.
    pub ignored_timers: u64,
}

impl SignalState {
    pub fn mask(&self) -> u64 {
        self.mask
    }

    pub fn set_mask(&mut self, mask: u64) {
        self.mask = mask;
    }

    pub fn blocks(&self, signal: i32) -> bool {
        self.mask & signal_bit(signal) != 0
    }

    /// Keeps a signal for the task's next event. It merges with an earlier one as it would in the kernel.
    pub fn defer(&mut self, signal: Signal) {
        let merges = |it: &&mut Signal| {
            it.number() == signal.number() && (it.number() < FIRST_REAL_TIME || it.is_of_same_timer(&signal))
        };
        match self.deferred.iter_mut().find(merges) {
            Some(earlier) => earlier.absorb(&signal),
            None => self.deferred.push(signal),
        }
    }

    pub fn deferred(&self) -> &[Signal] {
        &self.deferred
    }

    pub fn is_deferred(&self, signal: i32) -> bool {
        self.deferred.iter().any(|it| it.number() == signal)
    }

    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub fn take_deferred(&mut self) -> Vec<Signal> {
        std::mem::take(&mut self.deferred)
    }

    /// Keeps the details of a signal that the recorder is about to send to the task.
    pub fn note_raised(&mut self, signal: Signal) {
        if self.raised.len() >= MOST_RAISED {
            self.raised.remove(0);
        }
        self.raised.push(signal);
    }

    /// If the recorder sent the signal that has `arrived`, returns what it stands for.
    pub fn take_raised(&mut self, arrived: &Signal) -> Option<Signal> {
        // The recorder is outside the box, so its id there is 0.
        if arrived.code() != libc::SI_TKILL || arrived.sender() != 0 {
            return None;
        }
        let index = self.raised.iter().position(|it| it.number() == arrived.number())?;
        Some(self.raised.remove(index))
    }

    /// The task is about to be resumed into the handler of `signal`. It must not be throttled.
    pub fn begin_entry(&mut self, signal: Signal) {
        self.phase = Phase::Entering { signal, had_returned: self.has_just_returned() };
    }

    /// Call this at each stop for a signal. Returns the one whose handler the task was entering, which it has done if
    /// this stop is a SIGTRAP.
    pub fn end_entry(&mut self) -> Option<Signal> {
        let Phase::Entering { signal, had_returned } = self.phase else { return None };
        self.phase = if had_returned { Phase::Returned } else { Phase::Running };
        Some(signal)
    }

    pub fn entered_handler(&mut self, mask: u64) {
        (self.phase, self.mask) = (Phase::Running, mask);
    }

    pub fn returned_from_handler(&mut self, mask: u64) {
        (self.phase, self.mask) = (Phase::Returned, mask);
    }

    fn has_just_returned(&self) -> bool {
        matches!(self.phase, Phase::Returned | Phase::Throttled | Phase::Entering { had_returned: true, .. })
    }

    /// Whether a fresh signal has come too soon after a handler, and must wait for the program to get somewhere. A
    /// timer that is faster than the recorder would otherwise never let the program run.
    pub fn is_too_soon(&mut self, signal: &Signal, arrival: Arrival) -> bool {
        let is_in_a_row = self.has_just_returned() && matches!(signal.code(), libc::SI_KERNEL | libc::SI_TIMER);
        // Variants may catch up first. With every CPU busy, a wait can last until the kernel's next tick. Another
        // signal is due by then, which would wait likewise, and so on for ever.
        let catches_up = arrival.has_followers && arrival.is_at_event && self.in_a_row < MOST_IN_A_ROW;
        self.in_a_row = if is_in_a_row && catches_up { self.in_a_row + 1 } else { 0 };
        is_in_a_row && !catches_up && (arrival.is_at_event || arrival.is_logged)
    }

    /// The caller has blocked signals in the kernel's mask only, such as one that [came too soon](Self::is_too_soon).
    pub fn throttle(&mut self) {
        self.phase = Phase::Throttled;
    }

    pub fn is_throttled(&self) -> bool {
        self.phase == Phase::Throttled
    }

    /// Ends any throttling. If there was some, returns the mask that the kernel must be given back.
    #[must_use]
    pub fn unthrottle(&mut self) -> Option<u64> {
        if !self.is_throttled() {
            return None;
        }
        self.phase = Phase::Returned;
        Some(self.mask)
    }

    /// The task has come to an event. Returns the same as [`Self::unthrottle`].
    #[must_use]
    pub fn reach_event(&mut self) -> Option<u64> {
        let mask = self.unthrottle();
        self.phase = Phase::Running;
        mask
    }
}

#[cfg(test)]
mod tests {
    use libc::{SIGALRM, SIGUSR1};

    use super::*;

    const RECORDED: Arrival = Arrival { is_at_event: true, has_followers: false, is_logged: true };
    const MASK: u64 = signal_bit(SIGUSR1);

    fn tick() -> Signal {
        Signal::from_kernel(SIGALRM)
    }

    /// A signal as `tkill` from the process `sender` gives it.
    fn sent(number: i32, sender: i32) -> Signal {
        let mut signal = Signal::from_kernel(number);
        signal.0[8..12].copy_from_slice(&libc::SI_TKILL.to_le_bytes());
        signal.0[16..20].copy_from_slice(&sender.to_le_bytes());
        signal
    }

    /// Takes a task through a whole handler, whose `rt_sigreturn` is an event.
    fn handle(state: &mut SignalState) {
        state.begin_entry(tick());
        assert_eq!(state.end_entry(), Some(tick()));
        state.entered_handler(!0);
        assert_eq!(state.reach_event(), None);
        state.returned_from_handler(MASK);
    }

    #[test]
    fn deferred_signals_merge_as_pending_ones_do() {
        let mut state = SignalState::default();
        let timer = |id| Signal::from_timer(40, id, 0);
        for signal in [tick(), tick(), sent(40, 7), sent(40, 7), timer(1), timer(2), timer(1)] {
            state.defer(signal);
        }
        assert_eq!(Vec::from_iter(state.take_deferred().iter().map(Signal::number)), [SIGALRM, 40, 40, 40, 40]);
        assert!(!state.has_deferred());
    }

    #[test]
    fn only_the_recorders_own_signal_gets_the_original_details_back_and_only_once() {
        let mut state = SignalState::default();
        state.note_raised(tick());
        let arrivals = [tick(), sent(SIGALRM, 7), sent(SIGUSR1, 0), sent(SIGALRM, 0), sent(SIGALRM, 0)];
        assert_eq!(arrivals.map(|it| state.take_raised(&it)), [None, None, None, Some(tick()), None]);
    }

    #[test]
    fn raised_signals_that_never_arrive_are_forgotten() {
        let mut state = SignalState::default();
        state.note_raised(tick());
        for _ in 0..MOST_RAISED {
            state.note_raised(Signal::from_kernel(SIGUSR1));
        }
        assert_eq!((state.raised.len(), state.take_raised(&sent(SIGALRM, 0))), (MOST_RAISED, None));
    }

    #[test]
    fn a_timer_that_outruns_its_handler_is_throttled_until_the_next_event() {
        let mut state = SignalState::default();
        assert!(!state.is_too_soon(&tick(), RECORDED));
        handle(&mut state);
        assert!(!state.is_too_soon(&sent(SIGUSR1, 7), RECORDED));
        assert!(state.is_too_soon(&tick(), RECORDED));
        state.throttle();
        assert_eq!([state.reach_event(), state.reach_event()], [Some(MASK), None]);
        assert!(!state.is_too_soon(&tick(), RECORDED));
    }

    #[test]
    fn unthrottling_is_no_event() {
        let mut state = SignalState::default();
        handle(&mut state);
        state.throttle();
        assert_eq!([state.unthrottle(), state.unthrottle()], [Some(MASK), None]);
        assert!(state.is_too_soon(&tick(), RECORDED));
    }

    #[test]
    fn a_leader_may_catch_up_with_a_few_signals_in_a_row() {
        let mut state = SignalState::default();
        let too_soon = [(); 5].map(|()| {
            handle(&mut state);
            state.is_too_soon(&tick(), Arrival { has_followers: true, ..RECORDED })
        });
        assert_eq!(too_soon, [false, false, false, true, false]);
    }

    #[test]
    fn an_entry_that_fails_leaves_the_task_as_it_was() {
        let mut state = SignalState::default();
        handle(&mut state);
        state.begin_entry(tick());
        assert_eq!([state.end_entry(), state.end_entry()], [Some(tick()), None]);
        assert!(state.is_too_soon(&tick(), RECORDED));
    }

    #[test]
    fn a_trap_after_an_event_is_not_taken_for_the_entry_into_a_handler() {
        let mut state = SignalState::default();
        state.begin_entry(tick());
        assert_eq!((state.reach_event(), state.end_entry()), (None, None));
    }
}
