//! Keeping a running box's view of the host fresh.
//!
//! An overlay remembers each name that it has looked up, whatever the host does with that name afterwards. It forgets
//! all that are not in use when it is reconfigured. An ordinary user cannot watch a whole file system, so that is done
//! by the clock. It costs the box one more look-up of each name, and no read.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::mount::fsconfig_reconfigure;

use super::imitation::Imitation;

/// Leaves time for the work, within the second that is promised.
const PERIOD: Duration = Duration::from_millis(600);

/// The thread that does it.
pub struct Refresher {
    stop: Sender<()>,
    thread: JoinHandle<io::Result<()>>,
}

impl Refresher {
    /// `stage` holds the skeleton, and `contexts` are those of the overlays.
    pub fn start(mut imitation: Imitation, stage: OwnedFd, contexts: Vec<OwnedFd>) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let refresh = move || {
            let mut outcome = Ok(());
            while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                outcome = outcome.and(imitation.update(stage.as_fd()));
                for context in &contexts {
                    outcome = outcome.and(fsconfig_reconfigure(context).map_err(Into::into));
                }
            }
            outcome
        };
        Ok(Self { stop, thread: thread::Builder::new().name("refresher".into()).spawn(refresh)? })
    }

    /// Lets go of the overlays. Returns the first failure, if there was one.
    pub fn finish(self) -> io::Result<()> {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")))
    }
}
