//! The commands that make, run and remove boxes.

mod as_flags;
mod flags;
mod inspect;
mod list;
mod logs;
mod profile;
mod run;

use std::process::ExitCode;
use std::time::Duration;

use cordon_runtime::spec::values;
use cordon_runtime::{kind_of, lifecycle, network};
use cordon_store::{BoxName, Home};
use cordon_supervisor::Client;

pub use self::as_flags::as_flags;
pub use self::flags::BoxFlags;
use crate::failure::{self, say};
use crate::machines::MachineFlags;
use crate::ui::Terminal;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a command in a box, which is made if there is none and joined if it is running
    Run(run::Args),
    /// Open a shell in a box or, with --at, in a fresh one that holds a recording's files
    Shell(run::ShellArgs),
    /// Go to the terminal of a service that has one; leave it with Ctrl-P Ctrl-Q
    Attach { name: BoxName },
    /// List boxes and recordings
    Ls {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a box's state and options, and the hosts that it was refused
    Inspect {
        name: BoxName,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the profiles, or print one
    Profile { name: Option<String> },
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
    /// Let a box reach more hosts, also while it runs
    Allow {
        name: BoxName,
        /// As for --allow
        #[arg(required = true, value_name = "HOST[:PORT]", value_parser = values::host)]
        hosts: Vec<String>,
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
            Self::Attach { name } => return run::attach(home, name),
            Self::Start { name } => {
                return Ok(failure::of_service(cordon_runtime::start(&home.open_box(&name)?, &Terminal)?));
            }
            Self::Rm { names, force } => return remove(home, &names, force),
            Self::Inspect { name, json } => inspect::print(&home.open_box(&name)?, json)?,
            Self::Profile { name } => profile::print(name.as_deref())?,
            Self::Ls { json } => list::print(home, json)?,
            Self::Create { name, flags, machine } if machine.machine => {
                machine.create(home, &name, || flags.compile())?
            }
            Self::Create { name, flags, .. } => lifecycle::create(home, &name, flags.compile()?, &Terminal)?,
            Self::Clone { name, new } => {
                let locked = home.open_box(&name)?.lock()?;
                kind_of(locked.options()).clone_box(&locked, &new)?;
            }
            Self::Stop { name, timeout } => {
                lifecycle::stop(&home.open_box(&name)?, Duration::from_secs(timeout.into()), &Terminal)?;
            }
            Self::Allow { name, hosts } => network::allow(&home.open_box(&name)?, &hosts)?,
            Self::Suspend { name } => {
                for how in Client::connect(&home.open_box(&name)?)?.suspend()? {
                    say(format_args!("box \"{name}\" is {how}"));
                }
            }
            Self::Resume { name } => Client::connect(&home.open_box(&name)?)?.resume()?,
            Self::Logs { name, follow, diagnostics: false } => logs::print_output(&home.open_box(&name)?, follow)?,
            Self::Logs { name, follow, diagnostics: true } => logs::print_diagnostics(&home.open_box(&name)?, follow)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Removes all that it can, as rm(1) does, and fails if any is left.
fn remove(home: &Home, names: &[String], force: bool) -> anyhow::Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    for name in names {
        if let Err(error) = lifecycle::remove(home, name, force, &Terminal) {
            status = failure::report(&error.into());
        }
    }
    home.sweep()?;
    Ok(status)
}
