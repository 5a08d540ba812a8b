//! Where the work on files is done, and when it is given up.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cordon_base::Cancellation;

/// A box that has been killed waits for the recorder, but for no one piece of work much longer than this.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub(super) struct Workspace {
    /// Where large shadows are kept.
    pub directory: PathBuf,
    pub is_killed: Cancellation,
    /// The box's processes are gone, so nothing waits any more.
    pub is_over: AtomicBool,
}

impl Workspace {
    /// Starts a piece of work, and returns what to call at each of its steps. That fails if it is to be given up.
    pub fn pace(&self) -> impl Fn() -> io::Result<()> {
        let began = Instant::now();
        move || match began.elapsed() > PATIENCE && !self.is_over.load(Relaxed) && self.is_killed.is_requested() {
            true => Err(io::ErrorKind::Interrupted.into()),
            false => Ok(()),
        }
    }
}
