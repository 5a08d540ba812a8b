//! Sends that the leader's agent asks leave for.
//!
//! Seccomp stops such a call like any other that has an effect, and the variants meet. If they agree, the leader runs on,
//! and its result reaches the followers among its reads. That spares a busy server one stop in three. Whenever anything
//! else is afoot the agent is made to decline, and the call comes again in the usual way.

use cordon_abi::agent::UNTRACED_CALL;
use cordon_abi::lockstep::may_ask_leave;
use cordon_tracee::Register::Rip;
use cordon_tracee::{Stop, Until};

use crate::step::{Next, Step};
use crate::task::State;
use cordon_lockstep::follower::Stand;
use cordon_lockstep::meeting::{Deed, Finding};
use cordon_monitor::Result;

impl Step<'_, '_> {
    /// At the start of a call.
    pub fn asks_leave(&self) -> bool {
        self.space.troupe.is_some() && self.space.agent.present && self.stopped.registers[Rip] == UNTRACED_CALL + 2
    }

    pub fn give_leave(&mut self) -> Result<Next> {
        let registers = self.stopped.registers;
        let is_plain = may_ask_leave(registers.syscall_number()) && self.is_plain_socket(registers.args()[0] as u32);
        let is_calm = !self.task.summoned
            && self.task.deferred.is_empty()
            && self.group().queue.is_empty()
            && self.run.company.as_ref().is_some_and(|company| !company.has_quarrelled);
        let troupe = self.space.troupe.as_mut().filter(|it| is_plain && is_calm && it.patience.favours_reading_ahead());
        let Some(troupe) = troupe else { return Ok(self.refuse_leave()) };
        troupe.stand = Stand::Call;
        troupe.release()?;
        if !troupe.all_wait() {
            return Ok(if troupe.keeps_signals_waiting() { self.refuse_leave() } else { Next::Await(Stop::Seccomp) });
        }
        match troupe.compare(Deed::at(Stand::Call, &registers, &self.space.memory))? {
            Finding::Agreed => {
                troupe.end_waits();
                troupe.part();
                self.hold_followers();
                (self.task.state, self.task.ran) = (State::Running, true);
                Ok(Next::Enter(Until::Event))
            }
            Finding::Adjourned => Ok(Next::Await(Stop::Seccomp)),
            Finding::Alone | Finding::Quarrel(_) => Ok(self.refuse_leave()),
        }
    }

    fn refuse_leave(&mut self) -> Next {
        self.space.agent.bail(&mut self.stopped.registers);
        Next::Run(Until::Event)
    }
}
