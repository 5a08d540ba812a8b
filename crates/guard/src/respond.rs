//! From a finding to an alarm. This is the tracer's thread's work, since only that can halt a task.

use std::fmt::Display;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use cordon_tracee::{Tid, halt};

use crate::audit::Gate;
use crate::evidence::Scene;
use crate::space::{Charge, Space};
use crate::subject::Occasion;
use crate::{Guard, locked};

pub struct Errand {
    pub charge: Charge,
    /// `None` if the scanner cannot tell which process is at fault.
    pub space: Option<Arc<Mutex<Space>>>,
}

impl Guard {
    /// Returns when the finding has been dismissed, or the gate is closed.
    pub(crate) fn send_for_tracer(&self, errand: Errand) {
        let mut state = locked(&self.state);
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
            state = self.progress.wait_timeout(state, again).unwrap_or_else(|it| it.into_inner()).0;
        }
    }

    pub(crate) fn run_errands(&self) {
        loop {
            let mut state = locked(&self.state);
            let Some(errand) = state.errands.pop_front() else {
                return self.is_summoned.store(state.gate != Gate::Open, SeqCst);
            };
            drop(state);
            self.judge(errand, None);
            locked(&self.state).errand_counts.1 += 1;
            self.progress.notify_all();
        }
    }

    /// Raises an alarm, unless the finding goes away once the process is halted. `actor` was caught in the act.
    pub(crate) fn judge(&self, Errand { mut charge, space }: Errand, actor: Option<Tid>) {
        if let Some(space) = space.as_ref().filter(|_| !charge.1.pages.is_empty()) {
            let mut space = locked(space);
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
        let halted = halt(&Vec::from_iter(locked(&self.spaces).keys().copied()));
        let scene = Scene::new(&self.all_spaces(), space.as_deref(), halted, actor);
        let began = locked(&self.state).began;
        let mut alarm = scene.alarm(&charge, began);
        let folder = self.surroundings.sound(&alarm);
        scene.add_evidence(&mut alarm, locked(&self.last_inventory).take(), folder);
        self.surroundings.respond(alarm);
        self.finish_closing();
    }

    /// Nothing is released from now on.
    pub fn fail(&self, reason: impl Display) {
        if self.begin_closing() {
            locked(&self.state).has_failed = true;
            self.surroundings.fail(reason.to_string());
            self.finish_closing();
        }
    }

    /// For a tracer that gives up, before it kills the box: nothing will audit its tasks as they end.
    pub fn lose_tracer(&self) {
        if !locked(&self.spaces).is_empty() {
            self.fail("its tracer has ended\nthe recorder says why");
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        locked(&self.state).gate == Gate::Open
    }

    /// False if someone else already has.
    fn begin_closing(&self) -> bool {
        let mut state = locked(&self.state);
        self.is_summoned.store(true, SeqCst);
        let was_open = state.gate == Gate::Open;
        if was_open {
            state.gate = Gate::Closing;
        }
        was_open
    }

    fn finish_closing(&self) {
        locked(&self.state).gate = Gate::Closed;
        self.progress.notify_all();
    }
}
