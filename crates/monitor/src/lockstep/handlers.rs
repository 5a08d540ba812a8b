//! Signal handlers in followers.
//!
//! Only the leader has dispositions, masks and queues. When the kernel has entered its handler, each follower is given
//! a frame like the leader's. If the variants are together, that is at the same instruction, and they meet again at the
//! handler's return. Otherwise the signal *breaks in* between the same two calls; such a handler is *loose*, and each
//! variant returns from it by itself.

use std::rc::Rc;

use cordon_abi::{Form, errno};
use cordon_tracee::Register::{Rax, Rip};
use cordon_tracee::{Extended, Signal};

use super::Signals;
use super::follower::{Follower, Stand};
use super::meeting::Quarrel;
use super::troupe::Troupe;
use crate::Result;
use crate::frame::{Frame, Interrupted};

/// The leader's entry into a handler.
#[derive(Debug)]
pub struct Delivery {
    pub signal: Signal,
    pub frame: Frame,
    pub handler: u64,
}

#[derive(Clone, Debug)]
pub struct Handlers {
    /// How many loose ones the leader is in.
    pub loose: u32,
    blank: Extended,
    /// The latest of a timer's, if signals are unsynchronised.
    unshared: Option<Rc<Delivery>>,
}

impl Handlers {
    pub fn new(blank: Extended) -> Self {
        Self { loose: 0, blank, unshared: None }
    }
}

impl Troupe {
    /// The followers must be stopped, unless signals are unsynchronised.
    pub fn enter_handler(&mut self, delivery: Delivery, signals: Signals) -> Result<Option<Quarrel>> {
        let is_loose = !self.is_together;
        self.patience.has_delivered();
        if is_unshared(&delivery.signal, signals) {
            self.handlers.loose += 1;
            self.handlers.unshared = Some(Rc::new(delivery));
            return Ok(None);
        }
        self.handlers.loose += u32::from(is_loose);
        let mut unfit = Vec::new();
        for follower in &mut self.followers {
            follower.loose_handlers += u32::from(is_loose);
            // The kernel has decided whether a call that was interrupted ends or starts again.
            let result = delivery.frame.saved(Rax) as i64;
            if !is_loose && result == errno::result(errno::EINTR) {
                follower.answer(result)?;
            }
            if !follower.enter_handler(&delivery, &self.handlers.blank)? {
                unfit.push(follower.variant);
            }
        }
        Ok((!unfit.is_empty()).then(|| self.unfit(&unfit, "had no stack for a signal's handler")))
    }

    /// After the leader's `rt_sigreturn`.
    pub fn leave_handler(&mut self) -> Result<()> {
        if self.handlers.loose == 0 {
            return self.followers.iter_mut().try_for_each(Follower::leave_handler);
        }
        self.handlers.loose -= 1;
        self.patience.has_resumed_computing();
        self.spread_out();
        Ok(())
    }

    /// If signals are unsynchronised, gives each stopped follower the signals of its own timers.
    pub fn take_ticks_alone(&mut self) -> Result<()> {
        let Some(delivery) = &self.handlers.unshared else { return Ok(()) };
        for follower in self.followers.iter_mut().filter(|it| !it.is_running() && it.loose_handlers == 0) {
            if follower.ticks.pop().is_some() {
                follower.loose_handlers += u32::from(follower.enter_handler(delivery, &self.handlers.blank)?);
            }
        }
        Ok(())
    }
}

pub fn is_unshared(signal: &Signal, signals: Signals) -> bool {
    signals == Signals::Unsynchronised && signal.is_timer() && signal.timer().is_none()
}

impl Follower {
    /// Returns false if there is no room for the frame.
    fn enter_handler(&mut self, Delivery { signal, frame, handler }: &Delivery, blank: &Extended) -> Result<bool> {
        let (mut signal, tokens) = (*signal, &self.image.tokens);
        match self.thread.stand {
            Some(Stand::Fault(own)) if signal.is_fault() => signal = own,
            _ => tokens.translate(Form::Siginfo, &mut signal.0),
        }
        let (handler, return_address) = (tokens.own(*handler), tokens.own(frame.return_address()));
        let (task, _) = self.task()?;
        let (mut registers, extended) = (task.registers, &task.replace_extended(blank)?);
        registers[Rip] = self.image.patches.origin(registers[Rip]);
        let found = Interrupted { registers: &mut registers, extended, alternate_stack: &self.thread.alternate_stack };
        if !frame.like(found, &signal, handler, return_address).is_some_and(|it| self.write(it.address, &it.bytes)) {
            return Ok(false);
        }
        self.thread.stand = None;
        *self.registers()? = registers;
        Ok(true)
    }

    /// Without a sound frame it faults, as it would in the kernel.
    pub(super) fn leave_handler(&mut self) -> Result<()> {
        self.loose_handlers = self.loose_handlers.saturating_sub(1);
        let (task, memory) = self.task()?;
        let is_sound = Frame::leave(&mut task.registers, memory).is_some_and(|it| task.set_extended(&it).is_ok());
        self.thread.stand = (!is_sound).then(|| Stand::Fault(Signal::from_kernel(libc::SIGSEGV)));
        Ok(())
    }
}
