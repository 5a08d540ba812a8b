//! `run --record`: attaching the recorder to a box's supervisor. It also leads variants, with or without a log.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel, sync_channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use cordon_abi::Args;
use cordon_base::{Diagnostic, Result, Size};
use cordon_gate::net::{self, FlowEvent, FlowHook, Transport};
use cordon_guard::Guard;
use cordon_lockstep::{self as lockstep, Divergence};
use cordon_log::schema::{AlarmRecord, Departure, Fact, Terminal, Visitor, Watch};
use cordon_log::{Catalog, RecordingName};
use cordon_machine::RecordPlan;
use cordon_monitor::arch::CpuModel;
use cordon_record::{Options, Recorded, RecorderHooks, Unsealed, record};
use cordon_sandbox::{BoxName, Held, Parting, StoredBox, TerminalFeed, TerminalNews, Tracing, Verdict, Watcher};
use cordon_tracee::Tid;
use serde::{Deserialize, Serialize};

#[derive(clap::Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordFlags {
    /// Record the run, so that it can be replayed
    #[arg(long)]
    pub record: bool,
    /// Take every call from outside the process: slower, and out of a hostile program's reach
    #[arg(long, requires = "monitored")]
    strict: bool,
    /// The processor that the program is shown [default: native]
    #[arg(long, requires = "record", value_name = "KIND")]
    cpu: Option<Cpu>,
    /// Stop the run once its log is this large
    #[arg(long, requires = "record", value_name = "SIZE", value_parser = |text: &str| text.parse().map(|Size(bytes)| bytes))]
    max_log: Option<u64>,
    /// Save the programs' memory after each TIME of processor time, so that a search can start there [default: 30s
    /// with --guard, and otherwise never; for a machine, each 5m by the clock]
    #[arg(long, requires = "record", value_name = "TIME", value_parser = checkpoint_interval)]
    checkpoint_every: Option<Duration>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Cpu {
    /// This machine's, less the instructions that cannot be recorded
    Native,
    /// Plain x86-64, so that the recording replays on any processor
    Baseline,
}

fn checkpoint_interval(text: &str) -> Result<Duration, &'static str> {
    // The kernel counts processor time in ticks.
    Some(crate::duration::parse(text)?)
        .filter(|time| *time >= Duration::from_millis(10))
        .ok_or("it must be at least 10ms")
}

/// How long a machine runs between two states that replay can start from.
const SEGMENT: Duration = Duration::from_secs(300);

impl RecordFlags {
    pub fn check_for_machine(&self) -> anyhow::Result<()> {
        let remedy = "a machine is always logged from outside, on an emulated processor";
        anyhow::ensure!(
            !self.strict && self.cpu.is_none(),
            Diagnostic::new("--strict and --cpu do not apply to a machine", remedy)
        );
        Ok(())
    }

    pub fn plan_for_machine(
        &self,
        stored: &StoredBox,
        command: Vec<Vec<u8>>,
        has_guard: bool,
    ) -> (Option<RecordPlan>, FlowHook) {
        let (catalog, of_box) = (super::catalog(stored.home()), stored.name().to_string());
        let segment_length = self.checkpoint_every.unwrap_or(SEGMENT);
        let ((greeter, gate), watch) = (gate_book(), watch(has_guard, false));
        let plan = RecordPlan { catalog, of_box, command, max_log: self.max_log, segment_length, watch, gate };
        (self.record.then_some(plan), greeter)
    }
}

/// Raises the alarm for variants that disagree, given the time since the run began.
type Judge = Box<dyn Fn(&Divergence, u64) + Send>;

/// For the header of a recording that is about to begin.
fn watch(has_guard: bool, has_variants: bool) -> Watch {
    // A supervisor begins a second run only after an alarm in its first.
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    Watch { has_guard, has_variants, is_restart: HAS_RUN.swap(true, Ordering::Relaxed) }
}

/// A greeter, and what the gate tells it.
fn gate_book() -> (FlowHook, Receiver<Fact>) {
    let (sender, receiver) = channel();
    let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port()).to_string();
    let fact = move |news| match news {
        FlowEvent::Visitor(net::Visitor { transport, from, seen_as, port }) => {
            let (is_stream, seen_as) = (transport == Transport::Tcp, plain(seen_as));
            Fact::Visitor(Visitor { is_stream, seen_as, port: port.into(), from: plain(from) })
        }
        FlowEvent::Departure(net::Departure { transport, port, peer, length, segment }) => Fact::Departure(Departure {
            is_stream: transport == Transport::Tcp,
            port: port.into(),
            peer: plain(peer),
            length: length as u32,
            sequence: segment.map(|(sequence, _)| sequence),
            opens: segment.is_some_and(|(_, opens)| opens),
        }),
    };
    // What comes after the run has ended is no part of it.
    (Arc::new(move |news| drop(sender.send(fact(news)))), receiver)
}

pub struct Recorder {
    /// The guard that it is to be the tracer of.
    guard: Option<Arc<Guard>>,
    alarms: Option<Receiver<AlarmRecord>>,
    leads: bool,
    lockstep: Option<lockstep::Options>,
    judge: Option<Judge>,
    gate: Option<Receiver<Fact>>,
    catalog: Catalog,
    of_box: BoxName,
    flags: RecordFlags,
    name: Arc<OnceLock<RecordingName>>,
    thread: Option<JoinHandle<Report>>,
}

struct Report {
    outcome: Unsealed,
    warnings: Vec<String>,
}

impl Watcher for Recorder {
    fn tracing(&self) -> Tracing {
        Tracing::EveryCall
    }

    fn doing(&self) -> &'static str {
        "recorded"
    }

    fn watch(&mut self, mut held: Held) -> Result<()> {
        let (RecordFlags { record: is_logged, strict, checkpoint_every, .. }, began) =
            (self.flags.clone(), Instant::now());
        let (guard, judge) = (self.guard.take(), self.judge.take());
        let mut options = Options {
            agent: !strict,
            cpu: if self.flags.cpu == Some(Cpu::Baseline) { CpuModel::baseline() } else { CpuModel::native() },
            checkpoint_every,
            terminal: held.terminal.take().filter(|_| is_logged).map(forward).transpose()?,
            gate: self.gate.take(),
            observer: guard.clone().map(|guard| guard as _),
            alarms: self.alarms.take(),
            ..Options::default()
        };
        let mut header = options.header(held.argv.iter().map(|word| word.as_bytes().to_vec()).collect());
        header.watch = Some(watch(guard.is_some(), self.leads));
        let log =
            is_logged.then(|| self.catalog.record(self.of_box.as_str(), header, self.flags.max_log)).transpose()?;
        let log = log.map(|(name, writer)| {
            tracing::info!(strict, "recording {name}");
            self.name.get_or_init(|| name);
            (writer, self.catalog.store().clone())
        });
        let lockstep = self.lockstep.take();
        let work = move || {
            let first = Tid(held.pid.as_raw_pid());
            let surroundings = InBox { held, guard: guard.clone(), judge, began, warnings: RefCell::default() };
            let lockstep = lockstep.map(|it| lockstep::Engine::new(it, |divergence| surroundings.diverged(divergence)));
            let (began, run) = (options.began, || record(first, options, log, &surroundings, lockstep));
            let outcome = match guard {
                // The recorder attends to it at each tick, and needs no bell.
                Some(guard) => guard.run_with_tracer(began, || (), run),
                None => run(),
            };
            Report { outcome, warnings: surroundings.warnings.take() }
        };
        self.thread = Some(std::thread::Builder::new().name("monitor".into()).spawn(work)?);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Parting {
        let last_word = self.conclude().map_err(|error| error.to_string());
        Parting { notes: last_word.transpose().into_iter().collect(), ..Parting::default() }
    }
}

impl Recorder {
    /// The recorder for a run with these flags, if it has one.
    pub fn new(
        catalog: Catalog,
        of_box: &BoxName,
        flags: &RecordFlags,
        lockstep: Option<lockstep::Options>,
    ) -> Option<Self> {
        let (of_box, flags) = (of_box.clone(), flags.clone());
        let (guard, alarms, judge, gate, name, thread) = Default::default();
        let leads = lockstep.is_some();
        (flags.record || leads).then_some(Self {
            guard,
            alarms,
            leads,
            lockstep,
            judge,
            gate,
            catalog,
            of_box,
            flags,
            name,
            thread,
        })
    }

    pub fn leads(&self) -> bool {
        self.leads
    }

    /// Has it trace for a guard too, if there is one, and log the run's alarms.
    pub fn serve(&mut self, guard: Option<Arc<Guard>>, alarms: Receiver<AlarmRecord>, judge: Judge) {
        if guard.is_some() && self.flags.record {
            self.flags.checkpoint_every.get_or_insert(Duration::from_secs(30));
        }
        (self.guard, self.alarms, self.judge) = (guard, Some(alarms), Some(judge));
    }

    /// The recording has one from before its first event.
    pub fn name(&self) -> Arc<OnceLock<RecordingName>> {
        Arc::clone(&self.name)
    }

    /// Where the gate is to tell its news, so that it is logged.
    pub fn greeter(&mut self) -> FlowHook {
        let (greeter, gate) = gate_book();
        self.gate = Some(gate);
        greeter
    }

    fn conclude(self) -> Result<Option<String>> {
        let Some(thread) = self.thread else { return Ok(None) };
        let Report { outcome, warnings } =
            thread.join().map_err(|_| Diagnostic::from_message("the recorder failed"))?;
        let outcome = outcome.seal();
        let Some(name) = self.name.get() else {
            outcome.map_err(|error| Diagnostic::from(error).because_of("the run was stopped"))?;
            return Ok((!warnings.is_empty()).then(|| warnings.join("\n")));
        };
        let warnings: String = warnings.iter().map(|warning| format!("\n{warning}")).collect();
        match outcome {
            Ok(None) => Ok(None),
            // The command was not found, and has been reported.
            Ok(Some(Recorded { sealed, .. })) if sealed.events == 0 => Ok(self.catalog.remove(name).map(|()| None)?),
            Ok(Some(Recorded { sealed, full })) => {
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
fn forward(feed: TerminalFeed) -> std::io::Result<Receiver<Terminal>> {
    let (sender, receiver) = sync_channel(256);
    let mut records = feed.map(|news| match news {
        TerminalNews::Shown(shown) => Terminal { shown, ..Terminal::default() },
        TerminalNews::Resized { columns, rows } => {
            Terminal { shown: Vec::new(), columns: columns.into(), rows: rows.into() }
        }
    });
    std::thread::Builder::new()
        .name("terminal".into())
        .spawn(move || records.try_for_each(|record| sender.send(record)))?;
    Ok(receiver)
}

struct InBox {
    held: Held,
    guard: Option<Arc<Guard>>,
    judge: Option<Judge>,
    began: Instant,
    /// For the end of the run: until then the terminal is the program's.
    warnings: RefCell<Vec<String>>,
}

impl InBox {
    fn diverged(&self, divergence: Divergence) {
        match &self.judge {
            Some(judge) => judge(&divergence, self.began.elapsed().as_micros() as u64),
            None => self.kill(),
        }
    }
}

impl RecorderHooks for InBox {
    fn release(&self) {
        // If the process has gone, the recorder hears of it next.
        let _ = self.held.release();
    }

    fn seccomp_filter(&self) -> Vec<cordon_sys::seccomp::Instruction> {
        self.held.wall.clone()
    }

    fn assist(&self, thread: Tid, number: u32, args: &Args) -> Option<i64> {
        match self.held.helper.as_ref()?.assist(thread.as_pid(), number.into(), *args) {
            Verdict::Proceed => None,
            Verdict::Finish(result) => Some(result),
        }
    }

    fn warn(&self, message: &str) {
        self.warnings.borrow_mut().push(message.to_owned());
    }

    fn is_killed(&self) -> bool {
        self.held.killer.is_killed()
    }

    fn kill(&self) {
        if let Some(guard) = &self.guard {
            guard.tracer_failed();
        }
        self.held.killer.kill();
    }

    fn is_abandoned(&self) -> bool {
        self.held.killer.is_abandoned()
    }
}
