//! A thread that serves sockets until it is told to stop.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cordon_base::OrLog;
use mio::{Events, Poll, Registry, Token, Waker};

/// Dropping it stops the thread and waits for it.
pub(super) struct Worker {
    stop: Arc<AtomicBool>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

/// The thread's side of a [`Worker`]: which of its sockets are ready, and whether to stop.
pub(super) struct Reactor {
    poll: Poll,
    events: Events,
    stop: Arc<AtomicBool>,
}

const WAKE: Token = Token(usize::MAX);

impl Worker {
    /// `prepare` registers sockets, and returns the thread's body. If that fails, its sockets close, and the
    /// failure is logged.
    pub fn start<F>(name: &str, prepare: impl FnOnce(&Registry) -> io::Result<F>) -> io::Result<Self>
    where
        F: FnOnce(Reactor) -> io::Result<()> + Send + 'static,
    {
        let (poll, stop) = (Poll::new()?, Arc::new(AtomicBool::new(false)));
        let (waker, body) = (Waker::new(poll.registry(), WAKE)?, prepare(poll.registry())?);
        let reactor = Reactor { poll, events: Events::with_capacity(256), stop: Arc::clone(&stop) };
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            body(reactor).or_log("go on serving the box's network");
        })?;
        Ok(Self { stop, waker, thread: Some(thread) })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Release);
        // A thread that cannot be woken would never end.
        if self.waker.wake().or_log("wake a network thread").is_some()
            && self.thread.take().is_some_and(|thread| thread.join().is_err())
        {
            tracing::warn!("a network thread ended in a panic");
        }
    }
}

impl Reactor {
    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    pub fn must_stop(&self) -> bool {
        self.stop.load(Ordering::Acquire)
    }

    /// Returns the tokens of the sockets that have become ready. Each is reported once, so serve it until it would
    /// block.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<Vec<usize>> {
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(Vec::new()),
            polled => polled.map(|()| {
                self.events.iter().map(|event| event.token()).filter(|&it| it != WAKE).map(|it| it.0).collect()
            }),
        }
    }
}
