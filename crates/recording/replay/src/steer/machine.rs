//! Plays a script's cues in order, with one process running at a time.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use cordon_log::Store;
use cordon_log::schema::{Act, Point};
use cordon_monitor::layout::overlap;
use cordon_monitor::{Divergence, Error, Result};
use cordon_sys::trace::timer::WakeTimer;
use cordon_tracee::Register::{OrigRax, Rax, Rip};
use cordon_tracee::{Breakpoint, Doing, Stop};

use super::script::{Cue, Script};
use super::stretch::{Ending, Hints, Stretch};
use super::view::{Image, View};
use super::{Course, Halt, Hit, Touch, Traps, Watch};
use crate::limits::budget;
use crate::mismatch::mismatch;
use crate::player::Venue;
use crate::process::Paused;
use crate::ring::Batch;
use crate::{Limits, damaged};

const SYSCALL: [u8; 2] = [0x0f, 0x05];

pub struct Machine {
    /// Before the venue, whose end takes all processes with it.
    pub(super) state: State,
    pub(super) venue: Venue,
    pub(super) script: Rc<Script>,
    pub(super) store: Store,
    pub(super) image: Image,
    alarm: WakeTimer,
    /// The task that runs in the open stretch. Snapshots from within that stretch go with the one that it had.
    pub runner: Option<u32>,
}

/// What a snapshot keeps.
#[derive(Default)]
pub(super) struct State {
    pub actors: HashMap<u32, Actor>,
    /// The place of the cue whose stretch is next, or under way.
    pub place: usize,
    pub has_begun: bool,
    pub hints: Hints,
    pub clock: Duration,
    pub stretch_began: Duration,
    /// The part of the stretch's time that traps and steps do not account for.
    pub spent: Duration,
}

pub(super) struct Actor {
    pub paused: Paused,
    /// What its debug registers hold.
    pub armed: Vec<Breakpoint>,
}

impl Actor {
    pub fn new(paused: Paused) -> Self {
        Self { paused, armed: Vec::new() }
    }
}

impl Machine {
    /// Before the first cue. The calling process must have only one thread, which becomes the tracer.
    pub fn new(script: Rc<Script>, store: &Store, limits: Limits) -> Result<Self> {
        let (venue, alarm) = (Venue::new(store, limits)?, WakeTimer::new().doing("set a timer")?);
        Ok(Self {
            state: State::default(),
            venue,
            script,
            store: store.clone(),
            image: Image::default(),
            alarm,
            runner: None,
        })
    }

    /// The place in the script of the cue whose stretch is next or under way.
    pub fn place(&self) -> usize {
        self.state.place
    }

    /// How long it has taken to get here from the first cue.
    pub fn clock(&self) -> Duration {
        self.state.clock
    }

    /// What the clock showed when the stretch began.
    pub fn stretch_began(&self) -> Duration {
        self.state.stretch_began
    }

    /// The stream and the task that run instructions in the stretch at a place, if any do.
    fn player(&self, place: usize) -> Option<(u32, u32)> {
        match self.script.cues.get(place) {
            Some(Cue { event, restores, .. }) => {
                (event.point.is_some() && restores.is_empty()).then_some((event.stream, event.task))
            }
            None => Some((self.script.focus(place), self.runner.filter(|_| place == self.script.open())?)),
        }
    }

    /// The same, if it is a task of the script's own process.
    pub fn turn(&self, place: usize) -> Option<u32> {
        self.player(place).filter(|(stream, _)| *stream == self.script.focus(place)).map(|(_, task)| task)
    }

    /// The address of the next instruction to run, in whichever process.
    pub fn next_address(&self) -> Option<u64> {
        let (stream, task) = self.player(self.state.place)?;
        Some(self.state.actors.get(&stream)?.paused.registers_of(task).ok()?.0[Rip])
    }

    /// Whether counting the visits to an instruction of the running process is quick, and `Some(true)` if it is so
    /// wherever jumps lead.
    pub fn suits_counter(&self, address: u64) -> Option<bool> {
        let paused = &self.state.actors.get(&self.player(self.state.place)?.0)?.paused;
        super::detour::window(&paused.process, address).map(|window| window.len() == 1)
    }

    /// The script's own process. There is one from [`Script::first`] on.
    pub fn view(&self) -> Result<View<'_>> {
        let actor = self.state.actors.get(&self.script.focus(self.state.place)).ok_or_else(no_process)?;
        Ok(View { machine: self, paused: &actor.paused })
    }

    pub fn run(&mut self, course: &mut Course) -> Result<(Halt, Hit)> {
        let (started, watches) = (Instant::now(), &course.traps.watches);
        self.venue.supplies.meter.progress();
        let old = self.values(watches);
        let (halt, mut breakpoint, touched) = match self.player(self.state.place) {
            Some(player) => self.run_stretch(player, course)?,
            None => (Halt::Event, None, 0),
        };
        let new = self.values(watches);
        let touch = |index: usize, old: &[_], new: &[_], by_instruction| Touch {
            watch: watches[index],
            old: old[index],
            new: new[index],
            by_instruction,
        };
        let fired = (0..watches.len()).filter(|index| touched >> index & 1 == 1);
        let mut touches = Vec::from_iter(fired.map(|index| touch(index, &old, &new, true)));
        if halt == Halt::Event {
            self.conclude()?;
            let newest = self.values(watches);
            let before =
                Vec::from_iter((0..watches.len()).map(|it| if touched >> it & 1 == 1 { new[it] } else { old[it] }));
            let changed = (0..watches.len()).filter(|index| before[*index] != newest[*index]);
            touches.extend(changed.map(|index| touch(index, &before, &newest, false)));
            if !course.traps.breakpoints.is_empty() && self.turn(self.state.place).is_some() {
                breakpoint = self.next_address().filter(|address| course.traps.breakpoints.contains(address));
            }
        }
        let (hit, elapsed) = (Hit { breakpoint, touches }, started.elapsed());
        self.state.clock += elapsed;
        if halt == Halt::Event {
            (self.state.stretch_began, self.state.spent) = (self.state.clock, Duration::ZERO);
        } else if hit.is_empty() && !course.step {
            self.state.spent += elapsed;
            self.check_budget()?;
        }
        Ok((halt, hit))
    }

    /// Gives up on a stretch that takes far longer than it did.
    fn check_budget(&self) -> Result<()> {
        let (spent, cues) = (self.state.spent, self.script.cues.get(..=self.state.place).unwrap_or_default());
        let Some((cue, earlier)) = cues.split_last().filter(|_| spent > budget(Duration::ZERO)) else { return Ok(()) };
        let began = earlier.iter().rfind(|it| it.event.stream == cue.event.stream).or(earlier.first());
        let recorded = Duration::from_micros(cue.event.time.saturating_sub(began.map_or(0, |it| it.event.time)));
        match self.state.actors.get(&cue.event.stream).filter(|_| spent > budget(recorded)) {
            Some(actor) => {
                let what = format!(
                    "it has not got there after {spent:.0?}, where the recording took {recorded:.0?}\n\
                     if `cordon verify` passes, the program reads or rewrites its running code, which defeats a debugger"
                );
                Err(diverged(cue, &actor.paused, what))
            }
            None => Ok(()),
        }
    }

    fn values(&self, watches: &[Watch]) -> Vec<Option<u64>> {
        watches.iter().map(|watch| self.view().ok()?.value(*watch)).collect()
    }

    /// Also returns the breakpoint that the task is at, and a bit for each watch that it has just touched.
    fn run_stretch(&mut self, (stream, task): (u32, u32), course: &mut Course) -> Result<(Halt, Option<u64>, u8)> {
        let (script, no_traps) = (Rc::clone(&self.script), Traps::default());
        let traps = if stream == script.focus(self.state.place) { course.traps } else { &no_traps };
        let may_batch = !self.state.has_begun && !course.step && course.counter.is_none();
        let batch = if may_batch { self.batch(stream, traps, course.until)? } else { Batch::default() };

        let State { actors, place, has_begun, hints, clock, stretch_began, spent } = &mut self.state;
        let actor = actors.get_mut(&stream).ok_or_else(no_process)?;
        actor.paused.switch_to(task)?;
        let landmark = match script.cues.get(*place).and_then(|cue| cue.event.point.as_ref()) {
            Some(Point::Landmark(landmark)) => Some(&**landmark),
            _ => None,
        };
        let patience = self.venue.supplies.meter.limits.patience.saturating_sub(*spent);
        let mut stretch = Stretch {
            actor,
            supplies: &mut self.venue.supplies,
            alarm: &self.alarm,
            traps,
            counter: &mut course.counter,
            landmark,
            hints,
            batch,
            answered: 0,
            deadline: Instant::now().checked_add(course.deadline.saturating_sub(*clock)),
            last_chance: Instant::now().checked_add(patience),
            touched: 0,
        };
        let ending = stretch.run(course.step, !std::mem::replace(has_begun, true))?;
        let (answered, touched) = (stretch.answered, stretch.touched);
        if answered > 0 {
            (*place, *stretch_began) = (*place + answered, *clock);
        }

        let Paused { process, stopped } = &mut actor.paused;
        let registers = &mut stopped.registers;
        match (ending, script.cues.get(*place)) {
            (Ending::Short(halt), _) => {
                return Ok((halt, Some(registers[Rip]).filter(|here| traps.breakpoints.contains(here)), touched));
            }
            (Ending::Stop(stop), Some(cue)) => {
                if let Some(what) = mismatch(&cue.event, registers, stop) {
                    return Err(diverged(cue, &actor.paused, what));
                }
                if stop == Stop::Syscall {
                    process.thread()?.call = Some((registers.syscall_number(), registers.args()));
                }
            }
            // The open stretch ends before a call that the log does not have.
            (Ending::Stop(Stop::Syscall), None) => {
                (registers[Rax], registers[Rip]) = (registers[OrigRax], registers[Rip].wrapping_sub(2));
            }
            (Ending::Stop(_) | Ending::Landmark, _) => {}
        }
        Ok((Halt::Event, None, touched))
    }

    /// The next calls, as far as the agent can answer them with no trap missed.
    fn batch(&mut self, stream: u32, traps: &Traps, until: usize) -> Result<Batch> {
        let mut batch = Batch::default();
        let cues = self.script.cues.get(self.state.place..until.min(self.script.open())).unwrap_or_default();
        let is_watched = |act: &Act| {
            let Act::Write(write) = act else { return false };
            let written = write.address..write.address.saturating_add(write.data.len());
            traps.watches.iter().any(|watch| overlap(&written, &(watch.address..watch.address + watch.length)))
        };
        // The agent's way round a call goes past its instruction, and nothing tells the stretch after it from the next.
        let memory = &self.state.actors.get(&stream).ok_or_else(no_process)?.paused.process.memory;
        let is_at_call = |address: &u64| memory.code(address.wrapping_sub(2), 4).chunks(2).any(|it| it == SYSCALL);
        for (index, pair) in cues.windows(2).enumerate() {
            let [this, next] = [&pair[0].event, &pair[1].event];
            let follows = (next.stream, next.task) == (this.stream, this.task)
                && matches!(next.point, Some(Point::Call(_) | Point::Fault(_)))
                && matches!(&this.point, Some(Point::Call(call)) if call.fast);
            let is_seen = || this.acts().any(is_watched) || index == 0 && traps.breakpoints.iter().any(is_at_call);
            if !follows || is_seen() || !batch.add(this, &mut self.venue.supplies)? {
                break;
            }
        }
        Ok(batch)
    }
}

pub(super) fn diverged(cue: &Cue, Paused { process, .. }: &Paused, what: String) -> Error {
    Divergence { event: cue.number, pid: process.pid_of(cue.event.task), program: process.program.clone(), what }.into()
}

pub(super) fn no_process() -> Error {
    damaged("an event belongs to no process")
}
