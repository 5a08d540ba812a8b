//! Frames between the box's interface and passt, through the filter.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use cordon_sys::netns::SocketMaker;
use mio::unix::SourceFd;
use mio::{Interest, Token};
use parking_lot::Mutex;
use rustix::net::{SendFlags, send};

use super::filter::{Access, Filter, Refusal};
use super::frame::Frame;
use super::link::BOX_MAC;
use super::mend::{self, HalfClosed, Reminders};
use super::names::{self, Fault, Passage, Streams};
use super::outgoing::HeldFrames;
use super::passt::{self, MAX_FRAME, Passt};
use super::switch::Intake;
use super::worker::{Reactor, Worker};
use super::{FlowEvent, FlowHook};
use crate::hold::Hold;

/// How long passt is given to pass on the last frame of a box that has stopped.
const QUIET: Duration = Duration::from_millis(50);
/// How long the box's kernel may go on sending what its programs wrote before they ended.
const MAX_LINGER: Duration = Duration::from_secs(10);

pub(super) struct Uplink {
    // In this order: passt must outlast the lingering.
    _outgoing: Worker,
    _passt: Passt,
}

impl Uplink {
    pub fn start(
        (wire, intake): (OwnedFd, Intake),
        passt: Passt,
        filter: Arc<Filter>,
        inside: Arc<SocketMaker>,
        hold: Hold,
        greet: FlowHook,
    ) -> io::Result<Self> {
        // A passt that has hung must not keep the box from stopping.
        passt.socket().set_write_timeout(Some(Duration::from_secs(20)))?;
        let half_closed = passt.is_from_debian_12().then(Mutex::default);
        let ends = Arc::new(Ends {
            wire,
            passt: passt.socket().try_clone()?,
            filter,
            inside,
            half_closed,
            greet,
            has_ipv6: passt.has_ipv6(),
            streams: Mutex::default(),
            received: AtomicUsize::new(0),
        });
        let incoming = Arc::clone(&ends);
        // It ends when passt does.
        thread::Builder::new().name("incoming".into()).spawn(move || incoming.carry_in())?;
        let outgoing = Worker::start("outgoing", |registry| {
            registry.register(&mut SourceFd(&intake.as_fd().as_raw_fd()), Token(0), Interest::READABLE)?;
            // Half a frame may have been sent, after which passt would read the box's bytes as frames unfiltered.
            Ok(move |reactor| ends.carry_out(intake, hold, reactor).or_else(|_| ends.passt.shutdown(Shutdown::Both)))
        })?;
        Ok(Self { _outgoing: outgoing, _passt: passt })
    }
}

struct Ends {
    wire: OwnedFd,
    passt: UnixStream,
    filter: Arc<Filter>,
    inside: Arc<SocketMaker>,
    half_closed: Option<Mutex<HalfClosed>>,
    has_ipv6: bool,
    greet: FlowHook,
    streams: Mutex<Streams>,
    /// Bytes from passt, for the reminders.
    received: AtomicUsize,
}

impl Ends {
    fn carry_out(&self, mut intake: Intake, hold: Hold, mut reactor: Reactor) -> io::Result<()> {
        let mut held = hold.map(HeldFrames::new);
        let mut reminders = Reminders::default();
        let (mut last_sent, mut stopped) = (None, None);
        while stopped.is_none_or(|at: Instant| at.elapsed() < MAX_LINGER) {
            stopped = stopped.or_else(|| reactor.must_stop().then(Instant::now));
            for frame in reminders.due(&self.received) {
                // Twice at once, since passt may have a stale idea of the window, which must be the same.
                passt::send(&self.passt, [&frame, &frame])?;
            }
            let passed = match &mut held {
                Some(held) => self.pass_batch(&mut intake, held, &mut reminders),
                None => intake.receive(|bytes| self.pass_out(bytes, &mut reminders)),
            };
            match passed.transpose()? {
                Some(true) => last_sent = Some(Instant::now()),
                Some(false) => {}
                None if stopped.is_some()
                    && last_sent.is_none_or(|at| at.elapsed() >= QUIET)
                    && !self.has_unsent_data() =>
                {
                    break;
                }
                None => {
                    let pauses = [stopped.map(|_| QUIET), reminders.pause(), held.as_ref().and_then(HeldFrames::pause)];
                    reactor.wait(pauses.into_iter().flatten().min())?;
                }
            }
        }
        Ok(())
    }

    /// Whether any of the box's connections has bytes that its peer has yet to take. A FIN counts as one.
    fn has_unsent_data(&self) -> bool {
        let send_queue = |row: &str| u32::from_str_radix(row.split_whitespace().nth(4)?.split(':').next()?, 16).ok();
        let mut tables = ["tcp", "tcp6"].into_iter().filter_map(|name| self.inside.table(name).ok());
        tables.any(|table| table.lines().filter_map(send_queue).any(|bytes| bytes > 1))
    }

    /// As [`Self::pass_out`], for all the frames that are ready. `None` if there are none.
    fn pass_batch(
        &self,
        intake: &mut Intake,
        held: &mut HeldFrames,
        reminders: &mut Reminders,
    ) -> Option<io::Result<bool>> {
        let mut has_room = intake
            .receive(|bytes| held.add(bytes))
            .or_else(|| held.pause().filter(Duration::is_zero).map(|_| false))?;
        while has_room {
            has_room = intake.receive(|bytes| held.add(bytes)).unwrap_or(false);
        }
        Some(held.release().try_fold(false, |any, mut frame| Ok(self.pass_out(&mut frame, reminders)? || any)))
    }

    /// Says whether the frame was let through.
    fn pass_out(&self, bytes: &mut [u8], reminders: &mut Reminders) -> io::Result<bool> {
        let Some(frame) = Frame::parse(bytes) else { return Ok(false) };
        let peer = frame.destination;
        let is_datagram = frame.tcp().is_none();
        let access = self.filter.access(peer).and_then(|access| match access {
            Access::ByName if is_datagram && names::may_name_a_site(peer.port(), frame.payload()) => {
                Err(Refusal::Nameless(peer))
            }
            _ => Ok(access),
        });
        match (access.map_err(|refusal| self.filter.note(refusal)), frame.tcp()) {
            // A machine may have IPv6 for its clients alone, and passt would not answer.
            (access, _) if access.is_err() || peer.is_ipv6() && !self.has_ipv6 => {
                frame.rejection().inspect(|rejection| self.deliver(rejection));
                return Ok(false);
            }
            (Ok(Access::ByName), Some((tcp, _))) => {
                let allows = |name: &str| self.filter.permits_site(name, peer.port());
                let Passage { passes_as_it_is, to_passt, to_box, fault } =
                    self.streams.lock().outgoing(&frame, tcp, &allows);
                match fault {
                    Some(Fault::OtherName(name)) => self.filter.note(Refusal::Name(name)),
                    Some(Fault::NoName) => self.filter.note(Refusal::Nameless(peer)),
                    None => {}
                }
                to_box.inspect(|frame| self.deliver(frame));
                if !passes_as_it_is {
                    return to_passt
                        .into_iter()
                        .try_fold(false, |_, mut frame| self.send_to_passt(&mut frame, reminders));
                }
            }
            _ => {}
        }
        self.send_to_passt(bytes, reminders)
    }

    fn send_to_passt(&self, bytes: &mut [u8], reminders: &mut Reminders) -> io::Result<bool> {
        let frame = Frame::parse(bytes);
        frame.iter().filter_map(FlowEvent::of_frame).for_each(&*self.greet);
        if let Some(frame) = frame
            && let Some((tcp, offset)) = frame.tcp()
        {
            reminders.note(&frame, tcp);
            if let Some(number) = self.half_closed(|connections| connections.outgoing(&frame, tcp)) {
                mend::set_acknowledged(&mut bytes[offset..], number);
            }
            mend::understate_window(&mut bytes[offset..]);
        }
        passt::send(&self.passt, [bytes]).map(|()| true)
    }

    fn carry_in(&self) -> io::Result<()> {
        let (mut passt, mut buffer) = (BufReader::new(&self.passt), vec![0; MAX_FRAME]);
        loop {
            let bytes = passt::receive(&mut passt, &mut buffer)?;
            self.received.fetch_add(bytes.len(), Ordering::Relaxed);
            // Anyone may write to a UDP socket that passt has opened.
            let Some(frame) = Frame::parse(bytes).filter(|frame| self.filter.access(frame.source).is_ok()) else {
                continue;
            };
            let mut follows = None;
            if let Some((tcp, offset)) = frame.tcp() {
                follows = self.streams.lock().incoming(&frame, tcp);
                self.half_closed(|connections| connections.incoming(&frame, tcp));
                mend::acknowledge_in_reset(&mut bytes[offset..]);
            }
            bytes[..BOX_MAC.len()].copy_from_slice(&BOX_MAC);
            self.deliver(bytes);
            follows.inspect(|frame| self.deliver(frame));
        }
    }

    fn half_closed<T>(&self, note: impl FnOnce(&mut HalfClosed) -> T) -> Option<T> {
        Some(note(&mut self.half_closed.as_ref()?.lock()))
    }

    /// Like any wire, this one may lose a frame.
    fn deliver(&self, frame: &[u8]) {
        let _ = send(&self.wire, frame, SendFlags::NOSIGNAL);
    }
}
