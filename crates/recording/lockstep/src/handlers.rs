//! Signal handlers in followers.
//!
//! Only the leader has dispositions, masks and queues. When the kernel has entered its handler, each follower is given
//! a frame like the leader's. If the variants are together, that is at the same instruction, and they meet again at the
//! handler's return. Otherwise the signal *breaks in* between the same two calls; such a handler is *loose*, and each
//! variant returns from it by itself. If it comes again, it is [`swift`](super::swift).

use std::rc::Rc;

use cordon_abi::agent::frame::MASK;
use cordon_abi::{Form, errno};
use cordon_tracee::Register::{Rax, Rip};
use cordon_tracee::{Extended, Memory, Registers, Signal};

use super::follower::{Follower, Stand};
use super::meeting::Quarrel;
use super::swift::{Progress, Swift};
use super::troupe::Troupe;
use cordon_monitor::Result;
use cordon_monitor::arch::frame::{Frame, Interrupted};

/// The leader's entry into a handler.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub signal: Signal,
    pub frame: Frame,
    pub handler: u64,
    /// The signals that are blocked while it runs.
    pub mask: u64,
}

#[derive(Clone, Debug)]
pub struct Handlers {
    /// How many loose ones the leader is in.
    pub loose: u32,
    blank: Extended,
    /// The latest of a timer's that broke in, if there has been no meeting since.
    pub model: Option<Rc<Delivery>>,
    /// The leader's, with its mask.
    swift: Option<(Swift, u64)>,
}

impl Handlers {
    pub fn new(blank: Extended) -> Self {
        Self { loose: 0, blank, model: None, swift: None }
    }

    /// The turn has changed hands.
    pub(super) fn forget_task(&mut self) {
        (self.model, self.swift) = (None, None);
    }
}

impl Troupe {
    /// The followers must be stopped.
    pub fn enter_handler(&mut self, delivery: Delivery) -> Result<Option<Quarrel>> {
        let is_loose = !self.is_together;
        self.patience.has_delivered();
        let is_model = is_loose && self.handlers.loose == 0 && delivery.signal.is_timer();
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
        self.handlers.model = is_model.then(|| Rc::new(delivery));
        Ok(self.without_stacks(&unfit))
    }

    /// Puts the leader in a handler without the kernel, if it can. [`Self::follow_swiftly`] must come next.
    pub fn enter_swiftly(
        &mut self,
        signal: &Signal,
        mask: u64,
        leader: (&mut Registers, &Memory),
    ) -> Option<Rc<Delivery>> {
        let is_like = |model: &Rc<Delivery>| model.signal.number() == signal.number() && model.frame.word(MASK) == mask;
        let model =
            self.handlers.model.clone().filter(|it| !self.is_together && self.handlers.loose == 0 && is_like(it))?;
        let swift = Swift::enter(&model, signal, |own| own, leader, &model.frame.alternate_stack())?;
        self.handlers.swift = Some((swift, model.mask));
        self.patience.has_delivered();
        Some(model)
    }

    pub fn follow_swiftly(&mut self, model: &Delivery, signal: Signal) -> Result<Option<Quarrel>> {
        let mut unfit = Vec::new();
        for follower in &mut self.followers {
            if !follower.enter_swiftly(model, signal)? {
                follower.loose_handlers += 1;
                if !follower.enter_handler(&Delivery { signal, ..model.clone() }, &self.handlers.blank)? {
                    unfit.push(follower.variant);
                }
            }
        }
        self.spread_out();
        Ok(self.without_stacks(&unfit))
    }

    /// At each of the leader's stops. If it is still in a swift handler, returns how far it is and the mask that it is due.
    pub fn settle_swift(&mut self, registers: &mut Registers, memory: &Memory) -> Option<(Progress, u64)> {
        let (swift, mask) = self.handlers.swift.take()?;
        let progress = swift.settle(registers, memory);
        if progress == Progress::Returned {
            self.patience.has_resumed_computing();
            return None;
        }
        self.handlers.loose += 1;
        Some((progress, mask))
    }

    fn without_stacks(&self, variants: &[usize]) -> Option<Quarrel> {
        (!variants.is_empty()).then(|| self.unfit(variants, "had no stack for a signal's handler"))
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
}

impl Follower {
    /// Returns false if there is no room for the frame.
    fn enter_handler(&mut self, Delivery { signal, frame, handler, .. }: &Delivery, blank: &Extended) -> Result<bool> {
        let (mut signal, tokens) = (*signal, &self.image.tokens);
        match self.thread.stand {
            Some(Stand::Fault(own)) if signal.is_fault() => signal = own,
            _ => tokens.translate(Form::Siginfo, &mut signal.0),
        }
        let (handler, return_address) = (tokens.own(*handler), tokens.own(frame.return_address()));
        let (task, _) = self.task()?;
        let (mut registers, extended) = (task.registers, Some(&task.replace_extended(blank)?));
        registers[Rip] = self.image.patches.origin(registers[Rip]);
        let found = Interrupted { registers: &mut registers, extended, alternate_stack: &self.thread.alternate_stack };
        if !frame.like(found, &signal, handler, return_address).is_some_and(|it| self.write(it.address, &it.bytes)) {
            return Ok(false);
        }
        self.thread.stand = None;
        *self.registers()? = registers;
        Ok(true)
    }

    fn enter_swiftly(&mut self, model: &Delivery, mut signal: Signal) -> Result<bool> {
        let mut registers = *self.registers()?;
        registers[Rip] = self.image.patches.moved(registers[Rip]).unwrap_or(registers[Rip]);
        let tokens = &self.image.tokens;
        tokens.translate(Form::Siginfo, &mut signal.0);
        let task = (&mut registers, &self.memory);
        self.swift = Swift::enter(model, &signal, |theirs| tokens.own(theirs), task, &self.thread.alternate_stack);
        if self.swift.is_some() {
            self.thread.stand = None;
            *self.registers()? = registers;
        }
        Ok(self.swift.is_some())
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
