//! The replay of one stream: runs its process to each event's point, compares, and takes the event's actions.

use std::collections::VecDeque;
use std::time::Duration;

use cordon_abi::{Args, Memory as _, PAGE, Shape, input_checksum, inputs, row};
use cordon_log::export::Wanted;
use cordon_log::schema::{Act, Data, Fact, Outcome, Output, Point};
use cordon_monitor::{Divergence, Error, Result, landmark};
use cordon_tracee::Register::{Flags, OrigRax, Rip};
use cordon_tracee::{Memory, Registers, Stop, Stopped, Tid, Until, procfs};

use super::limits::{Meter, budget};
use super::mismatch::{mismatch, name};
use super::player::Shared;
use super::process::{Paused, Process, outside_zone};
use super::ring::Batch;
use super::search::{Finding, Search};
use super::{Numbered, Sight, damaged};

/// No call takes more than 2 GiB from a program, and a checksum of all that can be mapped would take days.
const MOST_SENT: u64 = 1 << 32;

#[derive(Debug, Default)]
pub struct Lane {
    /// The first is the event that is being replayed.
    pub queue: VecDeque<Numbered>,
    state: State,
    /// The time of the latest event that is over.
    time: u64,
}

#[derive(Debug, Default)]
enum State {
    /// Before its process is made, or after it has ended.
    #[default]
    Vacant,
    /// Where the latest event left it.
    Ready(Paused),
    Running(Process, Stretch),
    /// At the first event's point.
    Arrived(Paused),
}

/// A run from one stop to an event's point.
#[derive(Debug)]
struct Stretch {
    /// The events before that one, which the agent answers on the way.
    batch: Batch,
    search: Option<Box<Search>>,
    /// The process's processor time when the stretch was first seen to take long.
    clock: Option<Duration>,
}

pub enum Progress {
    Running(Tid),
    /// This many events are over, and have made these processes.
    Done {
        events: usize,
        forked: Vec<(u32, Paused)>,
    },
}

impl Lane {
    pub fn is_vacant(&self) -> bool {
        matches!(self.state, State::Vacant)
    }

    pub fn adopt(&mut self, child: Paused, time: u64) -> Result<()> {
        if !self.is_vacant() {
            return Err(damaged("two processes have one stream"));
        }
        (self.state, self.time) = (State::Ready(child), time);
        Ok(())
    }

    /// Whether [`Lane::go_on`] would get anywhere. `may_show` says that all earlier output has been shown.
    pub fn can_go_on(&self, may_show: bool) -> bool {
        let Some(Numbered { event, .. }) = self.queue.front() else { return false };
        match self.state {
            State::Vacant => matches!(event.acts().next(), Some(Act::Begin(_) | Act::Release(_))),
            State::Ready(_) if event.point.is_some() => true,
            _ => may_show || !event.acts().any(|act| matches!(act, Act::Output(_))),
        }
    }

    pub fn go_on(&mut self, shared: &mut Shared) -> Result<Progress> {
        shared.venue.supplies.meter.progress();
        let event = &self.queue[0].event;
        let mut paused = match std::mem::take(&mut self.state) {
            State::Ready(mut paused) => {
                paused.switch_to(event.task)?;
                if event.point.is_some() {
                    return self.run(paused, shared);
                }
                paused
            }
            State::Arrived(paused) => paused,
            State::Vacant => {
                let Some(Act::Begin(begin)) = event.acts().next() else {
                    // An address space lets go of its objects only after its last task has ended.
                    for act in event.acts() {
                        if let Act::Release(object) = act {
                            shared.show_object(*object)?;
                            shared.venue.supplies.release(*object);
                        }
                    }
                    return Ok(Progress::Done { events: 1, forked: Vec::new() });
                };
                Paused::empty(&mut shared.venue, event.stream, (event.task, event.task), &begin.program)?
            }
            State::Running(..) => unreachable!("a running lane is not idle"),
        };
        let forked = self.complete(&mut paused, shared)?;
        self.time = self.queue[0].event.time;
        if !paused.process.has_ended() {
            self.state = State::Ready(paused);
        }
        Ok(Progress::Done { events: 1, forked })
    }

    fn run(&mut self, mut paused: Paused, shared: &mut Shared) -> Result<Progress> {
        // The agent gives no sign when it has answered its last call, so the batch must be followed by a point to run to.
        let mut batch = Batch::default();
        for (this, next) in self.queue.iter().zip(self.queue.iter().skip(1)) {
            let follows =
                next.event.task == this.event.task && next.event.after.is_empty() && next.event.point.is_some();
            let needs_stop = this.send.is_some() || shared.audience.watches(this.number, &this.event);
            if !follows || needs_stop || !batch.add(&this.event, &mut shared.venue.supplies)? {
                break;
            }
        }
        batch.load(&paused.process.memory)?;
        paused.stopped.registers[Flags] &= !Registers::RESUME_FLAG;
        let search = match &self.queue[batch.len()].event.point {
            Some(Point::Landmark(landmark)) => {
                // The search writes to the code there, and may keep a copy of every page.
                let address = landmark::registers(landmark)[Rip];
                outside_zone(&(address..address.saturating_add(cordon_monitor::arch::JUMP_WINDOW_BYTES as u64)))?;
                shared.venue.supplies.meter.allow(landmark.pages.len() as u64 * PAGE)?;
                Some(Box::new(Search::begin(landmark, batch.end(), &mut paused)?))
            }
            _ => None,
        };
        self.resume(paused, Stretch { batch, search, clock: None })
    }

    fn resume(&mut self, Paused { process, mut stopped }: Paused, stretch: Stretch) -> Result<Progress> {
        let tid = process.tid;
        // Or the kernel would take the result for one of its own, and restart the call.
        stopped.registers[OrigRax] = !0;
        stopped.resume(Until::SkippedCall).map_err(|error| match error {
            cordon_tracee::Error::Io(..) => damaged("an event has impossible registers"),
            gone => gone.into(),
        })?;
        self.state = State::Running(process, stretch);
        Ok(Progress::Running(tid))
    }

    pub fn stopped(&mut self, stopped: Stopped, stop: Stop) -> Result<Progress> {
        let State::Running(process, mut stretch) = std::mem::take(&mut self.state) else {
            unreachable!("it was running")
        };
        let mut paused = Paused { process, stopped };
        if !matches!(stop, Stop::Syscall) && !matches!(stop, Stop::Signal(signal) if signal.is_fault()) {
            // Someone outside has sent it a signal, which it never had.
            return self.resume(paused, stretch);
        }
        let target = stretch.batch.len();
        if let (Some(search), Some(Point::Landmark(landmark))) = (&mut stretch.search, &self.queue[target].event.point)
        {
            match search.stopped(landmark, &mut paused, stop)? {
                Finding::NotYet => return self.resume(paused, stretch),
                Finding::Found => return Ok(self.arrive(paused, target)),
                Finding::Elsewhere => search.end(landmark, &mut paused)?,
            }
        }

        // If the agent has declined a call, it is either not the recorded one, or one whose buffer is in memory that the
        // stack has yet to grow into. Treating it as any other call finds out which.
        let index = stretch.batch.answered(&paused.process.memory);
        if index < target {
            Batch::withdraw(&paused.process.memory);
        }
        let registers = paused.stopped.registers;
        if let Some(what) = mismatch(&self.queue[index].event, &registers, stop) {
            let nearest = stretch.search.filter(|_| index == target).map(|search| search.nearest_miss());
            return Err(self.diverged(&paused.process, index, what + &nearest.unwrap_or_default()));
        }
        if stop == Stop::Syscall {
            paused.process.thread()?.call = Some((registers.syscall_number(), registers.args()));
        }
        Ok(self.arrive(paused, index))
    }

    fn arrive(&mut self, paused: Paused, passed: usize) -> Progress {
        self.state = State::Arrived(paused);
        Progress::Done { events: passed, forked: Vec::new() }
    }

    /// Gives up on a stretch that takes far longer than it did.
    pub fn check_budget(&mut self, meter: &Meter) -> Result<()> {
        let State::Running(process, stretch) = &mut self.state else { return Ok(()) };
        let Some(clock) = cordon_tracee::if_alive(procfs::cpu_time(process.tid))? else { return Ok(()) };
        let index = stretch.batch.len();
        let recorded = Duration::from_micros(self.queue[index].event.time.saturating_sub(self.time));
        let spent = clock.saturating_sub(*stretch.clock.get_or_insert(clock));
        if spent <= budget(recorded) {
            let Numbered { number, event, .. } = &self.queue[index];
            let what = || format!("process {} has run towards event {number}", process.pid_of(event.task));
            return if spent <= meter.limits.patience { Ok(()) } else { Err(meter.out_of_patience(what())) };
        }
        let nearest = stretch.search.as_ref().map(|search| search.nearest_miss()).unwrap_or_default();
        let what = format!("it has not got there after {spent:.0?}, where the recording took {recorded:.0?}{nearest}");
        let State::Running(process, _) = &self.state else { return Ok(()) };
        Err(self.diverged(process, index, what))
    }

    /// Takes the first event's outcome and actions, and returns the processes that they made.
    fn complete(&self, paused: &mut Paused, shared: &mut Shared) -> Result<Vec<(u32, Paused)>> {
        let Numbered { event, send, number: event_number, .. } = &self.queue[0];
        let (call, pid) = paused.process.thread().map(|thread| (thread.call, thread.pid))?;
        let (number, args) = call.unwrap_or_default();
        if let Some(Outcome { result, .. }) = event.outcome {
            paused.stopped.registers.return_from(number, result);
        }
        let mut forked = Vec::new();
        for act in event.acts() {
            if let Act::Release(object) = act {
                shared.show_object(*object)?;
            }
            forked.extend(paused.apply(act, &mut shared.venue.supplies)?);
        }

        let shape = row(number).and_then(|row| row.shape(&args).ok()).unwrap_or(Shape::PLAIN);
        let (memory, supplies) = (&paused.process.memory, &mut shared.venue.supplies);
        let mut pass_on = |copied: Option<&Data>, result: i64, visit: &mut dyn FnMut(&[u8]) -> Result<()>| {
            supplies.check_limits()?;
            match copied {
                Some(data) => supplies.read(data, |_, bytes| visit(bytes)),
                None => each_sent_piece(&shape, &args, result, memory, visit),
            }
        };
        if let Some(Wanted { send, length }) = *send {
            check_amount(&shape, &args, length.into(), memory)?;
            let copied = event.facts().find_map(|fact| if let Fact::Copied(it) = fact { Some(&it.data) } else { None });
            pass_on(copied, length.into(), &mut |bytes| shared.source.sent(send, bytes))?;
        }

        let Some(Outcome { result, checksum, .. }) = event.outcome else { return Ok(forked) };
        check_amount(&shape, &args, result, memory)?;
        if input_checksum(&shape, &args, result, memory) != checksum {
            let what = format!("it gave {} other data than it did when recorded", name(number));
            return Err(self.diverged(&paused.process, 0, what));
        }
        if shared.audience.watches(*event_number, event) {
            let sight = Sight { event, number: *event_number, call: (number, args), memory };
            shared.audience.see(sight).map_err(Error::Output)?;
        }
        for act in event.acts().filter(|_| shared.shown.is_none_or(|shown| shown == pid)) {
            let Act::Output(Output { channel, copied }) = act else { continue };
            let mut show = |bytes: &[u8]| shared.audience.output(*channel, bytes).map_err(Error::Output);
            pass_on(copied.as_ref(), result, &mut show)?;
        }
        Ok(forked)
    }

    fn diverged(&self, process: &Process, index: usize, what: String) -> Error {
        let Numbered { number, event, .. } = &self.queue[index];
        Divergence { event: *number, pid: process.pid_of(event.task), program: process.program.clone(), what }.into()
    }
}

pub fn check_amount(shape: &Shape, args: &Args, result: i64, memory: &Memory) -> Result<()> {
    let mut sent = 0u64;
    inputs(shape, args, result, memory, &mut |_, region| sent = sent.saturating_add(region.length));
    if sent > MOST_SENT { Err(damaged("an event sends more than any call can")) } else { Ok(()) }
}

/// Shows `visit` the data that a call sent.
fn each_sent_piece(
    shape: &Shape,
    args: &Args,
    result: i64,
    memory: &Memory,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut outcome = Ok(());
    inputs(shape, args, result, memory, &mut |_, region| {
        memory.scan(region, &mut |piece| {
            if outcome.is_ok() {
                outcome = visit(piece);
            }
            outcome.is_ok()
        });
    });
    outcome
}
