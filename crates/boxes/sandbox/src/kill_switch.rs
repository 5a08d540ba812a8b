//! Ending a box at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cordon_base::Cancellation;
use cordon_base::status::OWN_ERROR;
use cordon_sys::process::Child;
use rustix::io::Errno;
use rustix::process::{Signal, pidfd_send_signal};

/// Kills every process in a box, from any thread.
#[derive(Clone, Debug)]
pub struct KillSwitch(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    init: Child,
    is_killed: AtomicBool,
    is_abandoned: AtomicBool,
}

impl KillSwitch {
    pub(crate) fn new(init: Child) -> Self {
        Self(Arc::new(Shared { init, is_killed: AtomicBool::new(false), is_abandoned: AtomicBool::new(false) }))
    }

    pub(crate) fn init(&self) -> &Child {
        &self.0.init
    }

    pub fn kill(&self) {
        // First, so that whoever sees a process die of this knows why.
        self.0.is_killed.store(true, Ordering::SeqCst);
        match pidfd_send_signal(&self.0.init, Signal::KILL) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => {
                tracing::error!("cannot kill the box's init: {error}");
                // The box must not run on, and init dies with this process.
                std::process::exit(OWN_ERROR.into());
            }
        }
    }

    pub fn is_killed(&self) -> bool {
        self.0.is_killed.load(Ordering::SeqCst)
    }

    /// For work on the box's behalf, which must not delay its end.
    pub fn cancellation(&self) -> Cancellation {
        let switch = self.clone();
        Cancellation::when(move || switch.is_killed())
    }

    pub(crate) fn abandon(&self) {
        self.0.is_abandoned.store(true, Ordering::SeqCst);
    }

    /// Whether the box was killed because the `cordon run` that started it was.
    pub fn is_abandoned(&self) -> bool {
        self.0.is_abandoned.load(Ordering::SeqCst)
    }
}
