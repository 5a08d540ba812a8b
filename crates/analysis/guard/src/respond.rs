//! From a finding to an alarm. This is the tracer's thread's work, since only that can halt a task.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use cordon_tracee::{Tid, halt};
use parking_lot::Mutex;

use crate::Guard;
use crate::audit::Gate;
use crate::evidence::Scene;
use crate::space::{Charge, Space};
use crate::subject::Occasion;

pub struct Errand {
    pub charge: Charge,
    /// `None` if the scanner cannot tell which process is at fault.
    pub space: Option<Arc<Mutex<Space>>>,
}

impl Guard {
    /// Returns when the finding has been dismissed, or the gate is closed.
    pub(crate) fn send_for_tracer(&self, errand: Errand) {
        let mut state = self.state.lock();
        if state.gate != Gate::Open {
            return;
        }
        state.errands.push_back(errand);
        state.errand_counts.0 += 1;
        let own = state.errand_counts.0;
        self.is_summoned.store(true, SeqCst);
        while state.errand_counts.1 < own && state.gate == Gate::Open {
            let Some(bell) = &state.bell else {
                drop(state);
                return self.run_errands();
            };
            bell();
            // A ring is lost if it comes just before the tracer waits.
            let again = std::time::Duration::from_millis(1);
            self.progress.wait_for(&mut state, again);
        }
    }

    pub(crate) fn run_errands(&self) {
        loop {
            let mut state = self.state.lock();
            let Some(errand) = state.errands.pop_front() else {
                return self.is_summoned.store(state.gate != Gate::Open, SeqCst);
            };
            drop(state);
            self.judge(errand, None);
            self.state.lock().errand_counts.1 += 1;
            self.progress.notify_all();
        }
    }

    /// Raises an alarm, unless the finding goes away once the process is halted. `actor` was caught in the act.
    pub(crate) fn judge(&self, Errand { mut charge, space }: Errand, actor: Option<Tid>) {
        if let Some(space) = space.as_ref().filter(|_| !charge.1.pages.is_empty()) {
            let mut space = space.lock();
            halt(&Vec::from_iter(space.readers()));
            match space.audit(Occasion::Recheck) {
                Ok(Some(confirmed)) => charge = confirmed,
                // The process ended before it could be cleared.
                Ok(None) if space.is_suspected => {}
                Ok(None) => return,
                Err(error) => return self.fail(error),
            }
        }
        if !self.begin_closing() {
            return;
        }
        let halted = halt(&Vec::from_iter(self.spaces.lock().keys().copied()));
        let scene = Scene::new(&self.all_spaces(), space.as_deref(), halted, actor);
        let began = self.state.lock().began;
        let mut alarm = scene.alarm(&charge, began);
        let folder = self.hooks.begin_alarm(&alarm);
        scene.add_evidence(&mut alarm, self.last_inventory.lock().take(), folder);
        self.hooks.respond(alarm);
        self.finish_closing();
    }

    /// Nothing is released from now on.
    pub fn fail(&self, reason: impl Display) {
        if self.begin_closing() {
            self.state.lock().has_failed = true;
            self.hooks.fail(reason.to_string());
            self.finish_closing();
        }
    }

    /// For a tracer that gives up, before it kills the box: nothing will audit its tasks as they end.
    pub fn tracer_failed(&self) {
        if !self.spaces.lock().is_empty() {
            self.fail("its tracer has ended\nthe recorder says why");
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.state.lock().gate == Gate::Open
    }

    /// False if someone else already has.
    fn begin_closing(&self) -> bool {
        let mut state = self.state.lock();
        self.is_summoned.store(true, SeqCst);
        let was_open = state.gate == Gate::Open;
        if was_open {
            state.gate = Gate::Closing;
        }
        was_open
    }

    fn finish_closing(&self) {
        self.state.lock().gate = Gate::Closed;
        self.progress.notify_all();
    }
}
