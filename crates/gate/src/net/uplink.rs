//! Frames between the box's interface and passt, through the filter.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Token};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::filter::{Filter, Refusal, is_closed};
use super::frame::Frame;
use super::link::BOX_MAC;
use super::passt::{self, MAX_FRAME, Passt};
use super::worker::{Reactor, Worker};

/// The box's kernel goes on sending what its programs wrote before they ended. It is done once it has been this quiet.
const QUIET: Duration = Duration::from_millis(50);
const MAX_LINGER: Duration = Duration::from_secs(2);

pub(super) struct Uplink {
    // In this order: passt must outlast the lingering.
    _outgoing: Worker,
    _passt: Passt,
}

impl Uplink {
    pub fn start(wire: OwnedFd, passt: Passt, filter: Arc<Filter>) -> io::Result<Self> {
        // A passt that has hung must not keep the box from stopping.
        passt.socket().set_write_timeout(Some(Duration::from_secs(20)))?;
        let ends = Arc::new(Ends { wire, passt: passt.socket().try_clone()?, filter });
        let incoming = Arc::clone(&ends);
        // It ends when passt does.
        thread::Builder::new().name("incoming".into()).spawn(move || incoming.carry_in())?;
        let outgoing = Worker::start("outgoing", |registry| {
            registry.register(&mut SourceFd(&ends.wire.as_raw_fd()), Token(0), Interest::READABLE)?;
            // Half a frame may have been sent, after which passt would read the box's bytes as frames unfiltered.
            Ok(move |reactor| ends.carry_out(reactor).or_else(|_| ends.passt.shutdown(Shutdown::Both)))
        })?;
        Ok(Self { _outgoing: outgoing, _passt: passt })
    }
}

struct Ends {
    wire: OwnedFd,
    passt: UnixStream,
    filter: Arc<Filter>,
}

impl Ends {
    fn carry_out(&self, mut reactor: Reactor) -> io::Result<()> {
        let mut buffer = vec![0; MAX_FRAME];
        let (mut last_sent, mut stopped) = (None, None);
        while stopped.is_none_or(|at: Instant| at.elapsed() < MAX_LINGER) {
            stopped = stopped.or_else(|| reactor.must_stop().then(Instant::now));
            match recv(&self.wire, &mut buffer[..], RecvFlags::DONTWAIT) {
                Ok((length, _)) if self.admit(&buffer[..length]) => {
                    passt::send(&self.passt, &buffer[..length])?;
                    last_sent = Some(Instant::now());
                }
                Ok(_) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) if stopped.is_some() && last_sent.is_none_or(|at| at.elapsed() >= QUIET) => break,
                Err(Errno::AGAIN) => drop(reactor.wait(stopped.map(|_| QUIET))?),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn admit(&self, bytes: &[u8]) -> bool {
        let Some(frame) = Frame::parse(bytes) else { return false };
        let peer = frame.destination;
        if self.filter.permits(peer) {
            return true;
        }
        self.filter.note(if is_closed(peer.ip()) { Refusal::Closed(peer) } else { Refusal::NotAllowed(peer) });
        if let Some(rejection) = frame.rejection() {
            self.deliver(&rejection);
        }
        false
    }

    fn carry_in(&self) -> io::Result<()> {
        let (mut passt, mut buffer) = (BufReader::new(&self.passt), vec![0; MAX_FRAME]);
        loop {
            let bytes = passt::receive(&mut passt, &mut buffer)?;
            // Anyone may write to a UDP socket that passt has opened.
            if Frame::parse(bytes).is_some_and(|frame| self.filter.permits(frame.source)) {
                bytes[..BOX_MAC.len()].copy_from_slice(&BOX_MAC);
                self.deliver(bytes);
            }
        }
    }

    /// Like any wire, this one may lose a frame.
    fn deliver(&self, frame: &[u8]) {
        let _ = send(&self.wire, frame, SendFlags::empty());
    }
}
