//! What is known of the signal handlers that the leader is in.

use std::rc::Rc;

use cordon_monitor::arch::SignalFrame;
use cordon_monitor::arch::direct_handler::DirectHandler;
use cordon_tracee::{Extended, Signal};

/// The leader's entry into a handler.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub signal: Signal,
    pub frame: SignalFrame,
    pub handler: u64,
    /// The signals that are blocked while it runs.
    pub mask: u64,
}

#[derive(Clone, Debug)]
pub struct Handlers {
    /// How many asynchronous ones the leader is in.
    depth: u32,
    /// The state of the vector registers in which programs and handlers start.
    blank: Extended,
    /// The latest asynchronous delivery of a timer's signal, if there has been no rendezvous since.
    model: Option<Rc<Delivery>>,
    /// The handler that the leader has entered directly since its latest stop, and its mask.
    direct: Option<(DirectHandler, u64)>,
}

impl Handlers {
    pub fn new(blank: Extended) -> Self {
        Self { depth: 0, blank, model: None, direct: None }
    }

    pub fn depth(&self) -> u32 {
        self.depth
    }

    pub fn blank(&self) -> &Extended {
        &self.blank
    }

    /// The kernel has put the leader in a handler.
    pub fn entered(&mut self, delivery: Delivery, is_asynchronous: bool) {
        let is_model = is_asynchronous && self.depth == 0 && delivery.signal.is_timer();
        self.model = is_model.then(|| Rc::new(delivery));
        self.depth += u32::from(is_asynchronous);
    }

    /// The leader has returned from a handler. Returns whether that was an asynchronous one.
    pub fn returned(&mut self) -> bool {
        let was_asynchronous = self.depth > 0;
        self.depth -= u32::from(was_asynchronous);
        was_asynchronous
    }

    /// An earlier delivery of which this one would be a copy, given the leader's signal mask.
    pub fn model_for(&self, signal: &Signal, mask: u64) -> Option<Rc<Delivery>> {
        let is_like =
            |model: &Rc<Delivery>| model.signal.number() == signal.number() && model.frame.saved_mask() == mask;
        self.model.clone().filter(|model| self.depth == 0 && is_like(model))
    }

    /// The variants have agreed on a syscall, which may change what a signal does.
    pub fn forget_model(&mut self) {
        self.model = None;
    }

    pub fn entered_directly(&mut self, handler: DirectHandler, mask: u64) {
        self.direct = Some((handler, mask));
    }

    pub fn take_direct(&mut self) -> Option<(DirectHandler, u64)> {
        self.direct.take()
    }

    /// The leader has stopped in the handler that it entered directly, which becomes an ordinary asynchronous one.
    pub fn direct_became_asynchronous(&mut self) {
        self.depth += 1;
    }

    /// The turn has changed hands.
    pub fn forget_task(&mut self) {
        self.model = None;
        self.direct = None;
    }
}
