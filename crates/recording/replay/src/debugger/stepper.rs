//! Replays a slice's entries in order, with one process running at a time.

use std::rc::Rc;
use std::time::{Duration, Instant};

use cordon_log::Store;
use cordon_log::schema::{Act, Event};
use cordon_monitor::Result;
use cordon_monitor::arch::JUMP_WINDOW_BYTES;
use cordon_monitor::layout::overlap;
use cordon_sys::trace::timer::WakeTimer;
use cordon_tracee::Register::{OrigRax, Rax, Rip};
use cordon_tracee::{Doing, Memory, Stop, Watch};

use super::hit::{Hit, WatchedValues};
use super::slice::{Entry, Slice};
use super::snapshot::{Snapshot, State};
use super::view::{Image, View};
use crate::engine::{
    self, Batch, Context, Counter, End, Environment, Paused, Run, Steering, StopReason, Traps, Window,
};
use crate::error::{no_process, not_resumed, stream_in_use};
use crate::limits::{Limits, budget};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// How soon an overdue task is interrupted again, and how often one with time to spare is looked at.
const INTERRUPT_AGAIN: Duration = Duration::from_millis(1);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// How far [`Stepper::run`] goes. It never goes past the end of an event, unless `until` allows it.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    /// They apply to the slice's own process, and before its fork, to its ancestors.
    pub traps: &'a Traps,
    /// Only one instruction is to run. A `rep` is one, however often it repeats.
    pub step: bool,
    pub counter: Option<Counter>,
    /// The stepper may pass the entries before this index without a stop, if no trap fires.
    pub until: usize,
    /// By [`Stepper::clock`].
    pub deadline: Duration,
}

impl<'a> Request<'a> {
    pub fn new(traps: &'a Traps) -> Self {
        Self { traps, step: false, counter: None, until: 0, deadline: Duration::MAX }
    }
}

/// What it takes to count the visits to an instruction at full speed.
#[derive(Clone, Copy, Debug)]
pub struct CounterCost {
    /// The counter's jump overwrites other instructions too, and each branch to one of those costs a stop.
    pub covers_others: bool,
    /// How many debug registers it takes to keep the program from seeing the jump.
    pub guards: usize,
}

pub struct Stepper {
    /// Declared before the environment, so that the processes are dropped first.
    state: State,
    environment: Environment,
    slice: Rc<Slice>,
    image: Image,
    timer: WakeTimer,
    /// The task that runs in the open interval. A snapshot from within that interval goes with the one that it had.
    pub open_task: Option<u32>,
}

/// How one run of a task ended.
struct Ran {
    reason: StopReason,
    /// The breakpoint that the task stands at.
    breakpoint: Option<u64>,
    /// A bit for each watch that has fired.
    watches_fired: u8,
}

impl Stepper {
    /// Before the first entry. The calling process must have only one thread, which becomes the tracer.
    pub fn new(slice: Rc<Slice>, store: &Store, limits: Limits) -> Result<Self> {
        let (environment, timer) = (Environment::new(store, limits)?, WakeTimer::new().doing("set a timer")?);
        Ok(Self { state: State::default(), environment, slice, image: Image::default(), timer, open_task: None })
    }

    pub fn slice(&self) -> &Rc<Slice> {
        &self.slice
    }

    /// The index in the slice of the entry whose interval is next or under way.
    pub fn index(&self) -> usize {
        self.state.index
    }

    /// How long it has taken to get here from the first entry.
    pub fn clock(&self) -> Duration {
        self.state.clock
    }

    /// What the clock showed when the interval began.
    pub fn interval_began(&self) -> Duration {
        self.state.interval_began
    }

    /// The stream and the task that run instructions in the interval at an index, if any do.
    fn running_at(&self, index: usize) -> Option<(u32, u32)> {
        match self.slice.entries.get(index) {
            Some(Entry { event, restores, .. }) => {
                (event.point.is_some() && restores.is_empty()).then_some((event.stream, event.task))
            }
            None => Some((self.slice.focus(index), self.open_task.filter(|_| index == self.slice.open())?)),
        }
    }

    /// The task of the slice's own process that runs in the interval at an index, if one does.
    pub fn turn(&self, index: usize) -> Option<u32> {
        self.running_at(index).filter(|(stream, _)| *stream == self.slice.focus(index)).map(|(_, task)| task)
    }

    /// The address of the next instruction to run, in whichever process.
    pub fn next_address(&self) -> Option<u64> {
        let (stream, task) = self.running_at(self.state.index)?;
        Some(self.state.processes.get(&stream)?.general_registers_of(task)?[Rip])
    }

    /// For an instruction of the running process. `None` if each visit would cost a stop.
    pub fn counter_cost(&self, address: u64) -> Option<CounterCost> {
        let process = &self.state.processes.get(&self.running_at(self.state.index)?.0)?.process;
        let window = Window::new(&process.memory.code(address, JUMP_WINDOW_BYTES), address, true)?;
        Some(CounterCost { covers_others: window.interior().len() > 0, guards: engine::guards_for(process, &window) })
    }

    /// The slice's own process. There is one from [`Slice::first`] on.
    pub fn view(&self) -> Result<View<'_>> {
        let paused = self.state.processes.get(&self.slice.focus(self.state.index)).ok_or_else(no_process)?;
        let next_task = self.turn(self.state.index);
        Ok(View { paused, next_task, image: &self.image, resources: &self.environment.resources })
    }

    pub fn snapshot(&mut self) -> Result<Snapshot> {
        Snapshot::take(&mut self.state, &mut self.environment.resources)
    }

    pub fn restore(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        self.state = snapshot.restore(&mut self.environment.resources)?;
        Ok(())
    }

    /// Goes on as far as `request` says, and updates its counter.
    pub fn run(&mut self, request: &mut Request) -> Result<(StopReason, Hit)> {
        let started = Instant::now();
        self.environment.resources.meter.progress();
        let traps = request.traps;
        let mut watched = WatchedValues::new(&traps.watches, |watch| self.value(watch));
        let Ran { reason, mut breakpoint, watches_fired } = match self.running_at(self.state.index) {
            Some((stream, task)) => self.run_task(stream, task, request)?,
            None => Ran { reason: StopReason::Event, breakpoint: None, watches_fired: 0 },
        };
        watched.after_run(watches_fired, |watch| self.value(watch));
        if reason == StopReason::Event {
            self.complete()?;
            watched.after_event(|watch| self.value(watch));
            if !traps.breakpoints.is_empty() && self.turn(self.state.index).is_some() {
                breakpoint = self.next_address().filter(|address| traps.breakpoints.contains(address));
            }
        }
        let (hit, elapsed) = (Hit { breakpoint, watches: watched.hits }, started.elapsed());
        self.state.clock += elapsed;
        if reason == StopReason::Event {
            (self.state.interval_began, self.state.spent) = (self.state.clock, Duration::ZERO);
        } else if hit.is_empty() && !request.step {
            self.state.spent += elapsed;
            self.check_budget()?;
        }
        Ok((reason, hit))
    }

    /// `None` where nothing is mapped, or there is no process yet.
    fn value(&self, watch: Watch) -> Option<u64> {
        self.view().ok()?.value(watch)
    }

    fn run_task(&mut self, stream: u32, task: u32, request: &mut Request) -> Result<Ran> {
        let State { processes, index, has_begun, search, clock, interval_began, spent } = &mut self.state;
        let resources = &mut self.environment.resources;
        let paused = processes.get_mut(&stream).ok_or_else(no_process)?;
        paused.switch_to(task)?;
        let no_traps = Traps::default();
        let traps = if stream == self.slice.focus(*index) { request.traps } else { &no_traps };

        let is_fresh = !std::mem::replace(has_begun, true);
        let may_batch = is_fresh && !request.step && request.counter.is_none();
        let passable = self.slice.entries.get(*index..request.until.min(self.slice.open())).filter(|_| may_batch);
        let passable = passable.unwrap_or_default();
        let needs_stop = |offset: usize| {
            writes_watched(&passable[offset].event, traps)
                || offset == 0 && has_breakpoint_at_syscall(traps, &paused.process.memory)
        };
        let batch = Batch::gather(passable.iter().map(|entry| &entry.event), needs_stop, resources)?;

        let now = Instant::now();
        let last_chance = now.checked_add(resources.meter.limits.patience.saturating_sub(*spent));
        let deadline = now.checked_add(request.deadline.saturating_sub(*clock));
        let steering = Some(Steering { traps, step: request.step, counter: request.counter, deadline });
        let landmark = self.slice.entries.get(*index + batch.len()).and_then(|it| engine::landmark_of(&it.event));
        let mut context = Context { paused, resources, landmark, search, steering };
        let (mut run, mut end) = Run::start(&mut context, batch, is_fresh)?;
        let end = loop {
            if let Some(end) = end {
                break end;
            }
            let stop = resume_and_wait(&run, &mut context, &self.timer, last_chance)?;
            end = run.stopped(&mut context, stop)?;
        };
        request.counter = context.steering.and_then(|steering| steering.counter);

        let watches_fired = run.watches_fired();
        let answered = run.finish(paused)?;
        if answered > 0 {
            (*index, *interval_began) = (*index + answered, *clock);
        }
        let registers = &mut paused.stopped.registers;
        match (end, self.slice.entries.get(*index)) {
            (End::Short(reason), _) => {
                let breakpoint = Some(registers[Rip]).filter(|here| traps.breakpoints.contains(here));
                return Ok(Ran { reason, breakpoint, watches_fired });
            }
            (End::Stop(stop), Some(entry)) => engine::check_arrival(paused, entry.logged(), stop, search)?,
            // The open interval ends just before a call that the log does not have.
            (End::Stop(Stop::Syscall), None) => {
                registers[Rax] = registers[OrigRax];
                registers[Rip] = registers[Rip].wrapping_sub(SYSCALL.len() as u64);
            }
            (End::Stop(_) | End::Landmark, _) => {}
        }
        Ok(Ran { reason: StopReason::Event, breakpoint: None, watches_fired })
    }

    /// Completes the entry whose interval is over, and moves on to the next.
    fn complete(&mut self) -> Result<()> {
        let slice = Rc::clone(&self.slice);
        if let Some(entry) = slice.entries.get(self.state.index) {
            for (stream, paused) in self.apply(entry)? {
                if slice.has_stream(stream) && self.state.processes.insert(stream, paused).is_some() {
                    return Err(stream_in_use());
                }
            }
            if self.state.index + 1 == slice.first() {
                let stream = slice.focus(slice.first());
                let paused = self.state.processes.get(&stream).ok_or_else(no_process)?;
                self.image = Image::of(&entry.event, stream, paused);
            }
            if entry.is_last {
                self.state.processes.remove(&entry.event.stream);
            }
            self.environment.resources.meter.reap()?;
        }
        self.state.index += 1;
        self.state.has_begun = false;
        self.state.search = engine::LandmarkSearch::default();
        Ok(())
    }

    /// Returns the processes that the entry forks or restores.
    fn apply(&mut self, entry: &Entry) -> Result<Vec<(u32, Paused)>> {
        if !entry.restores.is_empty() {
            return engine::restore(&entry.event, &entry.restores, &mut self.environment);
        }
        let stream = entry.event.stream;
        let mut slot = self.state.processes.remove(&stream);
        // An earlier snapshot may still need a released object, so only its memory goes.
        let completed =
            engine::complete(&mut slot, entry.logged(), &mut self.environment, &mut |it, object| it.clear(object));
        self.state.processes.extend(slot.map(|paused| (stream, paused)));
        Ok(completed?.forked)
    }

    fn check_budget(&self) -> Result<()> {
        let State { processes, index, search, spent, .. } = &self.state;
        // No budget is less than this, and finding the recorded time takes a search.
        let Some(entry) = self.slice.entries.get(*index).filter(|_| *spent > budget(Duration::ZERO)) else {
            return Ok(());
        };
        let paused = processes.get(&entry.event.stream).ok_or_else(no_process)?;
        engine::check_budget(&paused.process, entry.logged(), search, *spent, self.slice.recorded_time(*index))
    }
}

/// Interrupts the task at the run's deadline, and fails once `last_chance` has passed.
fn resume_and_wait(run: &Run, context: &mut Context, timer: &WakeTimer, last_chance: Option<Instant>) -> Result<Stop> {
    let has_passed = |time: Option<Instant>| time.is_some_and(|time| Instant::now() >= time);
    if has_passed(last_chance) {
        return Err(context.resources.meter.out_of_patience("a process has run towards its next event".into()));
    }
    let deadline = run.deadline(context);
    let time_left = deadline.map_or(LOOK_EVERY, |it| it.saturating_duration_since(Instant::now()).min(LOOK_EVERY));
    timer.set(if time_left.is_zero() { INTERRUPT_AGAIN } else { time_left }, INTERRUPT_AGAIN.max(time_left / 8));
    let mut limits = Ok(());
    let stop = context.paused.stopped.run_to_stop(run.until(), || {
        if limits.is_ok() {
            limits = context.resources.check_limits();
        }
        limits.is_err() || has_passed(deadline) || has_passed(last_chance)
    });
    timer.cancel();
    limits?;
    stop.map_err(not_resumed)
}

fn writes_watched(event: &Event, traps: &Traps) -> bool {
    event.acts().any(|act| {
        let Act::Write(write) = act else { return false };
        let written = write.address..write.address.saturating_add(write.data.len());
        traps.watches.iter().any(|watch| overlap(&written, &(watch.address..watch.address + watch.length)))
    })
}

/// The agent's way round a call goes past its instruction, and nothing tells the interval after it from the next. So
/// a breakpoint at or just after a `syscall` rules out a batch.
fn has_breakpoint_at_syscall(traps: &Traps, memory: &Memory) -> bool {
    traps.breakpoints.iter().any(|address| memory.code(address.wrapping_sub(2), 4).chunks(2).any(|it| it == SYSCALL))
}
