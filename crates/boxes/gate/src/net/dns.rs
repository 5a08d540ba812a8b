//! The box's name server. It passes questions to the host's, which are often on the host's loopback, and shows the
//! filter what the allowed names stand for.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cordon_base::OrLog;
use cordon_sys::netns::SocketMaker;
use mio::unix::SourceFd;
use mio::{Interest, Token};
use rustix::net::{self, AddressFamily, SocketType, sockopt};
use simple_dns::rdata::RData;
use simple_dns::{OPCODE, Packet, PacketFlag, RCODE};

use super::events::{ConnectionTap, Way};
use super::filter::Filter;
use super::refusal::{Reason, Refusal};
use super::resolv_conf::ResolvConf;
use super::worker::{Reactor, Worker};
use super::{FlowEvent, FlowHook, Transport};
use crate::hold::{Destination, Hold, Piece};

const TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Dns {
    _worker: Worker,
}

struct Server {
    udp: UdpSocket,
    tcp: TcpListener,
    /// How many questions may be open at once. Further ones are dropped, and the box asks again.
    capacity: usize,
    filter: Arc<Filter>,
    hold: Hold,
    address: SocketAddr,
    on_event: FlowHook,
}

impl Dns {
    pub fn start(
        inside: &SocketMaker,
        address: SocketAddr,
        capacity: usize,
        filter: Arc<Filter>,
        hold: Hold,
        on_event: FlowHook,
    ) -> io::Result<Self> {
        on_event(FlowEvent::stand_in(address, Some(address)));
        let worker = Worker::start("dns", |registry| {
            let bind = |kind| {
                let socket = inside.socket(AddressFamily::INET, kind, None)?;
                // The box may run a name server of its own on all addresses.
                sockopt::set_socket_reuseaddr(&socket, true)?;
                net::bind(&socket, &address)?;
                rustix::io::ioctl_fionbio(&socket, true)?;
                io::Result::Ok(socket)
            };
            let (udp, tcp) = (bind(SocketType::DGRAM)?, bind(SocketType::STREAM)?);
            net::listen(&tcp, 64)?;
            for socket in [&udp, &tcp] {
                registry.register(&mut SourceFd(&socket.as_raw_fd()), Token(0), Interest::READABLE)?;
            }
            let server =
                Arc::new(Server { udp: udp.into(), tcp: tcp.into(), capacity, filter, hold, address, on_event });
            Ok(move |reactor| server.serve(reactor))
        })?;
        Ok(Self { _worker: worker })
    }
}

impl Server {
    fn serve(self: Arc<Self>, mut reactor: Reactor) -> io::Result<()> {
        let mut buffer = [0; 4096];
        while !reactor.must_stop() {
            let asked = self.udp.recv_from(&mut buffer).map(|(length, asker)| {
                let query = buffer[..length].to_vec();
                (self.on_event)(FlowEvent::datagram(self.address, Way::Out, &query));
                self.in_background(move |it| {
                    let answer = it.answer(&query, Transport::Udp, asker)?;
                    (it.on_event)(FlowEvent::datagram(it.address, Way::In, &answer));
                    it.udp.send_to(&answer, asker).map(drop)
                });
            });
            let called = self.tcp.accept().map(|(mut asker, from)| {
                self.in_background(move |it| {
                    set_timeouts(&asker)?;
                    let tap = ConnectionTap::open(&it.on_event, from.port(), it.address, None);
                    loop {
                        let query = read_message(&mut asker)?;
                        tap.show(Way::Out, &with_length(&query));
                        let answer = with_length(&it.answer(&query, Transport::Tcp, from)?);
                        tap.show(Way::In, &answer);
                        asker.write_all(&answer)?;
                    }
                });
            });
            if asked.is_err() && called.is_err() {
                reactor.wait(None)?;
            }
        }
        Ok(())
    }

    /// A question that fails is one that got no answer, which any resolver is ready for.
    fn in_background(self: &Arc<Self>, work: impl FnOnce(&Self) -> io::Result<()> + Send + 'static) {
        if Arc::strong_count(self) <= self.capacity {
            let server = Arc::clone(self);
            let answer = move || {
                if let Err(error) = work(&server) {
                    tracing::debug!("a DNS exchange ended: {error}");
                }
            };
            thread::Builder::new().spawn(answer).or_log("start a thread for a DNS question");
        }
    }

    fn answer(&self, query: &[u8], transport: Transport, asker: SocketAddr) -> io::Result<Vec<u8>> {
        let parsed = Packet::parse(query).map_err(io::Error::other)?;
        let ([question], OPCODE::StandardQuery) = (&parsed.questions[..], parsed.opcode()) else {
            return failure(&parsed, RCODE::NotImplemented);
        };
        // A dot within a label must not pass for one between labels.
        let labels =
            question.qname.get_labels().iter().map(|label| String::from_utf8_lossy(label.as_ref()).replace('.', "?"));
        let spelt = labels.collect::<Vec<_>>().join(".");
        let name = spelt.to_ascii_lowercase();
        let conf = ResolvConf::of_host();
        let readings = conf.readings(&name);
        if !readings.iter().any(|name| self.filter.permits_name(name)) {
            let refusal = Refusal { host: readings[readings.len() - 1].into(), port: None, reason: Reason::NotAllowed };
            (self.on_event)(FlowEvent::Refusal { refusal, port: asker.port(), peer: self.address });
            return failure(&parsed, RCODE::NameError);
        }
        let pieces =
            [spelt.as_bytes(), query].map(|bytes| Piece { destination: Destination::NameServer, before: &[], bytes });
        if self.hold.as_ref().is_some_and(|inspector| !inspector.admit(&pieces)) {
            return failure(&parsed, RCODE::ServerFailure);
        }
        let prefix = if transport == Transport::Tcp { size_of::<u16>() } else { 0 };
        (self.on_event)(FlowEvent::departure(transport, asker.port(), self.address, prefix + query.len()));
        let Some(answer) = conf.servers().into_iter().find_map(|server| ask(server, query, transport).ok()) else {
            return failure(&parsed, RCODE::ServerFailure);
        };
        for address in addresses_in(&answer) {
            // The name in full comes last, as the one that the address is then known by.
            for name in readings.iter().rev() {
                self.filter.learn(name, address);
            }
        }
        Ok(answer)
    }
}

fn failure(query: &Packet, code: RCODE) -> io::Result<Vec<u8>> {
    let mut reply = Packet::new_reply(query.id());
    reply.questions.clone_from(&query.questions);
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    *reply.rcode_mut() = code;
    reply.build_bytes_vec().map_err(io::Error::other)
}

fn addresses_in(answer: &[u8]) -> Vec<IpAddr> {
    let records = Packet::parse(answer).map(|packet| packet.answers).unwrap_or_default();
    let address = |data: &RData| match data {
        RData::A(it) => Some(Ipv4Addr::from(it.address).into()),
        RData::AAAA(it) => Some(Ipv6Addr::from(it.address).into()),
        _ => None,
    };
    records.iter().filter_map(|record| address(&record.rdata)).collect()
}

fn ask(server: SocketAddr, query: &[u8], transport: Transport) -> io::Result<Vec<u8>> {
    if transport == Transport::Tcp {
        let mut stream = TcpStream::connect_timeout(&server, TIMEOUT)?;
        set_timeouts(&stream)?;
        stream.write_all(&with_length(query))?;
        return read_message(&mut stream);
    }
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.send(query)?;
    let mut answer = vec![0; u16::MAX.into()];
    let length = socket.recv(&mut answer)?;
    answer.truncate(length);
    Ok(answer)
}

fn set_timeouts(stream: &TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(TIMEOUT)).and_then(|()| stream.set_write_timeout(Some(TIMEOUT)))
}

/// Over TCP, each message follows its length.
fn read_message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message).map(|()| message)
}

fn with_length(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes(), message].concat()
}
