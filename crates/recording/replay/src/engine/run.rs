//! Running one task towards an event's point.
//!
//! A [`Run`] is a state machine, so that a driver can wait for one process or for many. Some addresses are *sites*: a
//! breakpoint, the counter's instruction, the landmark's. The task runs freely with [`Probes`] at them, and a
//! debugger's task is single-stepped off one. Each time that it stands at a new instruction with no probe left in its
//! memory, [`Run::settle`] decides what that means.

use std::time::Instant;

use cordon_abi::PAGE;
use cordon_abi::agent::ENTRY;
use cordon_log::schema::Landmark;
use cordon_monitor::arch::{JUMP_WINDOW_BYTES, LONGEST, RegistersExt, can_step, instructions};
use cordon_monitor::layout::OWN;
use cordon_monitor::{Result, landmark};
use cordon_tracee::Register::{Flags, OrigRax, Rip};
use cordon_tracee::{Registers, Stop, Until, Watch};
use iced_x86::{Code, Instruction};

use super::batch::Batch;
use super::detour::USER_END;
use super::probes::{Probes, Target};
use super::process::{Paused, outside_zone};
use super::resources::Resources;
use super::search::{LandmarkSearch, address_of};
use super::sites::{Policy, Site, Sites, sites};
use super::traps::{Steering, StopReason};
use crate::error::damaged;

/// The `si_code` of a SIGTRAP from a single step, and from a debug register.
const TRAP_TRACE: i32 = 2;
const TRAP_HWBKPT: i32 = 4;

/// What a run works on. It must stand for the same things each time that it is given to one run.
pub struct Context<'a> {
    pub paused: &'a mut Paused,
    pub resources: &'a mut Resources,
    /// The point of the event after the batch, if that is a landmark.
    pub landmark: Option<&'a Landmark>,
    pub search: &'a mut LandmarkSearch,
    /// With this, no other process may be running.
    pub steering: Option<Steering<'a>>,
}

/// How a run ended. The process then has no probe in its memory.
#[derive(Clone, Copy, Debug)]
pub enum End {
    /// At a system call or a fault of the program's own, which the driver must check against the log.
    Stop(Stop),
    Landmark,
    /// The steering stopped it, and the interval goes on.
    Short(StopReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Running freely, to an instruction that may matter.
    Continue,
    /// Running one instruction.
    Step,
    /// Running again from a restore point, to the access that touched a patch.
    Redo,
}

/// Why the real thread has stopped.
#[derive(Clone, Copy, Debug)]
enum Cause {
    /// A single step, or the debug registers with these bits. Execution breakpoints may be left out of the bits.
    Debug {
        fired: u8,
    },
    Deadline,
    /// A system call, a fault or an `int3`. A probe may have caused either of the last two.
    Program(Stop),
}

#[derive(Debug)]
pub struct Run {
    /// The calls on the way, which the agent answers.
    batch: Batch,
    phase: Phase,
    until: Until,
    probes: Probes,
    policy: Policy,
    /// A bit for each of the steering's watches that has fired.
    watches_fired: u8,
    /// A watch has fired, and the `rep` that the task then stood at has been run to its end.
    has_finished_rep: bool,
}

impl Run {
    /// Sets the current task up to run. Unless that ends the run at once, the driver must resume it with
    /// [`Self::until`], and pass its next stop to [`Self::stopped`], until that gives an end.
    ///
    /// `is_fresh` says that the task stands at the start of an interval, where it may already be at the landmark.
    pub fn start(context: &mut Context, mut batch: Batch, is_fresh: bool) -> Result<(Self, Option<End>)> {
        if let Some(landmark) = context.landmark {
            check_landmark(landmark, context.resources)?;
        }
        batch.load(&context.paused.process.memory)?;
        let mut run = Self {
            batch,
            phase: Phase::Continue,
            until: Until::SkippedCall,
            probes: Probes::default(),
            policy: Policy { is_steered: context.steering.is_some(), avoids_patches: false },
            watches_fired: 0,
            has_finished_rep: false,
        };
        let end = if is_fresh && run.is_at_landmark(context)? { Some(End::Landmark) } else { run.proceed(context)? };
        Ok((run, ready(context, end)))
    }

    pub fn until(&self) -> Until {
        self.until
    }

    /// When the driver is to interrupt the task, if it has not stopped by then.
    pub fn deadline(&self, context: &Context) -> Option<Instant> {
        context.steering.as_ref()?.deadline.filter(|_| self.phase == Phase::Continue)
    }

    /// How many events come before the one whose point is the goal.
    pub fn batch_len(&self) -> usize {
        self.batch.len()
    }

    pub fn watches_fired(&self) -> u8 {
        self.watches_fired
    }

    pub fn stopped(&mut self, context: &mut Context, stop: Stop) -> Result<Option<End>> {
        let end = match (self.cause(context, stop)?, self.phase) {
            (None, _) => None,
            (Some(cause), Phase::Continue) => self.continued(context, cause)?,
            (Some(cause), Phase::Step) => self.stepped(context, cause)?,
            (Some(Cause::Program(stop)), Phase::Redo) => self.end_at(context, stop)?,
            (Some(_), Phase::Redo) => self.settle(context)?,
        };
        Ok(ready(context, end))
    }

    /// After the end: returns how many of the batch's events are over, and takes the others back from the agent.
    ///
    /// If the agent has declined a call, it is either not the recorded one, or one whose buffer is in memory that the
    /// stack has yet to grow into. Treating it as any other call finds out which.
    pub fn finish(self, paused: &Paused) -> Result<usize> {
        let answered = self.batch.answered(&paused.process.memory);
        if answered < self.batch.len() {
            Batch::withdraw(&paused.process.memory)?;
        }
        Ok(answered)
    }

    /// `None` for a stop that the program never had: a signal from outside, or an interrupt that came late.
    fn cause(&self, context: &Context, stop: Stop) -> Result<Option<Cause>> {
        // Only a steered run takes single steps. In any other, the program has set the trap flag itself.
        let is_ours = |code| code == TRAP_HWBKPT || code == TRAP_TRACE && self.policy.is_steered;
        Ok(match stop {
            Stop::Signal(signal) if signal.number() == libc::SIGTRAP && is_ours(signal.code()) => {
                let wanted = self.probes.registers.watch_bits() | self.probes.registers.guard_bits();
                let fired = if wanted == 0 { 0 } else { context.paused.stopped.breakpoints_hit()? & wanted };
                Some(Cause::Debug { fired })
            }
            Stop::Interrupted if (self.phase, self.until) == (Phase::Continue, Until::SkippedCall) => {
                context.is_overdue().then_some(Cause::Deadline)
            }
            Stop::Syscall => Some(Cause::Program(stop)),
            Stop::Signal(signal) if signal.is_fault() => Some(Cause::Program(stop)),
            _ => None,
        })
    }

    /// Begins the next phase, from an instruction where the run does not end.
    fn proceed(&mut self, context: &mut Context) -> Result<Option<End>> {
        let sites = sites(context.steering.as_ref(), context.landmark.map(address_of));
        let is_at_site = sites.contains_key(&context.here());
        self.policy.avoids_patches &= !is_at_site;
        // The probe of a site that the task stands at would stop it again, unless the site is only the landmark's.
        if context.steering.as_ref().is_some_and(|steering| steering.step || is_at_site) {
            return self.begin_step(context);
        }
        self.begin(context, Phase::Continue, Until::SkippedCall, sites)
    }

    fn begin_step(&mut self, context: &mut Context) -> Result<Option<End>> {
        let (until, sites) = match context.instruction() {
            // A step would leave the trap flag in r11.
            Some(it) if it.code() == Code::Syscall => (Until::SkippedCall, Sites::new()),
            Some(it) if !can_step(&it) => (Until::SkippedCall, Sites::from([(it.next_ip(), Site::STOP)])),
            _ => (Until::NextInstructionOrSkippedCall, Sites::new()),
        };
        self.begin(context, Phase::Step, until, sites)
    }

    fn begin(&mut self, context: &mut Context, phase: Phase, until: Until, sites: Sites) -> Result<Option<End>> {
        let watches: &[Watch] = context.steering.as_ref().map_or(&[], |steering| &steering.traps.watches);
        let target = target(context.landmark, context.search, &self.batch);
        self.probes = Probes::insert(context.paused, context.resources, sites, watches, target, self.policy)?;
        (self.phase, self.until) = (phase, until);
        let registers = context.registers();
        registers[Flags] &= !Registers::RESUME_FLAG;
        self.probes.enter(registers);
        Ok(None)
    }

    fn stepped(&mut self, context: &mut Context, cause: Cause) -> Result<Option<End>> {
        match cause {
            Cause::Program(stop) if !self.take_trap(context, stop) => return self.end_at(context, stop),
            Cause::Debug { fired } => {
                self.watches_fired |= fired;
                // A watch has fired in the midst of a `rep`.
                if self.until == Until::SkippedCall && self.probes.site(context.here()).is_none() {
                    return Ok(None);
                }
            }
            _ => {}
        }
        let registers = context.registers();
        if registers[Rip] == ENTRY {
            // The agent cannot be stepped through, so the task makes the call by the stub's own `syscall`.
            registers.skip_agent();
        }
        self.settle(context)
    }

    fn continued(&mut self, context: &mut Context, cause: Cause) -> Result<Option<End>> {
        let here = context.here();
        let fired = match cause {
            Cause::Program(stop) => return self.program_stopped(context, stop),
            Cause::Debug { fired } => fired,
            Cause::Deadline => 0,
        };
        // What the agent reads or writes is not the program's doing.
        let is_in_agent = OWN.contains(&here);
        let watches = if is_in_agent { 0 } else { fired & self.probes.registers.watch_bits() };
        if fired & self.probes.registers.guard_bits() != 0 {
            self.watches_fired |= watches;
            return self.code_touched(context);
        }
        if is_in_agent {
            self.until = Until::SkippedCall;
            return Ok(None);
        }
        if fired == 0 && !context.is_overdue() {
            // This is a hardware breakpoint. At two kinds the task can go on with its probes in place.
            if self.probes.enter(context.registers()) {
                return Ok(None);
            }
            if !self.policy.avoids_patches && self.probes.site(here).is_some_and(|site| site.passes.is_none()) {
                context.registers()[Flags] |= Registers::RESUME_FLAG;
                return self.try_landmark(context, here);
            }
        }
        if self.probes.leave(context.registers()) {
            self.watches_fired |= watches;
            return self.settle(context);
        }
        // The task is in the midst of a probe, whose accesses are not the program's either.
        if context.is_overdue() {
            self.until = Until::NextInstructionOrSkippedCall;
        }
        Ok(None)
    }

    fn program_stopped(&mut self, context: &mut Context, stop: Stop) -> Result<Option<End>> {
        if let Some((probe, landmark)) = self.probes.landmark_probe().zip(context.landmark)
            && is_int3(stop)
            && context.here() == probe.matched
        {
            context.registers()[Rip] = address_of(landmark);
            return if context.is_overdue() { self.settle(context) } else { self.try_landmark(context, probe.missed) };
        }
        if self.take_trap(context, stop) {
            return self.settle(context);
        }
        if matches!(stop, Stop::Signal(_)) && self.probes.enter(context.registers()) {
            return Ok(None);
        }
        self.end_at(context, stop)
    }

    /// If the stop is at a probe's `int3`, puts the task back at the site and returns true.
    fn take_trap(&self, context: &mut Context, stop: Stop) -> bool {
        let Some(site) = self.probes.trapped_site(context.here()).filter(|_| is_int3(stop)) else { return false };
        context.registers()[Rip] = site;
        true
    }

    /// The task is at the landmark's instruction, with the probes still in place. If this is a miss, it goes on at
    /// `missed`.
    fn try_landmark(&mut self, context: &mut Context, missed: u64) -> Result<Option<End>> {
        if self.is_at_landmark(context)? {
            self.remove_probes(context)?;
            return Ok(Some(End::Landmark));
        }
        context.registers()[Rip] = missed;
        Ok(None)
    }

    fn is_at_landmark(&mut self, context: &mut Context) -> Result<bool> {
        let Some(landmark) = context.landmark.filter(|it| address_of(it) == context.here()) else { return Ok(false) };
        let Paused { process, stopped } = &*context.paused;
        if self.batch.answered(&process.memory) < self.batch.len() {
            return Ok(false);
        }
        let compare = || landmark::difference(landmark, stopped, &process.memory);
        let Some(difference) = self.probes.hidden(landmark, &process.memory, compare)? else { return Ok(true) };
        if context.search.note_miss(difference) {
            self.probes.retarget(target(context.landmark, context.search, &self.batch), &process.memory)?;
        }
        Ok(false)
    }

    /// A guard has fired: the program has just read or written the code at a site.
    fn code_touched(&mut self, context: &mut Context) -> Result<Option<End>> {
        self.policy.avoids_patches = true;
        let Some(restore_point) = self.probes.take_restore_point() else {
            self.probes.leave(context.registers());
            return self.settle(context);
        };
        let guards = self.probes.registers.only_guards();
        self.remove_probes(context)?;
        restore_point.restore(context.paused, context.resources)?;
        self.probes = Probes::only_guards(context.paused, guards)?;
        (self.phase, self.until) = (Phase::Redo, Until::SkippedCall);
        Ok(None)
    }

    /// The task has moved, and stands before an instruction whose probes have not run.
    fn settle(&mut self, context: &mut Context) -> Result<Option<End>> {
        self.remove_probes(context)?;
        if OWN.contains(&context.here()) {
            return self.proceed(context);
        }
        // Where in a `rep` a watch fires is up to the CPU, so the stop comes after all of it.
        let is_stepping = context.steering.as_ref().is_some_and(|steering| steering.step);
        if self.watches_fired != 0
            && !is_stepping
            && !self.has_finished_rep
            && context.instruction().is_some_and(|it| it.is_string_instruction() && !can_step(&it))
        {
            self.has_finished_rep = true;
            return self.begin_step(context);
        }
        if self.is_at_landmark(context)? {
            return Ok(Some(End::Landmark));
        }
        let here = context.here();
        match context.steering.as_mut().and_then(|steering| steering.visit(here, self.watches_fired != 0)) {
            Some(reason) => Ok(Some(End::Short(reason))),
            None => self.proceed(context),
        }
    }

    fn end_at(&mut self, context: &mut Context, stop: Stop) -> Result<Option<End>> {
        self.probes.attribute_fault(context.registers());
        self.remove_probes(context)?;
        Ok(Some(End::Stop(stop)))
    }

    fn remove_probes(&mut self, context: &mut Context) -> Result<()> {
        let passes = std::mem::take(&mut self.probes).remove(context.paused)?;
        if let Some(Steering { counter: Some(counter), .. }) = &mut context.steering {
            counter.count += passes;
        }
        Ok(())
    }
}

impl Context<'_> {
    fn registers(&mut self) -> &mut Registers {
        &mut self.paused.stopped.registers
    }

    fn here(&self) -> u64 {
        self.paused.stopped.registers[Rip]
    }

    fn instruction(&self) -> Option<Instruction> {
        instructions(&self.paused.process.memory.code(self.here(), LONGEST), self.here()).next()
    }

    fn is_overdue(&self) -> bool {
        self.steering.as_ref().is_some_and(Steering::is_overdue)
    }
}

/// Leaves the registers fit for what comes next, and passes `end` on.
fn ready(context: &mut Context, end: Option<End>) -> Option<End> {
    match end {
        // Otherwise the kernel would take a call's result for one of its own, and restart the call.
        None => context.registers()[OrigRax] = !0,
        Some(End::Landmark) => context.registers()[Flags] &= !Registers::RESUME_FLAG,
        Some(_) => {}
    }
    end
}

fn target<'a>(landmark: Option<&'a Landmark>, search: &'a LandmarkSearch, batch: &Batch) -> Option<Target<'a>> {
    Some(Target { landmark: landmark?, pages: search.pages(), lanes: search.lanes(), word: batch.final_cursor() })
}

/// A run writes to the code at a landmark, and may keep a copy of each of its pages.
fn check_landmark(landmark: &Landmark, resources: &Resources) -> Result<()> {
    let address = address_of(landmark);
    outside_zone(&(address..address.saturating_add(JUMP_WINDOW_BYTES as u64)))?;
    resources.meter.allow(landmark.pages.len() as u64 * PAGE)?;
    if address >= USER_END {
        return Err(damaged("a landmark is at an impossible address"));
    }
    Ok(())
}

fn is_int3(stop: Stop) -> bool {
    matches!(stop, Stop::Signal(it) if (it.number(), it.code()) == (libc::SIGTRAP, libc::SI_KERNEL))
}
