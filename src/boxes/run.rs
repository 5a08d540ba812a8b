//! `run`, `shell` and `start`: getting a command into a box, whatever state the box is in.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use cordon_base::{Diagnostic, ErrorKind};
use cordon_sandbox::{
    BoxName, BoxOptions, Client, Ending, GuardRules, Home, Job, Launch, LockedBox, Removal, State, StoredBox,
};

use super::attend::attend;
use super::outfit::{DropFlags, WatchFlags, outfit};
use super::{BoxFlags, environment};
use crate::failure::say;
use crate::guard::Dossier;
use crate::investigate::{Rec, box_at};
use crate::machines::{self, Start};
use crate::recordings::LimitFlags;

#[derive(clap::Args, Default)]
pub struct Args {
    /// The box to use [default: a new one]
    #[arg(long = "box", value_name = "NAME")]
    pub name: Option<BoxName>,
    /// Remove the box afterwards, unless there is an alarm. It must hold no earlier work
    #[arg(long)]
    pub rm: bool,
    /// Return once the command runs, as the box's service
    #[arg(short, long)]
    pub detach: bool,
    #[command(flatten)]
    pub watch: WatchFlags,
    #[command(flatten)]
    pub drop: DropFlags,
    /// The program and its arguments, best after a --
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    pub argv: Vec<OsString>,
    #[command(flatten)]
    pub flags: BoxFlags,
    /// The snapshot that a stopped machine resumes.
    #[arg(skip)]
    pub snapshot: Option<BoxName>,
    /// The box was made and filled for this run alone.
    #[arg(skip)]
    pub is_disposable: bool,
}

pub fn run(home: &Home, mut args: Args) -> Result<ExitCode> {
    let stored = args.name.as_ref().and_then(|name| home.open_box(name).ok());
    if let Some(old) = stored.as_ref().filter(|_| args.detach).map(StoredBox::service).transpose()?.flatten() {
        args.watch.inherit(serde_json::from_value(old.flags)?, args.drop).inspect(|note| say(note));
    }
    let program = args.watch.lockstep.resolve()?.unwrap_or_default().into();
    let options = args.flags.resolve()?;
    let removal = match args {
        Args { rm: true, .. } => Removal::Always,
        // A recording or a log is worth keeping the box for.
        Args { name: None, detach: false, .. } if !args.watch.recording.record => Removal::IfUnchanged,
        _ => Removal::Never,
    };
    let mut job = Job {
        launch: Launch { program, ..Launch::here(args.argv)? },
        removal,
        flags: serde_json::to_value(&args.watch)?,
        credentials: Vec::new(),
    };
    let variables =
        stored.map_or_else(BoxOptions::default, |stored| stored.options().clone()).overridden_by(&options).env;
    let withheld = environment::withhold(&mut job, &variables);
    let options = environment::without_credentials(options);

    let start = args.snapshot.as_ref().map_or(Start::Afresh, Start::Snapshot);
    let (name, client) = enter(home, args.name, &options, &job, &args.watch, start, args.rm && !args.is_disposable)?;
    let ending = if args.detach { client.serve(Some(job))? } else { Some(attend(&client, &job)?) };
    withheld.iter().chain(&client.withheld).for_each(say);
    let Some(ending) = ending else {
        say(format_args!("box \"{name}\" is running; see `cordon logs {name}`, end it with `cordon stop {name}`"));
        return Ok(ExitCode::SUCCESS);
    };
    ending.notes.iter().for_each(say);
    let is_machine = home.open_box(&name).is_ok_and(|stored| stored.options().machine);
    closing_line(&name, &ending).filter(|_| !is_machine || ending.is_alarmed).inspect(|line| say(line));
    Ok(ExitCode::from(ending.status))
}

#[derive(clap::Args)]
pub struct ShellArgs {
    /// A box or, with --at, a recording
    #[arg(value_name = "NAME|REC")]
    name: String,
    /// Hold the files that the run had made or changed once this event was over
    #[arg(long, value_name = "EVENT")]
    at: Option<u64>,
    /// Be uid 0 in that box
    #[arg(long, requires = "at")]
    root: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

pub fn shell(home: &Home, ShellArgs { name, at, root, limits }: ShellArgs) -> Result<ExitCode> {
    let (name, snapshot) = match at {
        Some(at) => box_at(home, &Rec { recording: name, limits }, at, BoxOptions { root, ..BoxOptions::default() })?,
        None => {
            let remedy = "to open a recording, give --at EVENT";
            let name = name.parse().map_err(|error| Diagnostic::new(error, remedy).of_kind(ErrorKind::Usage))?;
            home.open_box(&name).map(|_| (name, None))?
        }
    };
    let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into());
    let argv = if home.open_box(&name)?.options().machine { machines::shell() } else { vec![shell] };
    run(
        home,
        Args { name: Some(name), rm: at.is_some(), is_disposable: at.is_some(), argv, snapshot, ..Args::default() },
    )
}

pub fn start(home: &Home, name: &BoxName) -> Result<ExitCode> {
    let stored = home.open_box(name)?;
    let locked = match stored.lock() {
        Err(Diagnostic { kind: ErrorKind::Running, .. }) => {
            let is_suspended = stored.state() == State::Suspended;
            ensure!(
                !is_suspended,
                Diagnostic::new(
                    format_args!("box \"{name}\" is suspended"),
                    format_args!("wake it with `cordon resume {name}`")
                )
            );
            say(format_args!("box \"{name}\" is already running"));
            return Ok(ExitCode::SUCCESS);
        }
        locked => locked?,
    };
    // A box that has outlived a run with --rm holds an alarm, or what a crash left.
    let service = locked.service()?.map(environment::revive).transpose()?;
    let watch = service.as_ref().map(|job| serde_json::from_value(job.flags.clone())).transpose()?.unwrap_or_default();
    let client = found(locked, service.as_ref(), &watch, Start::Afresh)?;
    client.withheld.iter().for_each(say);
    let Some(Ending { status, notes, .. }) = client.serve(service)? else { return Ok(ExitCode::SUCCESS) };
    notes.iter().for_each(say);
    Ok(ExitCode::from(status))
}

/// Makes, starts or joins the box. Other commands may be doing the same, so each step may have to be tried again.
fn enter(
    home: &Home,
    name: Option<BoxName>,
    options: &BoxOptions,
    job: &Job,
    watch: &WatchFlags,
    start: Start,
    must_be_empty: bool,
) -> Result<(BoxName, Client)> {
    let is_named = name.is_some();
    loop {
        let name = name.clone().unwrap_or_else(BoxName::fresh);
        let client = match home.open_box(&name).map(|stored| (stored.lock(), stored)) {
            Ok(_) if !is_named => continue,
            Ok((Ok(mut locked), _)) => {
                locked.check_owner()?;
                if must_be_empty {
                    check_empty(&locked)?;
                }
                let before = locked.options().clone();
                locked.set_options(before.overridden_by(options))?;
                // Options that the box cannot start with are not worth remembering.
                let forget = || home.open_box(&name)?.lock()?.set_options(before);
                found(locked, Some(job), watch, start).inspect_err(|_| drop(forget()))?
            }
            Ok((Err(Diagnostic { kind: ErrorKind::Running, .. }), stored)) => match join(&stored, options, watch)? {
                Some(client) => client,
                None => continue,
            },
            Ok((Err(Diagnostic { kind: ErrorKind::NotFound, .. }), _))
            | Err(Diagnostic { kind: ErrorKind::NotFound, .. }) => {
                ensure!(
                    !is_named || !home.is_meant_for_machine(&name),
                    Diagnostic::new(
                        format_args!("\"{name}\" was meant to be a machine, and making that has failed or is not over"),
                        format_args!(
                            "run `cordon create {name} --machine` again, or free the name with `cordon rm {name}`"
                        )
                    )
                );
                match home.create_box(&name, options.clone()) {
                    Err(Diagnostic { kind: ErrorKind::Exists, .. }) if !is_named || home.open_box(&name).is_ok() => {
                        continue;
                    }
                    made => found(made?, Some(job), watch, start).inspect_err(|_| drop(home.remove_box(&name)))?,
                }
            }
            Ok((Err(error), _)) | Err(error) => return Err(error.into()),
        };
        return Ok((name, client));
    }
}

/// `--rm` discards what its own run does, and nothing older.
fn check_empty(locked: &LockedBox) -> Result<()> {
    let held = if Dossier::of(locked).folders().next().is_some() {
        "an alarm"
    } else if locked.service()?.is_some() {
        "a service"
    } else if locked.options().machine && !locked.layers()?.runs.is_empty() {
        "what earlier runs wrote to its disk"
    } else if !locked.options().machine && crate::review::note_changes(locked)? > 0 {
        "changes from earlier runs"
    } else {
        cordon_sys::process::wait_until_alone();
        return Ok(());
    };
    let name = locked.name();
    let remedy = format_args!("leave out --rm, and if that is what you mean, follow the run with `cordon rm {name}`");
    Err(Diagnostic::new(format_args!("box \"{name}\" holds {held}, which --rm would discard"), remedy).into())
}

fn found(locked: LockedBox, first: Option<&Job>, watch: &WatchFlags, start: Start) -> Result<Client> {
    if locked.options().guard != GuardRules::default() && !watch.guard.is_on() {
        say("the policy's [guard] table is not enforced in this run\nadd --guard to enforce it");
    }
    let (client, notes) = match locked.options().machine {
        true => machines::found(locked, first, watch, start)?,
        false => Client::found(locked, first, |locked| outfit(locked, watch).map_err(crate::failure::flatten))?,
    };
    notes.iter().for_each(say);
    Ok(client)
}

/// `None` if the box stopped first.
fn join(stored: &StoredBox, options: &BoxOptions, watch: &WatchFlags) -> Result<Option<Client>> {
    let client = match Client::join(stored) {
        Err(Diagnostic { kind: ErrorKind::NotRunning, .. }) => return Ok(None),
        joined => joined?,
    };
    let name = stored.name();
    let refusal = |what| {
        Diagnostic::new(
            format_args!("cannot {what} box \"{name}\" while it is running"),
            format_args!("stop it first with `cordon stop {name}`"),
        )
    };
    // Read again, now that the box cannot stop: it may have been restarted with others.
    let running_with = stored.home().open_box(name)?.options().clone();
    ensure!(running_with.overridden_by(options) == running_with, refusal("change the options of"));
    ensure!(!watch.recording.record, refusal("record a run in"));
    ensure!(!watch.lockstep.is_on(), refusal("run variants in"));
    ensure!(*watch == WatchFlags::default(), refusal("guard a run in"));
    Ok(Some(client))
}

fn closing_line(name: &BoxName, ending: &Ending) -> Option<String> {
    let next = format!("review with `cordon diff {name}`, then `cordon commit {name}` or `cordon rm {name}`");
    Some(match ending.changes {
        _ if ending.box_removed => return None,
        _ if ending.is_alarmed && !ending.box_stopped => {
            format!("box \"{name}\" is frozen; end it with `cordon stop {name}`")
        }
        _ if ending.is_alarmed => {
            format!("box \"{name}\" is kept, with the evidence; remove it with `cordon rm {name}`")
        }
        _ if !ending.box_stopped => format!("box \"{name}\" is still in use; see `cordon diff {name}`"),
        Some(0) => format!("box \"{name}\" has no changes; remove it with `cordon rm {name}`"),
        Some(1) => format!("box \"{name}\" has 1 change; {next}"),
        Some(count) => format!("box \"{name}\" has {count} changes; {next}"),
        None => format!("box \"{name}\": {next}"),
    })
}
