//! `run` and `shell`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use cordon_base::{Diagnostic, ErrorKind};
use cordon_runtime::spec::profiles;
use cordon_runtime::{Ran, RunOptions, kind_of};
use cordon_store::{BoxName, BoxOptions, Home};
use cordon_supervisor::Ending;

use super::flags::{BoxFlags, RunFlags};
use crate::failure::say;
use crate::investigate::{Rec, box_at};
use crate::recordings::LimitFlags;
use crate::ui::Terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunFlags,
    /// The program and its arguments, best after a --
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    argv: Vec<OsString>,
    #[command(flatten)]
    of_box: BoxFlags,
}

pub fn run(home: &Home, args: Args) -> Result<ExitCode> {
    let spec = profiles::apply(args.run.options(args.of_box)?)?.compile(args.argv, &Terminal)?;
    let has_terminal = spec.tty;
    let ran = cordon_runtime::run(home, spec, &Terminal)?;
    if has_terminal && ran.ending.is_none() {
        ran.withheld.iter().for_each(say);
        say(format_args!(
            "box \"{0}\" is running; go to it with `cordon attach {0}`, and leave with Ctrl-P Ctrl-Q",
            ran.name
        ));
        return Ok(ExitCode::SUCCESS);
    }
    Ok(report(home, ran))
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
    let argv = kind_of(home.open_box(&name)?.options()).shell();
    let spec = RunOptions { name: Some(name), ..RunOptions::default() }.compile(argv, &Terminal)?;
    let ran = match at {
        Some(_) => cordon_runtime::run_once(home, spec, snapshot.as_ref(), &Terminal)?,
        None => cordon_runtime::run(home, spec, &Terminal)?,
    };
    Ok(report(home, ran))
}

pub fn attach(home: &Home, name: BoxName) -> Result<ExitCode> {
    let stored = home.open_box(&name)?;
    let Some(ending) = cordon_runtime::attach(&stored)? else {
        say(format_args!("detached; come back with `cordon attach {name}`"));
        return Ok(ExitCode::SUCCESS);
    };
    Ok(report(home, Ran { name, ending: Some(ending), withheld: Vec::new() }))
}

/// Tells the user how a run went, and returns the status to exit with.
fn report(home: &Home, Ran { name, ending, withheld }: Ran) -> ExitCode {
    withheld.iter().for_each(say);
    let Some(ending) = ending else {
        say(format_args!("box \"{name}\" is running; see `cordon logs {name}`, end it with `cordon stop {name}`"));
        return ExitCode::SUCCESS;
    };
    ending.notes.iter().for_each(say);
    let has_no_review = || home.open_box(&name).is_ok_and(|it| kind_of(it.options()).check_reviewable(&it).is_err());
    if let Some(line) = closing_line(&name, &ending)
        && (ending.is_alarmed || !has_no_review())
    {
        say(line);
    }
    ExitCode::from(ending.status)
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
