//! Asking a namespace's kernel about its interfaces and routes, and changing them.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use cordon_sys::netns::SocketMaker;
use netlink_packet_core::{
    DecodeError, Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader,
    NetlinkMessage, NetlinkPayload, NetlinkSerializable,
};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteType};
use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

/// This is room for one route, or for an error with the request that it quotes.
const MAX_REPLY: usize = 4096;

/// An rtnetlink socket, with one request under way at a time.
pub(super) struct Netlink(Mutex<OwnedFd>);

impl Netlink {
    pub fn of(namespace: &SocketMaker) -> io::Result<Self> {
        Ok(Self(Mutex::new(namespace.socket(AddressFamily::NETLINK, SocketType::RAW, None)?)))
    }

    pub fn of_host() -> io::Result<Self> {
        Ok(Self(Mutex::new(net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?)))
    }

    /// Sends one of the `RTM_NEW*` requests.
    pub fn add(&self, kind: u16, body: &dyn Emitable) -> io::Result<()> {
        self.exchange(Request { kind, body }, NLM_F_ACK | NLM_F_CREATE).map(drop)
    }

    /// Sends one of the `RTM_DEL*` requests.
    pub fn delete(&self, kind: u16, body: &dyn Emitable) -> io::Result<()> {
        self.exchange(Request { kind, body }, NLM_F_ACK).map(drop)
    }

    /// Returns the type of the route that a packet for `destination` would take.
    pub fn route_type(&self, destination: IpAddr) -> io::Result<RouteType> {
        let mut route = RouteMessage::default();
        route.header.address_family = family(destination);
        route.header.destination_prefix_length = bits(destination);
        route.attributes.push(RouteAttribute::Destination(destination.into()));
        let reply = self.exchange(Request { kind: libc::RTM_GETROUTE, body: &route }, 0)?;
        reply.map(|RouteReply(header)| header.kind).ok_or(io::ErrorKind::InvalidData.into())
    }

    /// Returns `None` for a bare acknowledgement.
    fn exchange(&self, request: Request, flags: u16) -> io::Result<Option<RouteReply>> {
        let mut message = NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(request));
        message.header.flags = NLM_F_REQUEST | flags;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);

        let socket = self.0.lock();
        retry_on_intr(|| net::send(&*socket, &bytes, SendFlags::empty()))?;
        let mut reply = [0; MAX_REPLY];
        let (length, _) = retry_on_intr(|| net::recv(&*socket, &mut reply, RecvFlags::empty()))?;
        match NetlinkMessage::deserialize(&reply[..length]).map_err(io::Error::other)?.payload {
            NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io()),
            NetlinkPayload::Error(_) => Ok(None),
            NetlinkPayload::InnerMessage(route) => Ok(Some(route)),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

/// Stands in for `RouteNetlinkMessage`, which would link the encoders of every kind of message into cordon.
struct Request<'a> {
    kind: u16,
    body: &'a dyn Emitable,
}

impl NetlinkSerializable for Request<'_> {
    fn message_type(&self) -> u16 {
        self.kind
    }

    fn buffer_len(&self) -> usize {
        self.body.buffer_len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        self.body.emit(buffer);
    }
}

/// Only a route's header is parsed, so an attribute that a later kernel adds cannot make the reply unreadable.
struct RouteReply(RouteHeader);

impl NetlinkDeserializable for RouteReply {
    type Error = DecodeError;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        RouteHeader::parse(payload).map(Self)
    }
}

pub(super) fn family(address: IpAddr) -> netlink_packet_route::AddressFamily {
    use netlink_packet_route::AddressFamily::{Inet, Inet6};
    if address.is_ipv4() { Inet } else { Inet6 }
}

/// The length of the prefix that holds only `address`.
pub(super) fn bits(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}
