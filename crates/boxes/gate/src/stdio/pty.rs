//! The pty that a box gives its caller.

use std::os::fd::OwnedFd;
use std::sync::Arc;

/// A pty from inside the box.
pub struct Pty {
    pub master: OwnedFd,
    /// Where to read what it shows, if a [`HeldOutput`](super::HeldOutput) is reading the master.
    pub screen: Option<OwnedFd>,
    pub tap: Option<Arc<dyn Tap>>,
}

/// Is told what the caller's terminal is sent, and is dropped after the last of that. No method may block.
pub trait Tap: Send + Sync {
    /// Is called on the output thread, just before `bytes` are written.
    fn shown(&self, bytes: &[u8]);
    /// Is called on the thread that owns the [`Relay`](super::Relay), at the start and at each change of size.
    fn resized(&self, columns: u16, rows: u16);

    /// Is called on the same thread, just before the pty is given `keys`, which it may echo.
    fn typed(&self, keys: &[u8]);
}
