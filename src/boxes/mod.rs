//! The commands that make, run and remove boxes.

mod attend;
mod environment;
mod flags;
mod lifecycle;
mod list;
mod logs;
mod outfit;
mod run;

use std::process::ExitCode;

use cordon_sandbox::{BoxName, Home};

pub use self::environment::{revive, without_credentials};
pub use self::flags::BoxFlags;
pub use self::lifecycle::{clone, collect_garbage, stop};
pub use self::outfit::WatchFlags;
use crate::machines::MachineFlags;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a command in a box, which is made if there is none and joined if it is running
    Run(run::Args),
    /// Open a shell in a box or, with --at, in a fresh one that holds a recording's files
    Shell(run::ShellArgs),
    /// List boxes and recordings
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove boxes, with all their changes, or recordings
    Rm {
        /// Boxes by name, and recordings as BOX.N
        #[arg(required = true, value_name = "NAME|BOX.N")]
        names: Vec<String>,
        /// Kill a box that is running
        #[arg(short, long)]
        force: bool,
    },
    /// Make a box without running anything in it
    Create {
        /// Letters, digits, - and _
        name: BoxName,
        #[command(flatten)]
        flags: BoxFlags,
        #[command(flatten)]
        machine: MachineFlags,
    },
    /// Copy a stopped box, with its changes and options
    Clone { name: BoxName, new: BoxName },
    /// Run a box's service again or, if it has none, keep it running for others to join
    Start { name: BoxName },
    /// End everything in a box: politely, then by force
    Stop {
        name: BoxName,
        /// How long to wait before killing
        #[arg(short, long, default_value_t = 10, value_name = "SECONDS")]
        timeout: u32,
    },
    /// Freeze a running box
    Suspend { name: BoxName },
    /// Let a suspended box go on
    Resume { name: BoxName },
    /// Print what a box's service has printed
    Logs {
        name: BoxName,
        /// Go on printing until the box stops
        #[arg(short, long)]
        follow: bool,
        /// Print cordon's own log of the box instead, to attach to a report of a bug
        #[arg(long)]
        diagnostics: bool,
    },
}

impl Command {
    pub fn execute(self, home: &Home) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => return run::run(home, args),
            Self::Shell(args) => return run::shell(home, args),
            Self::Start { name } => return run::start(home, &name),
            Self::Rm { names, force } => return lifecycle::remove(home, &names, force),
            Self::Ls { json } => list::print(home, json)?,
            Self::Create { name, flags, machine } if machine.machine => {
                anyhow::ensure!(home.open_box(&name).is_err(), cordon_sandbox::error::exists(&name));
                home.intend_machine(&name)?;
                machine.create(home, &name, without_credentials(flags.resolve_for_machine()?))?;
                home.forget_intent(&name)?;
            }
            Self::Create { name, flags, .. } => lifecycle::create(home, &name, &flags)?,
            Self::Clone { name, new } => lifecycle::clone(&home.open_box(&name)?.lock()?, &new)?,
            Self::Stop { name, timeout } => lifecycle::stop(&home.open_box(&name)?, timeout)?,
            Self::Suspend { name } => lifecycle::suspend(&home.open_box(&name)?)?,
            Self::Resume { name } => lifecycle::resume(&home.open_box(&name)?)?,
            Self::Logs { name, follow, diagnostics: false } => logs::print_output(&home.open_box(&name)?, follow)?,
            Self::Logs { name, follow, diagnostics: true } => logs::print_diagnostics(&home.open_box(&name)?, follow)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
