//! Running one task within a stretch.
//!
//! Some addresses are *sites*: a breakpoint, the counter's instruction, the landmark's. The task is stepped off a site,
//! and otherwise sprints with [`Probes`] in its code, which are gone again whenever it stands still. Each time that it
//! stands at a new instruction, by either way, one piece of code decides what that means.

use std::time::{Duration, Instant};

use cordon_abi::agent::ENTRY;
use cordon_log::schema::Landmark;
use cordon_monitor::arch::trampoline::MOST_PAGES;
use cordon_monitor::arch::{LONGEST, can_step, instructions};
use cordon_monitor::landmark::{self, Difference};
use cordon_monitor::layout::OWN;
use cordon_monitor::{Error, Result};
use cordon_sys::trace::timer::WakeTimer;
use cordon_tracee::Register::{Flags, OrigRax, Rcx, Rip};
use cordon_tracee::{Breakpoint, Registers, Stop, Until};
use iced_x86::{Code, Instruction};

use super::machine::Actor;
use super::probes::{Probes, Site, Sites};
use super::{Counter, Halt, Traps};
use crate::damaged;
use crate::ring::Batch;
use crate::supplies::Supplies;

const TRAP_TRACE: i32 = 2;
const TRAP_HWBKPT: i32 = 4;
/// How soon an overdue task is interrupted again, and how often one with time to spare is looked at.
const AGAIN: Duration = Duration::from_millis(1);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Pages that differed when all else matched the landmark, with the checksums that they should have.
pub type Hints = Vec<(u64, u32)>;

pub enum Ending {
    /// A call, or a fault of the program's own.
    Stop(Stop),
    Landmark,
    /// The stretch goes on.
    Short(Halt),
}

pub struct Stretch<'a> {
    pub actor: &'a mut Actor,
    pub supplies: &'a mut Supplies,
    pub alarm: &'a WakeTimer,
    pub traps: &'a Traps,
    pub counter: &'a mut Option<Counter>,
    pub landmark: Option<&'a Landmark>,
    pub hints: &'a mut Hints,
    /// Calls for the agent to answer in the first sprint, and how many it did.
    pub batch: Batch,
    pub answered: usize,
    pub deadline: Option<Instant>,
    /// When the stretch has taken longer than any may.
    pub last_chance: Option<Instant>,
    /// A bit for each watch that has fired.
    pub touched: u8,
}

/// Why the real thread has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// The step is taken, the time is up, or the watches with these bits have fired.
    Debugger(u8),
    Program(Stop),
}

impl Stretch<'_> {
    pub fn run(&mut self, step: bool, is_fresh: bool) -> Result<Ending> {
        if is_fresh && self.is_at_landmark()? {
            return Ok(Ending::Landmark);
        }
        loop {
            let sites = self.sites();
            let mut stop = if step || sites.contains_key(&self.here()) { self.step()? } else { self.sprint(&sites)? };
            // Where in a `rep` a watch fires is up to the processor.
            if stop.is_none() && self.touched != 0 && !step && self.instruction().is_some_and(is_repeated) {
                stop = self.step()?;
            }
            if let Some(stop) = stop {
                return Ok(Ending::Stop(stop));
            }
            if self.is_at_landmark()? {
                return Ok(Ending::Landmark);
            }
            let here = self.here();
            let has_counted_out = self.counter.as_mut().filter(|it| it.address == here).is_some_and(|counter| {
                counter.count += 1;
                counter.count >= counter.limit
            });
            return Ok(Ending::Short(match () {
                () if step || has_counted_out => Halt::Goal,
                () if self.touched != 0 || self.traps.breakpoints.contains(&here) => Halt::Trap,
                () if has_passed(self.deadline) || self.answered > 0 => Halt::Overdue,
                () => continue,
            }));
        }
    }

    fn here(&self) -> u64 {
        self.actor.paused.stopped.registers[Rip]
    }

    fn instruction(&self) -> Option<Instruction> {
        instructions(&self.actor.paused.process.memory.code(self.here(), LONGEST), self.here()).next()
    }

    fn sites(&self) -> Sites {
        let mut sites = Sites::from_iter(self.traps.breakpoints.iter().map(|address| (*address, Site::STOP)));
        if let Some(Counter { address, count, limit }) = *self.counter {
            sites.entry(address).or_insert(Site { passes: Some(limit.saturating_sub(count + 1)), ..Site::default() });
        }
        if let Some(landmark) = self.landmark {
            sites.entry(landmark::registers(landmark)[Rip]).or_default().is_landmark = true;
        }
        sites
    }

    fn is_at_landmark(&mut self) -> Result<bool> {
        let (Some(landmark), paused) = (self.landmark, &self.actor.paused) else { return Ok(false) };
        let difference = landmark::difference(landmark, &paused.stopped, &paused.process.memory)?;
        if let Some(Difference::Page { address, checksum }) = difference {
            self.hints.insert(0, (address, checksum));
            self.hints.truncate(MOST_PAGES);
        }
        Ok(difference.is_none())
    }

    /// Runs one instruction. Returns the stop if that ends the stretch.
    fn step(&mut self) -> Result<Option<Stop>> {
        self.batch = Batch::default();
        let (until, sites) = match self.instruction() {
            // A step would leave the trap flag in r11.
            Some(it) if it.code() == Code::Syscall => (Until::SkippedCall, Sites::new()),
            Some(it) if !can_step(&it) => (Until::SkippedCall, Sites::from([(it.next_ip(), Site::STOP)])),
            _ => (Until::NextInstructionOrSkippedCall, Sites::new()),
        };
        let probes = self.plant(&sites)?;
        let stop = loop {
            let cause = self.resume(until, None)?;
            let registers = &mut self.actor.paused.stopped.registers;
            match cause {
                Cause::Program(stop) => break (!probes.take_trap(registers, stop)).then_some(stop),
                Cause::Debugger(fired) => self.touched |= fired,
            }
            if until != Until::SkippedCall || sites.contains_key(&registers[Rip]) {
                break None;
            }
        };
        probes.lift(&mut self.actor.paused)?;
        let registers = &mut self.actor.paused.stopped.registers;
        if stop.is_none() && registers[Rip] == ENTRY {
            // With nothing to answer from, the agent would only go back to the `syscall`.
            registers[Rcx] = registers[Rcx].wrapping_sub(2);
            registers[Rip] = registers[Rcx];
        }
        Ok(stop)
    }

    /// Runs at least to an instruction that may matter. Returns the stop if the stretch has ended instead.
    fn sprint(&mut self, sites: &Sites) -> Result<Option<Stop>> {
        let mut batch = std::mem::take(&mut self.batch);
        batch.load(&self.actor.paused.process.memory)?;
        let probes = self.plant(sites)?;
        probes.enter(&mut self.actor.paused.stopped.registers);
        let mut until = Until::SkippedCall;
        let stop = loop {
            let cause = self.resume(until, self.deadline)?;
            let registers = &mut self.actor.paused.stopped.registers;
            match cause {
                Cause::Program(stop) if probes.take_trap(registers, stop) => break None,
                Cause::Program(Stop::Signal(_)) if probes.enter(registers) => {}
                Cause::Program(stop) => {
                    probes.blame(registers);
                    break Some(stop);
                }
                // What the agent or a probe reads is not the program's doing.
                Cause::Debugger(_) if OWN.contains(&registers[Rip]) => until = Until::SkippedCall,
                Cause::Debugger(fired) if probes.leave(registers) => {
                    self.touched |= fired;
                    break None;
                }
                Cause::Debugger(_) if has_passed(self.deadline) => until = Until::NextInstructionOrSkippedCall,
                Cause::Debugger(_) => {}
            }
        };
        let passes = probes.lift(&mut self.actor.paused)?;
        self.counter.iter_mut().for_each(|counter| counter.count += passes);
        if batch.len() > 0 {
            self.answered = batch.answered(&self.actor.paused.process.memory);
            Batch::withdraw(&self.actor.paused.process.memory);
        }
        Ok(stop)
    }

    fn plant(&mut self, sites: &Sites) -> Result<Probes> {
        let Actor { paused, armed } = &mut *self.actor;
        let mut wanted = Vec::from_iter(self.traps.watches.iter().map(|watch| Breakpoint::Watch(*watch)));
        let probes = Probes::plant(paused, sites, self.landmark.map(|it| (it, &self.hints[..])), &mut wanted)?;
        if *armed != wanted {
            paused.stopped.set_breakpoints(&wanted)?;
            *armed = wanted;
        }
        Ok(probes)
    }

    fn resume(&mut self, until: Until, deadline: Option<Instant>) -> Result<Cause> {
        let stopped = &mut self.actor.paused.stopped;
        loop {
            if has_passed(self.last_chance) {
                return Err(self.supplies.meter.out_of_patience("a process has run towards its next event".into()));
            }
            // Or the kernel would take the result for one of its own, and restart the call.
            stopped.registers[OrigRax] = !0;
            stopped.registers[Flags] &= !Registers::RESUME_FLAG;
            let time_left =
                deadline.map_or(LOOK_EVERY, |it| it.saturating_duration_since(Instant::now()).min(LOOK_EVERY));
            self.alarm.set(if time_left.is_zero() { AGAIN } else { time_left }, AGAIN.max(time_left / 8));
            let mut limits = Ok(());
            let stop = stopped.run_to_stop(until, || {
                limits = std::mem::replace(&mut limits, Ok(())).and_then(|()| self.supplies.check_limits());
                limits.is_err() || has_passed(deadline) || has_passed(self.last_chance)
            });
            self.alarm.cancel();
            limits?;
            match stop.map_err(impossible_registers)? {
                Stop::Signal(it) if it.number() == libc::SIGTRAP && matches!(it.code(), TRAP_TRACE | TRAP_HWBKPT) => {
                    let watches = (1 << self.traps.watches.len()) - 1;
                    return Ok(Cause::Debugger(if watches == 0 { 0 } else { stopped.breakpoints_hit()? & watches }));
                }
                Stop::Interrupted if until == Until::SkippedCall && has_passed(deadline) => {
                    return Ok(Cause::Debugger(0));
                }
                stop @ Stop::Syscall => return Ok(Cause::Program(stop)),
                stop @ Stop::Signal(signal) if signal.is_fault() => return Ok(Cause::Program(stop)),
                // An interrupt that came late, or a signal from outside, which the program never had.
                _ => {}
            }
        }
    }
}

fn has_passed(time: Option<Instant>) -> bool {
    time.is_some_and(|time| Instant::now() >= time)
}

fn is_repeated(instruction: Instruction) -> bool {
    instruction.is_string_instruction() && !can_step(&instruction)
}

fn impossible_registers(error: cordon_tracee::Error) -> Error {
    match error {
        cordon_tracee::Error::Io(..) => damaged("an event has impossible registers"),
        gone => gone.into(),
    }
}
