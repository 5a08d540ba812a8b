//! The tracer of a run that is recorded, guarded or run in lockstep, in any combination.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;

use cordon_base::{Context, Diagnostic, Note, Result};
use cordon_gate::hold::Hold;
use cordon_gate::stdio::HeldOutput;
use cordon_guard::Guard;
use cordon_log::schema::Fact;
use cordon_sandbox::{PendingCommand, Tracer, Tracing};
use cordon_store::LockedBox;
use cordon_supervisor::{Notices, Outcome};
use cordon_sys::exec::PassedPipe;
use cordon_tracee::Tid;
use cordon_witness::Gate;

use super::recorder::{Recorder, Recording};
use super::traps;
use super::witnesses::{self, InputWatcher};
use crate::alarms::{AlarmHandler, Target};
use crate::scanners;
use crate::spec::Protection;

pub struct Monitor {
    activity: &'static str,
    alarms: Option<Arc<AlarmHandler>>,
    guard: Option<Arc<Guard>>,
    witnesses: Option<Arc<Gate>>,
    inputs: Vec<InputWatcher>,
    /// Keeps the command's streams until the witnesses have seen them and the guard lets them go.
    output: Option<HeldOutput>,
    engine: Engine,
}

/// What traces the command. The recorder does that for the guard too; without it the guard has a light tracer of its own,
/// which leaves threads parallel.
enum Engine {
    Recorder(Box<Recorder>),
    Recording(Box<Recording>),
    GuardTracer(Arc<Guard>),
    GuardTracing(JoinHandle<()>),
    Failed,
}

impl Monitor {
    /// Returns `None` for a run with no protection. This process must have one thread, or a fork server.
    pub fn new(
        locked: &LockedBox,
        protection: &Protection,
        is_restart: bool,
        notices: &Notices,
        flows: Receiver<Fact>,
        witnesses: Option<Arc<Gate>>,
    ) -> Result<Option<Self>> {
        let activity = match protection {
            Protection { lockstep: Some(_), .. } => "run in lockstep",
            Protection { record: Some(_), guard: Some(_), .. } => "recorded and guarded",
            Protection { record: Some(_), .. } => "recorded",
            Protection { guard: Some(_), .. } => "guarded",
            _ => return Ok(None),
        };
        let alarms = protection.can_raise_alarm().then(|| AlarmHandler::new(locked, protection.response(), notices));
        let mut guard = None;
        if let Some((spec, alarms)) = protection.guard.zip(alarms.clone()) {
            let scanners = scanners::for_processes(&locked.options().guard)?;
            guard =
                Some(Guard::new(cordon_guard::Options { mode: spec.mode.into(), epoch: spec.epoch, scanners }, alarms));
        }
        let engine = match &guard {
            Some(guard) if protection.record.is_none() && protection.lockstep.is_none() => {
                Engine::GuardTracer(guard.clone())
            }
            _ => Engine::Recorder(Box::new(Recorder::new(locked, protection, is_restart, flows, witnesses.clone())?)),
        };
        let (hold, watch) = (guard.clone().map(|guard| guard as _), witnesses.clone().map(witnesses::watch_output));
        let output = (hold.is_some() || watch.is_some()).then(|| HeldOutput::new(hold, watch)).transpose()?;
        Ok(Some(Self { activity, alarms, guard, witnesses, inputs: Vec::new(), output, engine }))
    }

    /// What the network and the display must ask before they let anything out.
    pub fn hold(&self) -> Hold {
        self.guard.clone().map(|guard| guard as _)
    }

    fn start_guard_tracer(&self, guard: Arc<Guard>, mut command: PendingCommand) -> Result<JoinHandle<()>> {
        if let Some(alarms) = &self.alarms {
            alarms.begin(Target::processes(command.kill_switch.clone()), None, Vec::new());
        }
        command.terminal = None;
        let trace = move || cordon_guard::trace(&guard, Tid(command.pid.as_raw_pid()), || command.release());
        std::thread::Builder::new().name("tracer".into()).spawn(trace).cannot("start a thread")
    }
}

impl Tracer for Monitor {
    fn tracing(&self) -> Tracing {
        match self.engine {
            Engine::GuardTracer(_) | Engine::GuardTracing(_) => Tracing::Only(traps::for_guard()),
            Engine::Recorder(_) | Engine::Recording(_) | Engine::Failed => Tracing::EverySyscall,
        }
    }

    fn activity(&self) -> &'static str {
        self.activity
    }

    fn holds_output(&self) -> bool {
        self.output.is_some()
    }

    fn route(&mut self, streams: [OwnedFd; 2], terminal: Option<[OwnedFd; 2]>) -> io::Result<[OwnedFd; 2]> {
        let Some(output) = &mut self.output else { return Ok(streams) };
        if let Some([master, screen]) = terminal {
            output.hold_terminal(master, screen)?;
        }
        output.hold_streams(streams)
    }

    fn route_passed(&mut self, pipe: PassedPipe) -> io::Result<PassedPipe> {
        match &mut self.output {
            Some(output) if pipe.is_output => output.hold_passed(pipe),
            _ => Ok(pipe),
        }
    }

    fn watch_input(&mut self, number: RawFd, pipe: BorrowedFd, copy: OwnedFd) -> io::Result<()> {
        let watcher = self.witnesses.clone().map(|gate| InputWatcher::start(gate, number, pipe, copy));
        watcher.transpose().map(|watcher| self.inputs.extend(watcher))
    }

    fn attach(&mut self, command: PendingCommand) -> Result<()> {
        self.engine = match std::mem::replace(&mut self.engine, Engine::Failed) {
            Engine::Recorder(recorder) => {
                Engine::Recording(recorder.start(command, self.guard.clone(), self.alarms.clone())?.into())
            }
            Engine::GuardTracer(guard) => Engine::GuardTracing(self.start_guard_tracer(guard, command)?),
            used => {
                self.engine = used;
                return Err(Diagnostic::new("the box has already run its command", "start it again"));
            }
        };
        Ok(())
    }

    fn finish(self: Box<Self>) -> Outcome {
        let mut recording = None;
        match self.engine {
            Engine::GuardTracing(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Engine::Recording(running) => recording = Some(*running),
            Engine::Recorder(_) | Engine::GuardTracer(_) | Engine::Failed => {}
        }
        // The last output may yet raise an alarm, which belongs in the log.
        let passed_on = self.output.map_or(Ok(()), HeldOutput::finish).cannot("pass on the command's output");
        let watched = self.inputs.into_iter().try_for_each(InputWatcher::finish).cannot("watch the command's input");
        let sealed = recording.and_then(Recording::finish);
        let mut outcome = self.alarms.map(|alarms| alarms.finish()).unwrap_or_default();
        outcome.notes.extend(sealed);
        outcome.notes.extend(passed_on.and(watched).err().map(Note::failure));
        outcome
    }
}
