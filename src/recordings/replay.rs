//! `replay` and `verify`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cordon_base::{Diagnostic, ErrorKind};
use cordon_gate::stdio::EscapeFilter;
use cordon_inspect::Progress;
use cordon_inspect::witnesses::{self, Statement};
use cordon_log::{Hash, Inventory};
use cordon_replay::{ReplayHooks, Replayed};
use cordon_replayer::Replayer;
use cordon_store::Home;

use super::limits::LimitFlags;
use super::open::Opened;
use super::progress::Bar;
use super::screen::{Asciicast, Paced, Projector, Screen};
use crate::draft::Draft;
use crate::failure::{of_output, say};

/// Passes the program's output on, unbuffered, so that its two channels keep their order.
struct OwnOutput {
    /// For those of standard output and error that are terminals.
    filters: [Option<EscapeFilter>; 2],
}

impl OwnOutput {
    fn new() -> Self {
        Self {
            filters: [io::stdout().is_terminal(), io::stderr().is_terminal()].map(|it| it.then(EscapeFilter::replayed)),
        }
    }
}

impl ReplayHooks for OwnOutput {
    fn on_output(&mut self, channel: u32, bytes: &[u8]) -> io::Result<()> {
        let filtered = self.filters[usize::from(channel == 2)].as_mut().map(|filter| filter.sift(bytes));
        let mut bytes = filtered.as_deref().unwrap_or(bytes);
        let fd = if channel == 2 { rustix::stdio::stderr() } else { rustix::stdio::stdout() };
        while !bytes.is_empty() {
            bytes = &bytes[rustix::io::retry_on_intr(|| rustix::io::write(fd, bytes))?..];
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct ShowFlags {
    /// Replay only this process, by its id inside the box
    #[arg(long)]
    pid: Option<u32>,
    /// Show the terminal as it was, at the pace of the run
    #[arg(long)]
    realtime: bool,
    /// Write the terminal as it was to a file that asciinema plays, or with -, to standard output
    #[arg(long, value_name = "FILE", conflicts_with = "realtime")]
    asciicast: Option<PathBuf>,
}

pub fn replay(
    home: &Home,
    opened: &Opened,
    ShowFlags { pid, realtime, asciicast }: ShowFlags,
    limits: LimitFlags,
) -> Result<()> {
    let replayer = &*opened.replayer(limits).with_context(|| format!("cannot replay {}", opened.name))?;
    if pid.is_some() || realtime || asciicast.is_some() {
        replayer.require_processes("each of --pid, --realtime and --asciicast")?;
    }
    let Replayed { events, seal, .. } = match asciicast {
        Some(path) => {
            let mut draft = Draft::of(&path, home)?;
            let mut cast = Asciicast::new(&mut draft.out, &opened.recording)?;
            let replayed = project(opened, replayer, pid, &mut cast)?;
            cast.finish()?;
            draft.finish().map(|()| replayed)?
        }
        None if realtime => project(opened, replayer, pid, &mut Paced(OwnOutput::new(), Instant::now()))?,
        None => replayer.replay(pid, &mut OwnOutput::new()).map_err(of_output)?,
    };
    if seal.as_ref().and_then(|seal| seal.witnessed).is_some_and(|witnessed| witnessed.contradictions > 0) {
        warn_of_contradiction(&opened.name);
    }
    match seal.map(|seal| seal.stopped) {
        None => say(format_args!(
            "{} is unsealed: its run is still going on, or was cut short; replayed {events} events, as far as it goes",
            opened.name
        )),
        Some(why) if !why.is_empty() => {
            say(format_args!("cordon stopped the run here: {:.200}", why.escape_default().to_string()))
        }
        Some(_) => {}
    }
    Ok(())
}

pub fn warn_of_contradiction(name: &str) {
    say(format_args!(
        "the witnesses of {name} contradict it, so what it shows may be false\n`cordon verify {name}` says what they saw"
    ));
}

fn project(opened: &Opened, replayer: &dyn Replayer, pid: Option<u32>, screen: &mut dyn Screen) -> Result<Replayed> {
    let mut projector = Projector::new(&opened.recording, pid.is_none(), screen)?;
    let replayed =
        projector.needs_replay().then(|| replayer.replay(pid, &mut projector)).transpose().map_err(of_output)?;
    projector.catch_up(u64::MAX).context("cannot write the program's output")?;
    replayed.map_or_else(|| read_through(opened).with_context(|| format!("cannot replay {}", opened.name)), Ok)
}

fn read_through(opened: &Opened) -> cordon_base::Result<Replayed> {
    let mut reader = opened.recording.read()?;
    let events = reader.by_ref().try_fold(0, |count, event| event.map(|_| count + 1))?;
    Ok(Replayed { events, skipped: 0, seal: reader.seal().cloned(), head: reader.head() })
}

/// Shows nothing of a replay but how far it has got.
struct ProgressOnly {
    bar: Bar,
    events: u64,
}

impl ReplayHooks for ProgressOnly {
    fn on_progress(&mut self, events: u64) {
        self.bar.show("replaying", events, self.events);
    }
}

pub fn verify(opened: &Opened, expected: Option<Hash>, limits: LimitFlags) -> Result<()> {
    let name = &opened.name;
    let Inventory { head, sealed, events, .. } =
        opened.recording.checked_inventory().with_context(|| format!("cannot verify {name}"))?;
    let unfaithful = |cause: String, remedy: &str| Diagnostic::new(cause, remedy).of_kind(ErrorKind::Unfaithful);
    if let Some(expected) = expected.filter(|expected| *expected != head) {
        let cause = format!("{name} has the head {head}, not {expected}");
        return Err(unfaithful(cause, "it is another recording, or has been cut short or rewritten").into());
    }
    let replayer = opened.replayer(limits).with_context(|| format!("cannot replay {name}"))?;
    let statement = Statement::read(&opened.recording).with_context(|| format!("cannot verify {name}"))?;
    let (contradictions, doubts) = (statement.lines(true), statement.lines(false));
    if !doubts.is_empty() {
        say(format_args!("the witnesses of {name} could not confirm:{doubts}"));
    }
    let cause = format!("the witnesses of {name} contradict it:{contradictions}");
    let remedy = "the program acted unlogged, or forged its log; with --strict it can do neither";
    ensure!(contradictions.is_empty(), unfaithful(cause, remedy));
    replayer.verify(&statement, &mut ProgressOnly { bar: Bar::new(), events })?;
    let cause = format!("{name} is unsealed, though its {events} events replay faithfully");
    ensure!(sealed, unfaithful(cause, "its run is still going on, or was cut short, or its end has been removed"));
    writeln!(io::stdout(), "{name} is whole and replays faithfully: {events} events, head {head}")?;
    if let Some(totals) = statement.totals {
        writeln!(io::stdout(), "its witnesses saw {}", witnesses::summarise(totals))?;
    }
    Ok(())
}
