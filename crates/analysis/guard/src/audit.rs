//! When audits run, and what output waits for.
//!
//! There is no auditing thread to hand over to: whoever needs an audit runs it, unless one that began late enough is
//! already under way.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_alarm::Withheld;
use cordon_gate::hold::{Inspector, PartialMatch, Piece};
use parking_lot::Mutex;

use crate::evidence::Inventory;
use crate::respond::Errand;
use crate::space::Space;
use crate::subject::Occasion;
use crate::{Guard, Mode};

/// How much of what is withheld is kept as evidence.
const MOST_WITHHELD: usize = 256 << 10;
/// Each piece counts for at least this much of that.
const LEAST_PIECE: usize = 1 << 10;
/// An inventory is followed by a pause of this many times as long as it took.
const INVENTORY_PAUSE: u32 = 200;

#[derive(Default)]
pub struct State {
    pub gate: Gate,
    /// Why no audit can vouch for the output that waits.
    pub doubt: Option<String>,
    /// No alarm lists what is withheld, so notes do.
    pub has_failed: bool,
    /// When the run began.
    pub began: u64,
    /// How many audits have begun, and finished.
    begun: u64,
    finished: u64,
    latest: Option<Instant>,
    withheld: usize,
    /// While there is a tracer, how to make it attend soon.
    pub bell: Option<Box<dyn Fn() + Send>>,
    pub errands: VecDeque<Errand>,
    /// How many errands have been set, and done.
    pub errand_counts: (u64, u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gate {
    #[default]
    Open,
    /// There is an alarm, whose evidence is being gathered.
    Closing,
    Closed,
}

impl Guard {
    /// Runs `tracer`, which must call this guard as its observer, and audits at each epoch meanwhile.
    ///
    /// `began` is in microseconds of `CLOCK_MONOTONIC`. `bell` is rung from other threads when the tracer should call `may_resume` soon.
    pub fn run_with_tracer<T>(&self, began: u64, bell: impl Fn() + Send + 'static, tracer: impl FnOnce() -> T) -> T {
        cordon_tracee::check_for_exit_stops();
        let mut state = self.state.lock();
        state.began = began;
        state.bell = Some(Box::new(bell));
        drop(state);
        std::thread::scope(|scope| {
            let epochs = std::thread::Builder::new().name("guard".into()).spawn_scoped(scope, || self.keep_epochs());
            if let Err(error) = epochs {
                self.fail(format_args!("cannot start a thread: {error}"));
            }
            let outcome = tracer();
            self.tracer_failed();
            self.spaces.lock().clear();
            self.state.lock().bell = None;
            self.over.notify_all();
            self.run_errands();
            outcome
        })
    }

    fn keep_epochs(&self) {
        let mut next_inventory = Instant::now();
        let mut state = self.state.lock();
        state.latest = Some(Instant::now());
        while state.bell.is_some() && state.gate == Gate::Open {
            let waited = state.latest.map_or(Duration::ZERO, |latest| latest.elapsed());
            if let Some(rest) = self.options.epoch.checked_sub(waited) {
                self.over.wait_for(&mut state, rest);
            }
            let is_due = state.latest.is_none_or(|latest| latest.elapsed() >= self.options.epoch);
            drop(state);
            let began = Instant::now();
            let inventory = (began >= next_inventory).then(|| Inventory::take(&self.all_spaces()));
            if inventory.is_some() {
                next_inventory = began + began.elapsed() * INVENTORY_PAUSE;
            }
            // Against an inventory with gaps, old files would look new.
            let is_whole = inventory.as_ref().is_some_and(|inventory| inventory.failure.is_none());
            if (is_due || inventory.is_some()) && self.await_audit(Occasion::Epoch) && is_whole {
                *self.last_inventory.lock() = inventory;
            }
            state = self.state.lock();
        }
    }

    /// Waits for an audit that begins after this call, and says whether the gate is still open.
    fn await_audit(&self, occasion: Occasion) -> bool {
        let mut state = self.state.lock();
        let wanted = state.begun + 1;
        while state.gate == Gate::Open && state.finished < wanted {
            if state.begun > state.finished {
                self.progress.wait(&mut state);
                continue;
            }
            (state.begun, state.latest) = (wanted, Some(Instant::now()));
            drop(state);
            self.audit_all(occasion);
            state = self.state.lock();
            state.finished = wanted;
            self.progress.notify_all();
        }
        state.gate == Gate::Open
    }

    fn audit_all(&self, occasion: Occasion) {
        for space in self.all_spaces() {
            let mut held = space.lock();
            let outcome = held.audit(occasion);
            self.note_once(std::mem::take(&mut held.notes));
            match outcome {
                Ok(None) if held.is_out_of_reach && !held.is_settled => self.miss(&held),
                Ok(None) => {}
                Ok(Some(charge)) => {
                    drop(held);
                    self.send_for_tracer(Errand { charge, space: Some(space) });
                }
                Err(error) => self.fail(error),
            }
        }
    }

    pub(crate) fn all_spaces(&self) -> Vec<Arc<Mutex<Space>>> {
        let (spaces, mut seen) = (self.spaces.lock(), HashSet::new());
        spaces.values().filter(|space| seen.insert(Arc::as_ptr(space))).cloned().collect()
    }

    fn withhold(&self, batch: &[Piece]) {
        let mut state = self.state.lock();
        while state.gate == Gate::Closing {
            self.progress.wait(&mut state);
        }
        let kept = keep(batch, &mut state.withheld);
        let has_failed = state.has_failed;
        drop(state);
        if has_failed {
            let losses = batch.iter().filter(|piece| !piece.bytes.is_empty());
            self.note_once(losses.map(|piece| format!("what was on its way to {} was withheld", piece.way)).collect());
        } else if !kept.is_empty() {
            self.hooks.withhold(kept);
        }
    }
}

/// As much of a refused batch as there is room for, given how much has been kept so far.
pub fn keep(batch: &[Piece], so_far: &mut usize) -> Vec<Withheld> {
    let mut kept = Vec::new();
    for piece in batch {
        let bytes = &piece.bytes[..piece.bytes.len().min(MOST_WITHHELD.saturating_sub(*so_far))];
        if *so_far < MOST_WITHHELD {
            kept.push(Withheld { to: piece.way.to_string(), text: bytes.escape_ascii().to_string() });
            *so_far += bytes.len().max(LEAST_PIECE);
        }
    }
    kept
}

impl Inspector for Guard {
    fn lookbehind(&self) -> usize {
        self.options.scanners.iter().map(|scanner| scanner.lookbehind()).max().unwrap_or(0)
    }

    fn partial_match(&self, end: &[u8]) -> Option<PartialMatch> {
        self.options.scanners.iter().filter_map(|scanner| scanner.partial_match(end)).max_by_key(|it| it.length)
    }

    fn admit(&self, batch: &[Piece]) -> bool {
        let mut scanners = self.options.scanners.iter();
        if let Some(charge) =
            scanners.find_map(|it| Some((it.name(), batch.iter().find_map(|piece| it.screen(piece))?)))
        {
            self.send_for_tracer(Errand { charge, space: None });
        }
        if self.options.mode == Mode::Sync {
            self.await_audit(Occasion::Output);
        }
        if batch.iter().any(|piece| !piece.bytes.is_empty()) {
            self.fail_if_in_doubt();
        }
        let state = self.state.lock();
        let is_open = state.gate == Gate::Open && state.doubt.is_none();
        drop(state);
        if !is_open {
            self.withhold(batch);
        }
        is_open
    }
}
