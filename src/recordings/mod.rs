//! Recordings: making them, replaying them and looking after them.

mod list;
mod record;
mod replay;

use std::process::ExitCode;

use anyhow::Result;
use cordon_log::{Hash, Recording, Shelf};
use cordon_sandbox::Home;

pub use self::list::{print_table, rows};
pub use self::record::{RecordFlags, watcher};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a recorded program again, exactly as it ran, and show its output
    ///
    /// The program runs in an empty box and changes nothing. Time that it spent waiting is skipped.
    Replay {
        /// A recording as BOX.N, or a box for its latest recording
        #[arg(value_name = "REC")]
        recording: String,
        /// Replay only this process, by its id inside the box
        #[arg(long)]
        pid: Option<u32>,
    },
    /// Check every hash of a recording, then replay it silently
    Verify {
        /// A recording as BOX.N, or a box for its latest recording
        #[arg(value_name = "REC")]
        recording: String,
        /// The head that was printed when the recording was sealed
        #[arg(long, value_name = "HASH")]
        head: Option<Hash>,
    },
}

impl Command {
    pub fn execute(self, home: &Home) -> Result<ExitCode> {
        match self {
            Self::Replay { recording, pid } => replay::replay(&open(home, &recording)?, pid),
            Self::Verify { recording, head } => replay::verify(&open(home, &recording)?, head),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

pub fn shelf(home: &Home) -> Shelf {
    Shelf::in_state_directory(home.path())
}

/// A recording that the user has named.
struct Opened {
    /// What to call it.
    name: String,
    recording: Recording,
}

fn open(home: &Home, word: &str) -> Result<Opened> {
    let shelf = shelf(home);
    let name = shelf.find(word)?;
    Ok(Opened { name: name.to_string(), recording: shelf.get(&name) })
}
