//! Finding out whether a passt repeats bytes on a half-closed connection, by trying one.
//!
//! Its version cannot tell, since builds with and without the fault call themselves "unknown version". So a second
//! passt, which can reach only the host's loopback, is given a connection to a listener of this process.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::Duration;

use cordon_base::OrLog;
use etherparse::PacketBuilder;
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::addresses::{BOX_MAC, BOX_V4, GATE_MAC, GATE_V4};
use super::frame::{Frame, MAX_FRAME, Segment};
use super::passt::{self, Passt};

/// How long each step may take. All of them together take a few milliseconds.
const TIMEOUT: Duration = Duration::from_secs(2);
const CLIENT_PORT: u16 = 40000;
const WINDOW: u16 = 4096;
const ETHERTYPE_ARP: [u8; 2] = [0x08, 0x06];

/// Probes a passt the first time that the answer is needed, so most boxes never pay for it.
pub(super) struct HalfCloseProbe {
    program: PathBuf,
    started: Once,
    is_cleared: Arc<AtomicBool>,
}

impl HalfCloseProbe {
    pub fn new(program: &Path) -> Self {
        Self { program: program.into(), started: Once::new(), is_cleared: Arc::default() }
    }

    /// Returns true until a probe has shown otherwise, since a reply that stalls is better than one that is corrupt.
    ///
    /// It does not wait for the probe. Frames would pile up meanwhile, and Debian 12's passt has been seen to loop for
    /// ever after the burst that follows.
    pub fn may_have_fault(&self) -> bool {
        self.started.call_once(|| {
            let (program, is_cleared) = (self.program.clone(), Arc::clone(&self.is_cleared));
            let work = move || {
                let has_fault = repeats_after_half_close(&program).or_log("probe passt");
                tracing::debug!(?has_fault, "probed passt for repeating bytes after a half-close");
                is_cleared.store(has_fault == Some(false), Relaxed);
            };
            std::thread::Builder::new().name("passt probe".into()).spawn(work).or_log("start a thread to probe passt");
        });
        !self.is_cleared.load(Relaxed)
    }
}

/// Returns whether `program` sends acknowledged bytes again, as if they were new, once its client has sent a FIN.
fn repeats_after_half_close(program: &Path) -> cordon_base::Result<bool> {
    let passt = Passt::start_on_loopback(program)?;
    passt.socket().set_read_timeout(Some(TIMEOUT))?;
    Ok(probe(&mut Client { socket: passt.socket(), buffer: vec![0; MAX_FRAME] })?)
}

fn probe(client: &mut Client) -> io::Result<bool> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    // The connection that it accepts inherits this.
    set_socket_timeout(&listener, Timeout::Recv, Some(TIMEOUT))?;
    let from = SocketAddr::from((BOX_V4, CLIENT_PORT));
    let to = SocketAddr::from((GATE_V4, listener.local_addr()?.port()));

    let first = client.connect(to.port())?.wrapping_add(1);
    let ack = Segment { from, to, sequence: 1, acknowledged: first, window: WINDOW, ends: false, resets: false };
    client.send(ack)?;
    let (mut server, _) = listener.accept()?;
    client.send(Segment { ends: true, ..ack })?;
    server.read_to_end(&mut Vec::new())?;

    let second = first.wrapping_add(1);
    server.write_all(b"1")?;
    client.receive_byte_at(first)?;
    client.send(Segment { sequence: 2, acknowledged: second, ..ack })?;
    client.await_idle()?;
    server.write_all(b"2")?;
    Ok(client.receive_byte_at(second)? != b'2')
}

/// Plays the box's part, in frames.
struct Client<'a> {
    socket: &'a UnixStream,
    buffer: Vec<u8>,
}

impl Client<'_> {
    /// Sends a SYN with the sequence number 0, and returns that of the answer.
    fn connect(&mut self, port: u16) -> io::Result<u32> {
        let ip = PacketBuilder::ethernet2(BOX_MAC, GATE_MAC).ipv4(BOX_V4.octets(), GATE_V4.octets(), 64);
        let mut syn = Vec::new();
        ip.tcp(CLIENT_PORT, port, 0, WINDOW).syn().write(&mut syn, &[]).map_err(io::Error::other)?;
        passt::send(self.socket, [&syn])?;
        self.receive(|bytes| Frame::parse(bytes)?.tcp().and_then(|(tcp, _)| tcp.syn().then(|| tcp.sequence_number())))
    }

    fn send(&self, segment: Segment) -> io::Result<()> {
        passt::send(self.socket, [&segment.frame(&[]).ok_or(ErrorKind::InvalidInput)?])
    }

    /// Waits until passt has read all that it was sent. It has one thread, and answers in order.
    fn await_idle(&mut self) -> io::Result<()> {
        passt::send(self.socket, [&passt::arp_request()])?;
        self.receive(|bytes| (bytes.get(12..14)? == ETHERTYPE_ARP).then_some(()))
    }

    fn receive_byte_at(&mut self, sequence: u32) -> io::Result<u8> {
        self.receive(|bytes| {
            let frame = Frame::parse(bytes)?;
            let (tcp, _) = frame.tcp()?;
            tcp.payload().get(sequence.wrapping_sub(tcp.sequence_number()) as usize).copied()
        })
    }

    /// Skips frames until `pick` finds something in one, but only a few, in case passt never stops sending.
    fn receive<T>(&mut self, pick: impl Fn(&[u8]) -> Option<T>) -> io::Result<T> {
        for _ in 0..16 {
            if let Some(picked) = pick(passt::receive(&mut self.socket, &mut self.buffer)?) {
                return Ok(picked);
            }
        }
        Err(ErrorKind::InvalidData.into())
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpStream};

    use super::*;

    /// Serves one connection as passt does. With `has_fault`, it sends the first byte again in place of the second.
    fn fake_passt(mut socket: &UnixStream, has_fault: bool) -> io::Result<()> {
        let mut buffer = vec![0; MAX_FRAME];
        let syn = Frame::parse(passt::receive(&mut socket, &mut buffer)?).unwrap();
        let (from, to) = (syn.destination, syn.source);
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, from.port()))?;
        let ip = PacketBuilder::ethernet2(GATE_MAC, BOX_MAC).ipv4(GATE_V4.octets(), BOX_V4.octets(), 64);
        let mut accepted = Vec::new();
        ip.tcp(from.port(), to.port(), u32::MAX, WINDOW).syn().ack(1).write(&mut accepted, &[]).unwrap();
        passt::send(socket, [&accepted])?;
        server.shutdown(Shutdown::Write)?;

        let data = |sequence, byte: &[u8]| {
            Segment { from, to, sequence, acknowledged: 2, window: WINDOW, ends: false, resets: false }
                .frame(byte)
                .unwrap()
        };
        let (mut first, mut second) = ([0], [0]);
        server.read_exact(&mut first)?;
        passt::send(socket, [&data(0, &first), &passt::arp_request()])?;
        server.read_exact(&mut second)?;
        passt::send(socket, [&data(1, if has_fault { &first } else { &second })])
    }

    #[test]
    fn a_passt_with_the_fault_is_told_from_one_without() {
        for has_fault in [false, true] {
            let (ours, theirs) = UnixStream::pair().unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| fake_passt(&theirs, has_fault).unwrap());
                assert_eq!(probe(&mut Client { socket: &ours, buffer: vec![0; MAX_FRAME] }).unwrap(), has_fault);
            });
        }
    }

    #[test]
    fn the_installed_passt_gives_a_verdict() {
        let program = passt::find_passt().expect("passt is installed");
        let verdicts = [(); 2].map(|()| repeats_after_half_close(&program).unwrap());
        assert_eq!(verdicts[0], verdicts[1]);
    }
}
