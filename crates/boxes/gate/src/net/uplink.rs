//! Frames between the box's interface and passt, through the filter.

use std::cell::Cell;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use cordon_base::OrLog;
use cordon_sys::netns::SocketMaker;
use cordon_sys::proc_net::tcp_sockets;
use mio::unix::SourceFd;
use mio::{Interest, Token};
use parking_lot::Mutex;

use super::addresses::BOX_MAC;
use super::diversion::{Acceptor, Diversion};
use super::filter::{Access, Filter};
use super::frame::{Frame, MAX_FRAME};
use super::names::{self, Fault, Passage, Streams};
use super::outgoing::HeldFrames;
use super::passt::{self, Passt};
use super::passt_probe::HalfCloseProbe;
use super::passt_quirks::{self, AckRepeater, HalfClosed};
use super::refusal::{Reason, Refusal};
use super::wire::{FrameSource, send_frame};
use super::worker::{Reactor, Worker};
use super::{Crossing, FlowEvent, FlowHook, Way};
use crate::hold::Hold;

/// How long passt is given to pass on the last frame of a box that has stopped.
const QUIET: Duration = Duration::from_millis(50);
/// How long the box's kernel may go on sending what its programs wrote before they ended.
const MAX_LINGER: Duration = Duration::from_secs(10);

pub(super) struct Uplink {
    // Fields are dropped in order, and passt must outlast the worker, which lingers to send the last frames.
    _outgoing: Worker,
    _intercepted: Option<Worker>,
    _passt: Passt,
}

impl Uplink {
    pub fn start(
        (wire, source): (OwnedFd, FrameSource),
        passt: Passt,
        interception: Option<(Diversion, Acceptor)>,
        filter: Arc<Filter>,
        inside: Arc<SocketMaker>,
        hold: Hold,
        on_event: FlowHook,
    ) -> io::Result<Self> {
        // A passt that has hung must not keep the box from stopping.
        passt.socket().set_write_timeout(Some(Duration::from_secs(20)))?;
        let (diversion, acceptor) = interception.unzip();
        let carrier = Arc::new(Carrier {
            wire,
            diversion,
            passt: passt.socket().try_clone()?,
            filter,
            inside,
            half_closed: Mutex::default(),
            half_close_probe: HalfCloseProbe::new(passt.program()),
            on_event,
            has_ipv6: passt.has_ipv6(),
            streams: Mutex::default(),
            received: AtomicUsize::new(0),
        });
        let incoming = Arc::clone(&carrier);
        let intercepted = acceptor.map(|it| it.start(move |bytes| incoming.pass_in(bytes))).transpose()?;
        let incoming = Arc::clone(&carrier);
        // It ends when passt does.
        thread::Builder::new().name("incoming".into()).spawn(move || match incoming.carry_in() {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            other => {
                other.or_log("carry frames into the box");
            }
        })?;
        let outgoing = Worker::start("outgoing", |registry| {
            registry.register(&mut SourceFd(&source.as_fd().as_raw_fd()), Token(0), Interest::READABLE)?;
            Ok(move |reactor| {
                carrier.carry_out(source, hold, reactor).inspect_err(|_| {
                    // Half a frame may have been sent, after which passt would read the box's bytes as unfiltered
                    // frames.
                    carrier.passt.shutdown(Shutdown::Both).or_log("disconnect passt");
                })
            })
        })?;
        Ok(Self { _outgoing: outgoing, _intercepted: intercepted, _passt: passt })
    }
}

struct Carrier {
    wire: OwnedFd,
    passt: UnixStream,
    diversion: Option<Diversion>,
    filter: Arc<Filter>,
    inside: Arc<SocketMaker>,
    half_closed: Mutex<HalfClosed>,
    half_close_probe: HalfCloseProbe,
    has_ipv6: bool,
    on_event: FlowHook,
    streams: Mutex<Streams>,
    /// How many bytes have come from passt since the [`AckRepeater`] last asked.
    received: AtomicUsize,
}

impl Carrier {
    fn carry_out(&self, mut source: FrameSource, hold: Hold, mut reactor: Reactor) -> io::Result<()> {
        let mut held = hold.map(HeldFrames::new);
        let mut ack_repeater = AckRepeater::default();
        let (mut last_sent, mut stopped) = (None, None);
        while stopped.is_none_or(|at: Instant| at.elapsed() < MAX_LINGER) {
            stopped = stopped.or_else(|| reactor.must_stop().then(Instant::now));
            for frame in ack_repeater.due(&self.received) {
                // The ACK counts as a duplicate only if its window matches the last that passt saw, so it is sent
                // twice.
                passt::send(&self.passt, [&frame, &frame])?;
            }
            let passed = match &mut held {
                Some(held) => self.pass_batch(&mut source, held, &mut ack_repeater),
                None => source.receive(|bytes| self.pass_out(bytes, &mut ack_repeater)),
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
                    let pauses =
                        [stopped.map(|_| QUIET), ack_repeater.pause(), held.as_ref().and_then(HeldFrames::pause)];
                    reactor.wait(pauses.into_iter().flatten().min())?;
                }
            }
        }
        Ok(())
    }

    /// Whether any of the box's connections has bytes that its peer has yet to take. A FIN counts as one.
    fn has_unsent_data(&self) -> bool {
        let sockets = tcp_sockets(self.inside.pid()).or_log("list the box's sockets").unwrap_or_default();
        sockets.iter().any(|socket| socket.tx_queue > 1)
    }

    /// Does as [`Self::pass_out`] for all the frames that are ready, with one inspection. `None` if there are none.
    fn pass_batch(
        &self,
        source: &mut FrameSource,
        held: &mut HeldFrames,
        ack_repeater: &mut AckRepeater,
    ) -> Option<io::Result<bool>> {
        let mut has_room = source
            .receive(|bytes| held.add(bytes))
            .or_else(|| held.pause().filter(Duration::is_zero).map(|_| false))?;
        while has_room {
            has_room = source.receive(|bytes| held.add(bytes)).unwrap_or(false);
        }
        Some(held.release().try_fold(false, |any, mut frame| Ok(self.pass_out(&mut frame, ack_repeater)? || any)))
    }

    /// Filters a frame of the box's, and returns whether it was let through.
    fn pass_out(&self, bytes: &mut [u8], ack_repeater: &mut AckRepeater) -> io::Result<bool> {
        let Some(frame) = Frame::parse(bytes) else { return Ok(false) };
        let Some(access) = self.access(&frame) else {
            if let Some(frame) = frame.rejection() {
                send_frame(&self.wire, &frame);
            }
            return Ok(false);
        };
        let peer = frame.destination;
        let mut host = frame.tcp().filter(|(tcp, _)| tcp.syn()).and_then(|_| self.filter.name_of(peer.ip()));
        if let (Access::ByName, Some((tcp, _))) = (access, frame.tcp()) {
            let site = Cell::new(None);
            let allows = |name: &str| {
                site.set(Some(name.to_owned()));
                self.filter.permits_site(name, peer.port())
            };
            let Passage { passes_as_it_is, to_passt, to_box, fault } =
                self.streams.lock().outgoing(&frame, tcp, &allows);
            match fault {
                Some(Fault::OtherName(name)) => self.report(&frame, Some(name), Reason::NotAllowed),
                Some(Fault::NoName) => self.report(&frame, None, Reason::Nameless),
                None => host = site.take().or(host),
            }
            if let Some(frame) = to_box {
                send_frame(&self.wire, &frame);
            }
            if !passes_as_it_is {
                let send = |_, mut frame: Vec<u8>| self.send_on(&mut frame, host.take(), ack_repeater);
                return to_passt.into_iter().try_fold(false, send);
            }
        }
        self.send_on(bytes, host, ack_repeater)
    }

    /// Returns how a frame's peer may be sent to, if at all. A refusal that the user could do something about is
    /// reported.
    fn access(&self, frame: &Frame) -> Option<Access> {
        let (peer, is_datagram) = (frame.destination, frame.tcp().is_none());
        match self.filter.access(peer) {
            // A machine may have IPv6 for its clients alone, and passt would not answer.
            Ok(_) if peer.is_ipv6() && !self.has_ipv6 => {}
            // QUIC would go round the interception. Its clients fall back to TCP.
            Ok(_) if is_datagram && self.filter.intercepts(peer) => {}
            Ok(Access::ByName) if is_datagram && names::may_name_a_site(peer.port(), frame.payload()) => {
                self.report(frame, None, Reason::Nameless);
            }
            Ok(access) => return Some(access),
            Err(reason @ Reason::NotAllowed) => self.report(frame, self.filter.name_of(peer.ip()), reason),
            Err(reason) => self.report(frame, None, reason),
        }
        None
    }

    fn report(&self, frame: &Frame, name: Option<String>, reason: Reason) {
        let (port, peer) = (frame.source.port(), frame.destination);
        (self.on_event)(FlowEvent::Refusal { refusal: Refusal::of(peer, name, reason), port, peer });
    }

    /// Sends a frame that may leave to passt, unless it is diverted. `host` is a name of its peer's that has become
    /// known.
    fn send_on(&self, bytes: &mut [u8], host: Option<String>, ack_repeater: &mut AckRepeater) -> io::Result<bool> {
        if let Some(frame) = Frame::parse(bytes) {
            self.show(&frame, Way::Out);
            FlowEvent::of_frame(&frame, host).into_iter().for_each(|event| (self.on_event)(event));
        }
        if self.diversion.as_ref().is_some_and(|diversion| diversion.take(bytes, &self.filter)) {
            return Ok(true);
        }
        if let Some(frame) = Frame::parse(bytes)
            && let Some((tcp, offset)) = frame.tcp()
        {
            ack_repeater.note(&frame, tcp);
            let frozen = self.half_closed.lock().outgoing(&frame, tcp);
            if let Some(number) = frozen
                && self.half_close_probe.may_have_fault()
            {
                passt_quirks::set_acknowledged(&mut bytes[offset..], number);
            }
            passt_quirks::understate_window(&mut bytes[offset..]);
        }
        passt::send(&self.passt, [bytes]).map(|()| true)
    }

    fn show(&self, frame: &Frame, way: Way) {
        if let Some(crossing) = Crossing::of_frame(frame, way) {
            (self.on_event)(FlowEvent::Crossing(crossing));
        }
    }

    fn carry_in(&self) -> io::Result<()> {
        let (mut passt, mut buffer) = (BufReader::new(&self.passt), vec![0; MAX_FRAME]);
        loop {
            let bytes = passt::receive(&mut passt, &mut buffer)?;
            self.received.fetch_add(bytes.len(), Ordering::Relaxed);
            self.pass_in(bytes);
        }
    }

    fn pass_in(&self, bytes: &mut [u8]) {
        // Anyone may write to a UDP socket that passt has opened.
        let Some(frame) = Frame::parse(bytes).filter(|frame| self.filter.access(frame.source).is_ok()) else { return };
        self.show(&frame, Way::In);
        let mut follows = None;
        if let Some((tcp, offset)) = frame.tcp() {
            follows = self.streams.lock().incoming(&frame, tcp);
            self.half_closed.lock().incoming(&frame, tcp);
            passt_quirks::acknowledge_in_reset(&mut bytes[offset..]);
        }
        bytes[..BOX_MAC.len()].copy_from_slice(&BOX_MAC);
        send_frame(&self.wire, bytes);
        if let Some(frame) = follows {
            send_frame(&self.wire, &frame);
        }
    }
}
