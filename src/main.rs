//! The command line: it parses, calls the crates, and prints.

mod boxes;
mod debug;
mod demo;
mod display;
mod doctor;
mod draft;
mod failure;
mod guard;
mod help;
mod investigate;
mod machines;
mod recordings;
mod review;
mod ui;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use cordon_store::Home;

/// Run a program that you do not trust in a copy-on-write box, and see exactly what it did
#[derive(Parser)]
#[command(version, max_term_width = 100)]
struct Cli {
    /// Keep state here [default: $CORDON_HOME, or $XDG_STATE_HOME/cordon]
    #[arg(long, global = true, value_name = "DIR", display_order = 900)]
    home: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    #[command(flatten)]
    Boxes(Box<boxes::Command>),
    #[command(flatten)]
    Machines(machines::Command),
    #[command(flatten)]
    Review(review::Command),
    #[command(flatten)]
    Recordings(recordings::Command),
    #[command(flatten)]
    Investigate(investigate::Command),
    /// Sum up what a box ran, read, called and left, and show its alarms
    Report(guard::report::Args),
    /// Take a picture of a box's screen, or of a recording's at an event
    Screenshot(display::Args),
    /// Run gdb on a recording, forward and backward
    Debug(debug::Debug),
    /// Try a built-in installer in a box, and catch a built-in server overflowing its heap
    Demo,
    /// Check that this machine has what cordon needs
    Doctor,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages
    #[command(hide = true)]
    Manual { folder: PathBuf },
}

fn command() -> clap::Command {
    help::with_examples(Cli::command())
}

fn main() -> ExitCode {
    failure::report_panics();
    let cli = Cli::from_arg_matches_mut(&mut command().get_matches()).unwrap_or_else(|error| error.exit());
    dispatch(cli).unwrap_or_else(|error| failure::report(&error))
}

fn dispatch(cli: Cli) -> anyhow::Result<ExitCode> {
    cordon_base::logging::init()?;
    let home = || Home::open(cli.home.as_deref()).map(review::recovered);
    match cli.command {
        Command::Boxes(command) => command.execute(&home()?),
        Command::Machines(command) => command.execute(&home()?),
        Command::Review(command) => command.execute(cli.home.as_deref()),
        Command::Recordings(command) => command.execute(&home()?),
        Command::Investigate(command) => command.execute(&home()?),
        Command::Report(args) => guard::report::execute(&home()?, &args).map(|()| ExitCode::SUCCESS),
        Command::Screenshot(args) => display::screenshot(&home()?, &args).map(|()| ExitCode::SUCCESS),
        Command::Debug(debug) => debug.execute(&home()?),
        Command::Demo => demo::run(&home()?).map(|()| ExitCode::SUCCESS),
        Command::Doctor => doctor::run(cli.home.as_deref()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "cordon", &mut script);
            std::io::Write::write_all(&mut std::io::stdout(), &script)?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Manual { folder } => help::write_manual(command(), &folder).map(|()| ExitCode::SUCCESS),
    }
}
