//! Recordings: replaying them and looking after them.

mod limits;
mod list;
mod open;
mod progress;
mod replay;
mod screen;
mod transfer;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use cordon_log::Hash;
pub use cordon_runtime::catalog;
use cordon_store::Home;

pub use self::limits::LimitFlags;
pub use self::list::{print_table, rows};
pub use self::open::{Found, Opened, find_in_catalog};
pub use self::progress::Bar;
pub use self::replay::warn_of_contradiction;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a recorded program again, exactly as it ran, and show its output
    ///
    /// The program runs in an empty box and changes nothing. Time that it spent waiting is skipped.
    Replay {
        /// A recording as BOX.N, a box for its latest recording, an exported file with a / in its name, or - for one on
        /// standard input
        #[arg(value_name = "REC")]
        recording: String,
        #[command(flatten)]
        show: replay::ShowFlags,
        #[command(flatten)]
        limits: LimitFlags,
    },
    /// Check every hash of a recording, then replay it silently
    Verify {
        /// A recording as BOX.N, a box for its latest recording, an exported file with a / in its name, or - for one on
        /// standard input
        #[arg(value_name = "REC")]
        recording: String,
        /// The head that was printed when the recording was sealed
        #[arg(long, value_name = "HASH")]
        head: Option<Hash>,
        #[command(flatten)]
        limits: LimitFlags,
    },
    /// Write recordings to one self-contained file, which holds their secrets too
    Export(transfer::Export),
    /// Add the recordings in an exported file to this state directory, and print their names
    Import {
        /// A file that `cordon export` wrote, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        limits: LimitFlags,
    },
    /// Free the stored files that no recording uses
    Gc,
}

impl Command {
    pub fn execute(self, home: &Home) -> Result<ExitCode> {
        let catalog = catalog(home);
        let find = |word: &str, limits| Found::or_input(&catalog, word, limits);
        match self {
            Self::Replay { recording, show, limits } => {
                replay::replay(home, find(&recording, limits)?.one()?, show, limits)
            }
            Self::Verify { recording, head: None, limits } => {
                find(&recording, limits)?.all.iter().try_for_each(|opened| replay::verify(opened, None, limits))
            }
            Self::Verify { recording, head, limits } => replay::verify(find(&recording, limits)?.one()?, head, limits),
            Self::Export(export) => transfer::export(home, export),
            Self::Import { file, limits } => transfer::import(&catalog, &file, limits),
            Self::Gc => transfer::gc(home),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
