//! The audit gate's state machine. It has no locks, clock or I/O, so tests can put it through any interleaving.
//!
//! ```text
//!            open            begin_closing             finish_closing
//!   Closed ───────> Open ─────────────────> Closing ──────────────────> Closed
//!                    ^                         │
//!                    └──────── open ───────────┘  (a machine that was rolled back)
//! ```

use crate::trigger::Trigger;

/// How many bytes of refused output are kept as evidence for one alarm.
const MAX_EVIDENCE: usize = 256 << 10;
/// Each piece counts for at least this much of that, which bounds their number too.
const MIN_PIECE_COST: usize = 1 << 10;

/// Why the gate is not open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Nothing is being guarded: the run has not begun, or is over.
    Idle,
    Alarm,
    /// The guard cannot audit.
    Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Open,
    /// Output is refused, and the thread that closed the gate is still reporting why.
    Closing(Cause),
    Closed(Cause),
}

/// Identifies one period in which the gate is open. Output that was offered in one is never released in another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generation(u64);

/// A claim on an audit that begins after the ticket was issued. It holds that audit's number.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(u64);

/// What the holder of a ticket must do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Run an audit, call [`State::finish_audit`], and ask again.
    Audit(Trigger),
    /// Wait for the audit that is under way, and ask again.
    Wait,
    /// The audit has finished, or the gate is closed and needs none.
    Done,
}

/// What becomes of a batch of output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Release,
    /// The guard must fail for this reason. Ask again afterwards.
    Fail(String),
    /// The gate is closing. Ask again when it has closed, so that the alarm is stored before what it withheld.
    Wait,
    /// Drop the batch, and add it to the alarm's evidence.
    Withhold,
    /// Drop the batch. There is no alarm to list it, so a note must say that it was lost.
    Discard,
}

#[derive(Debug)]
pub struct State {
    phase: Phase,
    generation: Generation,
    audits_started: u64,
    audits_finished: u64,
    /// The most thorough kind of audit that a ticket for the next one has asked for.
    next_trigger: Trigger,
    /// Why no audit can vouch for further output, if something has ended without one.
    doubt: Option<String>,
    evidence_spent: usize,
}

impl State {
    /// Makes a gate that is closed until [`Self::open`] is called.
    pub fn new() -> Self {
        Self {
            phase: Phase::Closed(Cause::Idle),
            generation: Generation::default(),
            audits_started: 0,
            audits_finished: 0,
            next_trigger: Trigger::Output,
            doubt: None,
            evidence_spent: 0,
        }
    }

    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// Opens the gate at the start of a run, or in place of [`Self::finish_closing`] after a rollback. It has no effect
    /// on a gate that has failed, or that an alarm has closed for good.
    pub fn open(&mut self) {
        if matches!(self.phase, Phase::Closed(Cause::Idle) | Phase::Closing(Cause::Alarm)) {
            self.phase = Phase::Open;
            self.generation.0 += 1;
        }
    }

    /// Returns false if the gate is not open. Of several threads that find something, only the first reports it.
    pub fn begin_closing(&mut self, cause: Cause) -> bool {
        if !self.is_open() {
            return false;
        }
        self.phase = Phase::Closing(cause);
        if cause == Cause::Alarm {
            self.evidence_spent = 0;
        }
        true
    }

    pub fn finish_closing(&mut self) {
        if let Phase::Closing(cause) = self.phase {
            self.phase = Phase::Closed(cause);
        }
    }

    /// Records that something ended without its final audit. The first reason is kept.
    pub fn cast_doubt(&mut self, reason: String) {
        self.doubt.get_or_insert(reason);
    }

    /// Asks for an audit. The one under way does not count, since it may have passed the memory that matters.
    pub fn request_audit(&mut self, trigger: Trigger) -> Ticket {
        self.next_trigger = self.next_trigger.more_thorough(trigger);
        Ticket(self.audits_started + 1)
    }

    pub fn step(&mut self, ticket: Ticket) -> Step {
        if !self.is_open() || self.audits_finished >= ticket.0 {
            Step::Done
        } else if self.audits_started > self.audits_finished {
            Step::Wait
        } else {
            self.audits_started += 1;
            Step::Audit(std::mem::replace(&mut self.next_trigger, Trigger::Output))
        }
    }

    pub fn finish_audit(&mut self) {
        self.audits_finished = self.audits_started;
    }

    /// Decides on a batch that was offered in the generation `offered_in`, and has had any audit that it needs.
    ///
    /// Doubt fails the guard only if the batch has bytes. A run that is ending anyway may have no more of those.
    pub fn decide(&self, offered_in: Generation, has_bytes: bool) -> Decision {
        match (self.phase, &self.doubt) {
            (Phase::Closing(_), _) => Decision::Wait,
            (Phase::Closed(Cause::Failure), _) => Decision::Discard,
            (Phase::Closed(Cause::Alarm), _) => Decision::Withhold,
            (Phase::Open, Some(reason)) if has_bytes => Decision::Fail(reason.clone()),
            (Phase::Open, None) if offered_in == self.generation => Decision::Release,
            (Phase::Open | Phase::Closed(Cause::Idle), _) => Decision::Withhold,
        }
    }

    /// Charges a refused piece to the evidence, and returns how many of its bytes to keep. `None` once that is full.
    pub fn reserve_evidence(&mut self, length: usize) -> Option<usize> {
        let room = MAX_EVIDENCE.checked_sub(self.evidence_spent).filter(|room| *room > 0)?;
        let kept = length.min(room);
        self.evidence_spent += kept.max(MIN_PIECE_COST);
        Some(kept)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn open() -> State {
        let mut state = State::new();
        state.open();
        state
    }

    #[test]
    fn nothing_offered_before_the_run_began_is_released() {
        let mut state = State::new();
        let early = state.generation();
        assert_eq!(state.decide(early, true), Decision::Withhold);
        state.open();
        assert_eq!(state.decide(early, true), Decision::Withhold);
        assert_eq!(state.decide(state.generation(), true), Decision::Release);
    }

    #[test]
    fn those_who_come_during_an_audit_share_the_next() {
        let mut state = open();
        let first = state.request_audit(Trigger::Output);
        assert_eq!(state.step(first), Step::Audit(Trigger::Output));
        let [second, third] = [(); 2].map(|()| state.request_audit(Trigger::Output));
        assert_eq!(state.step(second), Step::Wait);
        state.finish_audit();
        assert_eq!(state.step(third), Step::Audit(Trigger::Output));
        assert_eq!([state.step(first), state.step(second)], [Step::Done, Step::Wait]);
        state.finish_audit();
        assert_eq!([state.step(second), state.step(third)], [Step::Done; 2]);
    }

    #[test]
    fn steady_output_cannot_crowd_out_an_epochs_audit() {
        let mut state = open();
        let epoch = state.request_audit(Trigger::Epoch);
        let output = state.request_audit(Trigger::Output);
        assert_eq!(state.step(output), Step::Audit(Trigger::Epoch));
        state.finish_audit();
        assert_eq!(state.step(epoch), Step::Done);
        let later = state.request_audit(Trigger::Output);
        assert_eq!(state.step(later), Step::Audit(Trigger::Output));
    }

    #[test]
    fn only_the_first_to_close_reports_and_output_waits_for_its_report() {
        let mut state = open();
        let (offered, ticket) = (state.generation(), state.request_audit(Trigger::Output));
        assert!(state.begin_closing(Cause::Alarm));
        assert!(!state.begin_closing(Cause::Failure));
        assert_eq!((state.step(ticket), state.decide(offered, true)), (Step::Done, Decision::Wait));
        state.finish_closing();
        assert_eq!(state.decide(offered, true), Decision::Withhold);
    }

    #[test]
    fn a_gate_that_has_closed_for_a_reason_stays_closed() {
        for (cause, decision) in [(Cause::Alarm, Decision::Withhold), (Cause::Failure, Decision::Discard)] {
            let mut state = open();
            state.begin_closing(cause);
            state.finish_closing();
            state.open();
            assert_eq!(state.decide(state.generation(), true), decision);
        }
    }

    #[test]
    fn a_rollback_releases_only_what_is_offered_after_it() {
        let mut state = open();
        let before = state.generation();
        state.begin_closing(Cause::Alarm);
        let during = state.generation();
        state.open();
        let decisions = [before, during, state.generation()].map(|offered| state.decide(offered, true));
        assert_eq!(decisions, [Decision::Withhold, Decision::Withhold, Decision::Release]);
    }

    #[test]
    fn doubt_refuses_everything_and_fails_the_guard_at_the_first_byte() {
        let mut state = open();
        state.cast_doubt("first".into());
        state.cast_doubt("second".into());
        assert_eq!(state.decide(state.generation(), false), Decision::Withhold);
        assert_eq!(state.decide(state.generation(), true), Decision::Fail("first".into()));
    }

    #[test]
    fn each_alarm_keeps_a_bounded_amount_of_evidence() {
        let mut state = open();
        state.begin_closing(Cause::Alarm);
        assert_eq!(state.reserve_evidence(5), Some(5));
        assert_eq!(state.reserve_evidence(usize::MAX), Some(MAX_EVIDENCE - MIN_PIECE_COST));
        assert_eq!(state.reserve_evidence(0), None);
        state.open();
        state.begin_closing(Cause::Alarm);
        assert_eq!(std::iter::from_fn(|| state.reserve_evidence(0)).count(), MAX_EVIDENCE / MIN_PIECE_COST);
    }

    /// Where one of the threads that offer output stands, in the model below.
    #[derive(Clone, Copy)]
    enum Thread {
        Idle,
        Waiting { offer: Offer },
        Auditing { offer: Offer, sees_damage: bool },
        Reporting { offer: Offer },
    }

    #[derive(Clone, Copy)]
    struct Offer {
        generation: Generation,
        ticket: Ticket,
        /// The program was already damaged when it wrote this output.
        is_tainted: bool,
    }

    proptest! {
        /// Three threads offer output in any interleaving, while the program is damaged and rolled back at any moments.
        #[test]
        fn tainted_output_is_never_released(schedule in prop::collection::vec((0..4_usize, any::<bool>()), 0..200)) {
            let mut state = open();
            let mut threads = [Thread::Idle; 3];
            let mut is_damaged = false;
            for (index, coin) in schedule {
                let Some(thread) = threads.get_mut(index) else {
                    is_damaged |= coin;
                    continue;
                };
                *thread = match *thread {
                    Thread::Idle => {
                        let (generation, ticket) = (state.generation(), state.request_audit(Trigger::Output));
                        Thread::Waiting { offer: Offer { generation, ticket, is_tainted: is_damaged } }
                    }
                    Thread::Waiting { offer } => match state.step(offer.ticket) {
                        Step::Audit(_) => Thread::Auditing { offer, sees_damage: is_damaged },
                        Step::Wait => Thread::Waiting { offer },
                        Step::Done => {
                            let decision = state.decide(offer.generation, true);
                            prop_assert!(decision != Decision::Release || !offer.is_tainted);
                            if decision == Decision::Wait { Thread::Waiting { offer } } else { Thread::Idle }
                        }
                    },
                    Thread::Auditing { offer, sees_damage } => {
                        if sees_damage && state.begin_closing(Cause::Alarm) {
                            Thread::Reporting { offer }
                        } else {
                            state.finish_audit();
                            Thread::Waiting { offer }
                        }
                    }
                    Thread::Reporting { offer } => {
                        if coin {
                            is_damaged = false;
                            state.open();
                        } else {
                            state.finish_closing();
                        }
                        state.finish_audit();
                        Thread::Waiting { offer }
                    }
                };
                let is_busy = |thread: &&Thread| matches!(thread, Thread::Auditing { .. } | Thread::Reporting { .. });
                prop_assert!(threads.iter().filter(is_busy).count() <= 1);
            }
        }
    }
}
