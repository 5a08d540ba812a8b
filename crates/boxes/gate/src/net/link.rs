//! The box's network interface: a veth pair, whose other end lies alone in a namespace that nothing runs in.
//!
//! `/dev/net/tun` may be closed to ordinary users, whereas anyone may make a veth pair in a user namespace of their
//! own.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::BorrowedFd;

use cordon_sys::netns::SocketMaker;
use cordon_sys::packet_ring::PacketRing;
use libc::{RTM_NEWADDR, RTM_NEWLINK, RTM_NEWROUTE};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType};
use rustix::net::{AddressFamily, SocketType};

use super::addresses::{BOX_MAC, GATE_MAC};
use super::frame::ETHERNET_HEADER;
use super::netlink::{Netlink, bits, family};
use super::wire::FrameSource;

/// Large frames make the passage through two processes cheap.
const MTU: u32 = (PacketRing::MAX_FRAME - ETHERNET_HEADER) as u32;
/// Each end's index. Only loopback and the kernel's fallback tunnels are there before.
pub const INDEX: u32 = 100;
pub const LOOPBACK_INDEX: u32 = 1;

/// Gives the namespace `inside` an `eth0` with a default route. Returns the other end.
pub fn add_veth(
    inside: &SocketMaker,
    user: Option<BorrowedFd>,
    ipv4: Ipv4Addr,
    ipv6: Option<Ipv6Addr>,
) -> io::Result<FrameSource> {
    let outside = SocketMaker::new(user, None)?;
    // Once it has made a socket, its process is in the namespace.
    let (process, inside) = (inside.pid().as_raw_pid() as u32, Netlink::of(inside)?);
    let mut inner = named("eth0", BOX_MAC, interface(LinkFlags::empty()));
    // With no offloading, a frame is one packet.
    inner.attributes.extend([LinkAttribute::GsoMaxSegs(1), LinkAttribute::NetNsPid(process)]);
    // With no ARP there are no neighbours to find: every packet simply goes down the wire.
    let up = interface(LinkFlags::Up | LinkFlags::Noarp);
    let mut outer = named("gate", GATE_MAC, up.clone());
    let veth = vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(inner)))];
    outer.attributes.push(LinkAttribute::LinkInfo(veth));
    Netlink::of(&outside)?.add(RTM_NEWLINK, &outer)?;

    inside.add(RTM_NEWLINK, &up)?;
    for address in [IpAddr::V4(ipv4)].into_iter().chain(ipv6.map(IpAddr::V6)) {
        add_address(&inside, INDEX, address)?;
        let route = default_route(address, INDEX, RouteHeader::RT_TABLE_MAIN, RouteScope::Link, RouteType::Unicast);
        inside.add(RTM_NEWROUTE, &route)?;
    }

    let wire = outside.socket(AddressFamily::PACKET, SocketType::RAW, None)?;
    let ring = PacketRing::attach(&wire, INDEX)?;
    Ok(FrameSource::Ring(wire, ring))
}

pub fn bring_up_loopback(inside: &Netlink) -> io::Result<()> {
    let mut up = interface(LinkFlags::Up);
    up.header.index = LOOPBACK_INDEX;
    inside.add(RTM_NEWLINK, &up)
}

/// Gives the interface `index` an address, which can be used at once.
pub fn add_address(inside: &Netlink, index: u32, address: IpAddr) -> io::Result<()> {
    let mut message = AddressMessage::default();
    message.header.family = family(address);
    message.header.prefix_len = bits(address);
    message.header.flags = AddressHeaderFlags::Nodad;
    message.header.index = index;
    message.attributes = vec![AddressAttribute::Local(address), AddressAttribute::Address(address)];
    inside.add(RTM_NEWADDR, &message)
}

/// A route for every address of the same family as `like`, through the interface `index`.
pub fn default_route(like: IpAddr, index: u32, table: u8, scope: RouteScope, kind: RouteType) -> RouteMessage {
    let mut route = RouteMessage::default();
    let protocol = RouteProtocol::Boot;
    route.header = RouteHeader { address_family: family(like), table, protocol, scope, kind, ..RouteHeader::default() };
    route.attributes.push(RouteAttribute::Oif(index));
    route
}

/// A message that sets `flags` on either end of the pair.
fn interface(flags: LinkFlags) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.header.index = INDEX;
    link.header.flags = flags;
    link.header.change_mask = flags;
    link
}

fn named(name: &str, mac: [u8; 6], mut link: LinkMessage) -> LinkMessage {
    link.attributes =
        vec![LinkAttribute::IfName(name.into()), LinkAttribute::Address(mac.into()), LinkAttribute::Mtu(MTU)];
    link
}
