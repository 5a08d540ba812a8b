//! One stream's process, and its events in the order in which they are replayed.

use std::collections::VecDeque;
use std::time::Duration;

use cordon_log::export::WantedSend;
use cordon_log::schema::{Act, Data, Event, Fact, Output};
use cordon_monitor::{Error, Result};
use cordon_tracee::{Memory, Stop, Stopped, Tid, procfs};

use super::hooks::{CompletedCall, ReplayHooks};
use super::source::{Queued, Source, Treatment};
use crate::engine::{self, Batch, Context, End, Environment, LandmarkSearch, Paused, Process, Resources, Run, Syscall};
use crate::error::{not_resumed, stream_in_use};
use crate::limits::Meter;

/// What all the streams use.
pub struct Shared<'a> {
    pub environment: Environment,
    pub source: &'a mut dyn Source,
    pub hooks: &'a mut dyn ReplayHooks,
    /// The one process whose output is shown, if it is not all of them.
    pub shown_pid: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Stream {
    /// The first is the event that is being replayed.
    pub queue: VecDeque<Queued>,
    state: State,
    search: LandmarkSearch,
    /// The time of the latest event that was completed.
    time: u64,
}

#[derive(Debug, Default)]
enum State {
    /// Before its process is made, or after that has ended.
    #[default]
    Vacant,
    /// Where the latest event left it.
    Ready(Paused),
    /// `cpu_time` is the process's when the run was first seen to take long.
    Running { process: Process, run: Run, cpu_time: Option<Duration> },
    /// At the first event's point.
    Arrived(Paused),
}

pub enum Progress {
    Running(Tid),
    /// This many events are over, and have made these processes, each for a stream.
    Done {
        events: usize,
        made: Vec<(u32, Paused)>,
    },
}

impl Stream {
    pub fn is_vacant(&self) -> bool {
        matches!(self.state, State::Vacant)
    }

    /// Takes the process that an event at `time` has made for it.
    pub fn adopt(&mut self, paused: Paused, time: u64) -> Result<()> {
        if !self.is_vacant() {
            return Err(stream_in_use());
        }
        (self.state, self.time) = (State::Ready(paused), time);
        Ok(())
    }

    /// Whether [`Self::advance`] would get anywhere. `may_show` says that all earlier output has been shown.
    pub fn can_advance(&self, may_show: bool) -> bool {
        let Some(Queued { event, treatment, .. }) = self.queue.front() else { return false };
        match (&self.state, treatment) {
            (State::Vacant, Treatment::Restore(streams)) => streams.contains(&event.stream),
            (State::Vacant, Treatment::Abandon) => false,
            (State::Vacant, _) => matches!(event.acts().next(), Some(Act::Begin(_) | Act::Release(_))),
            (_, Treatment::Restore(_) | Treatment::Abandon) => true,
            (State::Ready(_), _) if event.point.is_some() => true,
            _ => may_show || !has_output(event),
        }
    }

    /// Starts the run to the first event's point, or completes that event. The process must not be running.
    pub fn advance(&mut self, shared: &mut Shared) -> Result<Progress> {
        shared.environment.resources.meter.progress();
        let Queued { event, treatment, .. } = &self.queue[0];
        match treatment {
            Treatment::Replay => {}
            Treatment::Restore(streams) => {
                let made = engine::restore(event, streams, &mut shared.environment)?;
                return Ok(Progress::Done { events: 1, made });
            }
            Treatment::Abandon => {
                self.state = State::Vacant;
                return Ok(Progress::Done { events: 1, made: Vec::new() });
            }
        }
        match std::mem::take(&mut self.state) {
            State::Ready(paused) if event.point.is_some() => self.start_run(paused, shared),
            State::Ready(paused) | State::Arrived(paused) => self.complete(Some(paused), shared),
            State::Vacant => self.complete(None, shared),
            State::Running { .. } => unreachable!("a running stream is not idle"),
        }
    }

    /// Takes a stop of the running process.
    pub fn stopped(&mut self, stopped: Stopped, stop: Stop, resources: &mut Resources) -> Result<Progress> {
        let State::Running { process, mut run, cpu_time } = std::mem::take(&mut self.state) else {
            unreachable!("only a running stream stops")
        };
        let mut paused = Paused { process, stopped };
        let end = run.stopped(&mut self.context(&mut paused, resources, run.batch_len()), stop)?;
        self.resume_or_arrive(paused, run, end, cpu_time)
    }

    /// Gives up on a run that takes far longer than it did, or than the user allows.
    pub fn check_budget(&mut self, meter: &Meter) -> Result<()> {
        let State::Running { process, run, cpu_time } = &mut self.state else { return Ok(()) };
        let Some(now) = cordon_tracee::if_alive(procfs::cpu_time(process.tid))? else { return Ok(()) };
        let spent = now.saturating_sub(*cpu_time.get_or_insert(now));
        let goal = self.queue[run.batch_len()].logged();
        let recorded = Duration::from_micros(goal.event.time.saturating_sub(self.time));
        engine::check_budget(process, goal, &self.search, spent, recorded)?;
        if spent > meter.limits.patience {
            let pid = process.pid_of(goal.event.task);
            return Err(meter.out_of_patience(format!("process {pid} has run towards event {}", goal.number)));
        }
        Ok(())
    }

    fn start_run(&mut self, mut paused: Paused, shared: &mut Shared) -> Result<Progress> {
        paused.switch_to(self.queue[0].event.task)?;
        let resources = &mut shared.environment.resources;
        let events = self.queue.iter().take_while(|it| it.treatment == Treatment::Replay).map(|it| &it.event);
        let needs_stop = |index: usize| {
            let Queued { number, event, send, .. } = &self.queue[index];
            send.is_some() || shared.hooks.wants_call(*number, event)
        };
        let batch = Batch::gather(events, needs_stop, resources)?;
        self.search = LandmarkSearch::default();
        let (run, end) = Run::start(&mut self.context(&mut paused, resources, batch.len()), batch, true)?;
        self.resume_or_arrive(paused, run, end, None)
    }

    /// `goal` is the index in the queue of the event to run to.
    fn context<'a>(&'a mut self, paused: &'a mut Paused, resources: &'a mut Resources, goal: usize) -> Context<'a> {
        let landmark = engine::landmark_of(&self.queue[goal].event);
        Context { paused, resources, landmark, search: &mut self.search, steering: None }
    }

    fn resume_or_arrive(
        &mut self,
        mut paused: Paused,
        run: Run,
        end: Option<End>,
        cpu_time: Option<Duration>,
    ) -> Result<Progress> {
        let answered = match end {
            None => {
                let Paused { process, stopped } = paused;
                let tid = process.tid;
                stopped.resume(run.until()).map_err(not_resumed)?;
                self.state = State::Running { process, run, cpu_time };
                return Ok(Progress::Running(tid));
            }
            Some(End::Landmark) => run.batch_len(),
            Some(End::Stop(stop)) => {
                let answered = run.finish(&paused)?;
                engine::check_arrival(&mut paused, self.queue[answered].logged(), stop, &self.search)?;
                answered
            }
            Some(End::Short(_)) => unreachable!("only steering stops a run short"),
        };
        self.state = State::Arrived(paused);
        Ok(Progress::Done { events: answered, made: Vec::new() })
    }

    fn complete(&mut self, mut slot: Option<Paused>, shared: &mut Shared) -> Result<Progress> {
        let queued = &self.queue[0];
        let mut release = |resources: &mut Resources, object| {
            if let Some(content) = resources.objects().get(&object) {
                shared.hooks.on_shared_object(object, content).map_err(Error::Output)?;
            }
            resources.release(object)
        };
        let completed = engine::complete(&mut slot, queued.logged(), &mut shared.environment, &mut release)?;
        if let (Some(paused), Some(syscall)) = (slot, &completed.syscall) {
            shared.report(queued, syscall, &paused.process.memory)?;
            self.time = queued.event.time;
            if !paused.process.has_ended() {
                self.state = State::Ready(paused);
            }
        }
        Ok(Progress::Done { events: 1, made: completed.forked })
    }
}

impl Shared<'_> {
    /// Gives the source and the hooks what they want of an event that has just been completed.
    fn report(&mut self, queued: &Queued, syscall: &Syscall, memory: &Memory) -> Result<()> {
        let Queued { number, event, send, .. } = queued;
        let resources = &mut self.environment.resources;
        // Data that the kernel copied from a file was never in the program's memory.
        let mut read_sent = |copied: Option<&Data>, result: i64, visit: &mut dyn FnMut(&[u8]) -> Result<()>| {
            resources.check_limits()?;
            match copied {
                Some(data) => resources.read(data, |_, bytes| visit(bytes)),
                None => syscall.read_sent(result, memory, visit),
            }
        };
        if let Some(WantedSend { send, length }) = *send {
            syscall.check_amount(length.into(), memory)?;
            let copied = event.facts().find_map(|fact| if let Fact::Copied(it) = fact { Some(&it.data) } else { None });
            read_sent(copied, length.into(), &mut |bytes| self.source.sent(send, bytes))?;
        }

        let Some(outcome) = event.outcome else { return Ok(()) };
        if self.hooks.wants_call(*number, event) {
            let call = CompletedCall { event, number: *number, call: (syscall.number, syscall.args), memory };
            self.hooks.on_call(call).map_err(Error::Output)?;
        }
        if self.shown_pid.is_some_and(|shown| shown != syscall.pid) {
            return Ok(());
        }
        for act in event.acts() {
            if let Act::Output(Output { channel, copied }) = act {
                let mut show = |bytes: &[u8]| self.hooks.on_output(*channel, bytes).map_err(Error::Output);
                read_sent(copied.as_ref(), outcome.result, &mut show)?;
            }
        }
        Ok(())
    }
}

pub fn has_output(event: &Event) -> bool {
    event.acts().any(|act| matches!(act, Act::Output(_)))
}
