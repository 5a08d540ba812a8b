//! Recordings: making them, replaying them and looking after them.

mod list;
mod open;
mod record;
mod replay;
mod transfer;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use cordon_log::{Hash, Shelf};
use cordon_sandbox::Home;

pub use self::list::{print_table, rows};
use self::open::Found;
pub use self::record::{RecordFlags, watcher};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a recorded program again, exactly as it ran, and show its output
    ///
    /// The program runs in an empty box and changes nothing. Time that it spent waiting is skipped.
    Replay {
        /// A recording as BOX.N, a box for its latest recording, or an exported file with a / in its name
        #[arg(value_name = "REC")]
        recording: String,
        /// Replay only this process, by its id inside the box
        #[arg(long)]
        pid: Option<u32>,
    },
    /// Check every hash of a recording, then replay it silently
    Verify {
        /// A recording as BOX.N, a box for its latest recording, or an exported file with a / in its name
        #[arg(value_name = "REC")]
        recording: String,
        /// The head that was printed when the recording was sealed
        #[arg(long, value_name = "HASH")]
        head: Option<Hash>,
    },
    /// Write recordings to one self-contained file, which holds their secrets too
    Export {
        /// Recordings as BOX.N, or boxes for their latest recordings
        #[arg(value_name = "REC", required = true)]
        recordings: Vec<String>,
        file: PathBuf,
        /// Print the heads and sizes as JSON
        #[arg(long)]
        json: bool,
    },
    /// Add the recordings in an exported file to this state directory, and print their names
    Import { file: PathBuf },
    /// Free the stored files that no recording uses
    Gc,
}

impl Command {
    pub fn execute(self, home: &Home) -> Result<ExitCode> {
        let shelf = shelf(home);
        match self {
            Self::Replay { recording, pid } => replay::replay(Found::new(&shelf, &recording)?.one()?, pid),
            Self::Verify { recording, head: None } => {
                Found::new(&shelf, &recording)?.all.iter().try_for_each(|opened| replay::verify(opened, None))
            }
            Self::Verify { recording, head } => replay::verify(Found::new(&shelf, &recording)?.one()?, head),
            Self::Export { recordings, file, json } => transfer::export(&shelf, &recordings, &file, json),
            Self::Import { file } => transfer::import(&shelf, &file),
            Self::Gc => transfer::gc(&shelf),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

pub fn shelf(home: &Home) -> Shelf {
    Shelf::in_state_directory(home.path())
}
