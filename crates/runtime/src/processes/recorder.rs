//! Running the recorder on a command. It also leads variants, with or without a log.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use cordon_abi::Args;
use cordon_base::{Context, Diagnostic, Note, Result};
use cordon_boxfs::Verdict;
use cordon_guard::Guard;
use cordon_lockstep as lockstep;
use cordon_log::schema::{Fact, Terminal};
use cordon_log::{Catalog, RecordingName, Scratch};
use cordon_monitor::arch::CpuModel;
use cordon_record::{Options, Recorded, RecorderHooks, Unsealed, WitnessSetup, record};
use cordon_sandbox::PendingCommand;
use cordon_store::StoredBox;
use cordon_supervisor::{TerminalEvent, TerminalFeed};
use cordon_tracee::Tid;
use cordon_witness::{Gate, Key};

use super::witnesses;
use crate::alarms::{AlarmHandler, RecordingSink, Target, divergence};
use crate::recording;
use crate::spec::{Cpu, LockstepSpec, Protection, SignalDelivery, Variants};

/// How much CPU time passes between checkpoints in a guarded run, where a search for the culprit is likely.
const GUARDED_CHECKPOINTS: Duration = Duration::from_secs(30);

/// A recorder that waits for its command.
pub struct Recorder {
    catalog: Catalog,
    protection: Protection,
    /// It is read once the box is up.
    stored: StoredBox,
    is_restart: bool,
    lockstep: Option<lockstep::Options>,
    /// What the gate has to log.
    flows: Receiver<Fact>,
    witnesses: Option<Arc<Gate>>,
}

/// A recorder at work.
pub struct Recording {
    catalog: Catalog,
    /// `None` if it only leads variants.
    name: Option<RecordingName>,
    thread: JoinHandle<(Unsealed, Vec<String>)>,
    /// Where the witnesses keep their files.
    _scratch: Option<Scratch>,
}

impl Recorder {
    /// This process must have one thread, or a fork server.
    pub fn new(
        stored: &StoredBox,
        protection: &Protection,
        is_restart: bool,
        flows: Receiver<Fact>,
        witnesses: Option<Arc<Gate>>,
    ) -> Result<Self> {
        Ok(Self {
            catalog: recording::catalog(stored.home()),
            stored: stored.clone(),
            protection: protection.clone(),
            is_restart,
            lockstep: protection.lockstep.as_ref().map(|spec| prepare_lockstep(spec, stored)).transpose()?,
            flows,
            witnesses,
        })
    }

    /// Opens the log, and starts the thread that traces the command: for the `guard` too, if there is one.
    pub fn start(
        self,
        mut command: PendingCommand,
        guard: Option<Arc<Guard>>,
        alarms: Option<Arc<AlarmHandler>>,
    ) -> Result<Recording> {
        let began = Instant::now();
        let spec = self.protection.record;
        let (to_log, logged_alarms) = channel();
        let scratch = self.witnesses.as_ref().map(|_| Scratch::new(&self.catalog)).transpose()?;
        let key = Key::random().cannot("make a key")?;
        // A killed task waits for the recorder to see its end, so the recorder must drop what it is storing.
        let is_killed = command.kill_switch.cancellation();
        let setup = |(gate, scratch): (_, &Scratch)| WitnessSetup {
            key,
            gate,
            directory: scratch.path().into(),
            is_killed: is_killed.clone(),
        };
        let terminal = command.terminal.take().filter(|_| spec.is_some());
        let options = Options {
            agent: !self.protection.strict,
            witnesses: self.witnesses.clone().zip(scratch.as_ref()).map(setup),
            cpu: match spec.and_then(|spec| spec.cpu) {
                Some(Cpu::Baseline) => CpuModel::baseline(),
                Some(Cpu::Native) | None => CpuModel::native(),
            },
            checkpoint_every: spec
                .and_then(|spec| spec.checkpoint_every.or(guard.as_ref().and(Some(GUARDED_CHECKPOINTS)))),
            terminal: terminal.map(|feed| forward(feed, self.witnesses)).transpose()?,
            gate: spec.and(Some(self.flows)),
            trace_hooks: guard.clone().map(|guard| guard as _),
            alarms: alarms.as_ref().and(Some(logged_alarms)),
            hidden: if spec.is_some() { self.stored.layers()?.withheld() } else { Vec::new() },
            ..Options::default()
        };

        let (mut name, mut log) = (None, None);
        if let Some(spec) = spec {
            let mut header = options.header(recording::words(&command.argv));
            header.watch = Some(recording::watch(&self.protection, self.is_restart));
            let (made, writer) = self.catalog.record(self.stored.name().as_str(), header, spec.max_log)?;
            tracing::info!(strict = self.protection.strict, "recording {made}");
            name = Some(made);
            log = Some((writer, self.catalog.store().cancelled_by(is_killed)));
        }
        if let Some(alarms) = &alarms {
            // The recorder stops listening when the run ends, and then there is no log to add to.
            let sink = RecordingSink::new(move |record| drop(to_log.send(record)));
            alarms.begin(Target::processes(command.kill_switch.clone()), name.clone(), vec![Box::new(sink)]);
        }

        let lockstep = self.lockstep;
        let trace = move || {
            let first = Tid(command.pid.as_raw_pid());
            let hooks = Hooks { command, guard: guard.clone(), warnings: RefCell::default() };
            let lockstep = lockstep.zip(alarms).map(|(options, alarms)| {
                lockstep::Engine::new(options, move |found| {
                    divergence::raise(&found, began.elapsed().as_micros() as u64, &*alarms);
                })
            });
            let since = options.began;
            let run = || record(first, options, log, &hooks, lockstep);
            let outcome = match guard {
                // The recorder attends to the guard at each tick, and need not be woken for it.
                Some(guard) => guard.run_with_tracer(since, || (), run),
                None => run(),
            };
            (outcome, hooks.warnings.take())
        };
        let thread = std::thread::Builder::new().name("monitor".into()).spawn(trace).cannot("start a thread")?;
        Ok(Recording { catalog: self.catalog, name, thread, _scratch: scratch })
    }
}

fn prepare_lockstep(spec: &LockstepSpec, stored: &StoredBox) -> Result<lockstep::Options> {
    let (count, builds) = match &spec.variants {
        Variants::Copies(count) => (usize::from(*count), Vec::new()),
        // Only the first program can have builds, and with a display that is the shell which starts the X server.
        Variants::Builds(_) if stored.options().display => {
            return Err(Diagnostic::new("--variant cannot be used in a box that has a display", "use --variants"));
        }
        Variants::Builds(builds) => (builds.len(), builds.clone()),
    };
    let signals = match spec.signals {
        SignalDelivery::Sync => lockstep::Signals::Synchronous,
        SignalDelivery::Calls => lockstep::Signals::AtCalls,
    };
    let memory = stored.options().quotas.memory;
    Ok(lockstep::Options::new(lockstep::Rules { count, builds, window: spec.window, signals, memory })?)
}

impl Recording {
    /// Waits for the recorder, seals its log, and says how that went. The box's processes must be gone.
    pub fn finish(self) -> Option<Note> {
        match self.seal() {
            Ok(note) => note.map(Note::Info),
            Err(error) => Some(Note::failure(error)),
        }
    }

    fn seal(self) -> Result<Option<String>> {
        let (outcome, warnings) = self.thread.join().map_err(|_| Diagnostic::from_message("the recorder failed"))?;
        let outcome = outcome.seal();
        let Some(name) = &self.name else {
            outcome.map_err(|error| Diagnostic::from(error).because_of("the run was stopped"))?;
            return Ok((!warnings.is_empty()).then(|| warnings.join("\n")));
        };
        let warnings: String = warnings.iter().map(|warning| format!("\n{warning}")).collect();
        match outcome {
            Ok(None) => Ok(None),
            // The command was not found, and has been reported.
            Ok(Some(Recorded { sealed, .. })) if sealed.events == 0 => self.catalog.remove(name).map(|()| None),
            Ok(Some(Recorded { sealed, full, testimony })) => {
                let warnings = testimony.map_or(String::new(), |it| witnesses::verdict(name, &it)) + &warnings;
                let sealed =
                    format!("recording {name} is sealed: {} events, head {}{warnings}", sealed.events, sealed.head);
                if full {
                    Err(Diagnostic::from_message(format!("the run was stopped at its --max-log limit\n{sealed}")))
                } else {
                    Ok(Some(sealed))
                }
            }
            Err(error) => {
                let kept = format!("`cordon replay {name}` shows it up to there");
                Err(Diagnostic::from_message(format!("the run was stopped: {error}\n{kept}{warnings}")))
            }
        }
    }
}

/// The recorder cannot wait for the terminal, so a thread does.
fn forward(feed: TerminalFeed, witnesses: Option<Arc<Gate>>) -> std::io::Result<Receiver<Terminal>> {
    let (sender, receiver) = sync_channel(256);
    let mut records = feed.filter_map(move |event| match event {
        TerminalEvent::Typed(keys) => {
            witnesses.iter().for_each(|gate| gate.stdio.lock().typed(&keys));
            None
        }
        TerminalEvent::Shown(shown) => Some(Terminal { shown, ..Terminal::default() }),
        TerminalEvent::Resized { columns, rows } => {
            Some(Terminal { shown: Vec::new(), columns: columns.into(), rows: rows.into() })
        }
    });
    std::thread::Builder::new()
        .name("terminal".into())
        .spawn(move || records.try_for_each(|record| sender.send(record)))?;
    Ok(receiver)
}

struct Hooks {
    command: PendingCommand,
    guard: Option<Arc<Guard>>,
    /// They are kept for the end of the run: until then the terminal is the program's.
    warnings: RefCell<Vec<String>>,
}

impl RecorderHooks for Hooks {
    fn release(&self) {
        self.command.release();
    }

    fn seccomp_filter(&self) -> Vec<cordon_sys::seccomp::Instruction> {
        self.command.filter.instructions()
    }

    fn assist(&self, thread: Tid, number: u32, args: &Args) -> Option<i64> {
        match self.command.helper.as_ref()?.assist(thread.as_pid(), number.into(), *args) {
            Verdict::Proceed => None,
            Verdict::Finish(result) => Some(result),
        }
    }

    fn refused(&self, number: u32, args: &Args) {
        if let Some(helper) = &self.command.helper {
            helper.nesting.note_refusal(number.into(), args);
        }
    }

    fn warn(&self, message: &str) {
        self.warnings.borrow_mut().push(message.to_owned());
    }

    fn is_killed(&self) -> bool {
        self.command.kill_switch.is_killed()
    }

    fn kill(&self) {
        if let Some(guard) = &self.guard {
            guard.tracer_failed();
        }
        self.command.kill_switch.kill();
    }

    fn is_abandoned(&self) -> bool {
        self.command.kill_switch.is_abandoned()
    }
}
