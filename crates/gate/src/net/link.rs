//! The box's network interface: a veth pair, whose other end lies alone in a namespace that nothing runs in.
//!
//! `/dev/net/tun` may be closed to ordinary users, whereas anyone may make a veth pair in a user namespace of their own.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, BorrowedFd};

use cordon_sys::netns::SocketMaker;
use cordon_sys::packet_ring::PacketRing;
use libc::{
    IFA_ADDRESS, IFA_F_NODAD, IFA_LOCAL, IFF_NOARP, IFF_UP, IFLA_ADDRESS, IFLA_GSO_MAX_SEGS, IFLA_IFNAME,
    IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINKINFO, IFLA_MTU, IFLA_NET_NS_FD, NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST,
    RT_SCOPE_LINK, RT_TABLE_MAIN, RTA_OIF, RTM_NEWADDR, RTM_NEWLINK, RTM_NEWROUTE, RTN_UNICAST, RTPROT_BOOT,
};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketType};

use super::frame::ETHERNET_HEADER;
use super::switch::Intake;

// 192.0.0.0/29 is set aside for links like this one, so it hides no real host. The other is a random unique local prefix.
pub const BOX_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 2);
pub const GATE_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 1);
pub const BOX_V6: Ipv6Addr = Ipv6Addr::new(0xfd63, 0x6f72, 0x646e, 0, 0, 0, 0, 2);
pub const GATE_V6: Ipv6Addr = Ipv6Addr::new(0xfd63, 0x6f72, 0x646e, 0, 0, 0, 0, 1);
pub const OWN_ADDRESSES: [IpAddr; 4] =
    [IpAddr::V4(BOX_V4), IpAddr::V4(GATE_V4), IpAddr::V6(BOX_V6), IpAddr::V6(GATE_V6)];
pub const BOX_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const GATE_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

/// Large frames make the passage through two processes cheap.
const MTU: u32 = (PacketRing::MAX_FRAME - ETHERNET_HEADER) as u32;
/// Each end's index. Only loopback and the kernel's fallback tunnels are there before.
const INDEX: u32 = 100;
const VETH_INFO_PEER: u16 = 1;

/// Gives the box an `eth0` with a default route. Returns the other end.
pub fn plug_in(
    inside: &SocketMaker,
    user: Option<BorrowedFd>,
    net: BorrowedFd,
    ipv4: Ipv4Addr,
    ipv6: bool,
) -> io::Result<Intake> {
    let outside = SocketMaker::new(user, None)?;
    let common = |name: &[u8], mac: &[u8]| {
        [attribute(IFLA_IFNAME, name), attribute(IFLA_ADDRESS, mac), attribute(IFLA_MTU, &MTU.to_ne_bytes())].concat()
    };
    let peer = [
        interface(0),
        common(b"eth0\0", &BOX_MAC),
        // No offloading, so that a frame is one packet.
        attribute(IFLA_GSO_MAX_SEGS, &1u32.to_ne_bytes()),
        attribute(IFLA_NET_NS_FD, &net.as_raw_fd().to_ne_bytes()),
    ];
    let veth =
        [attribute(IFLA_INFO_KIND, b"veth"), attribute(IFLA_INFO_DATA, &attribute(VETH_INFO_PEER, &peer.concat()))];
    // With no ARP there are no neighbours to find: every packet simply goes down the wire.
    let up = interface(IFF_UP | IFF_NOARP);
    request(
        &outside,
        RTM_NEWLINK,
        &[up.clone(), common(b"gate\0", &GATE_MAC), attribute(IFLA_LINKINFO, &veth.concat())],
    )?;
    request(inside, RTM_NEWLINK, &[up])?;

    configure(inside, libc::AF_INET, &ipv4.octets())?;
    if ipv6 {
        configure(inside, libc::AF_INET6, &BOX_V6.octets())?;
    }

    let wire = outside.socket(AddressFamily::PACKET, SocketType::RAW, None)?;
    let ring = PacketRing::attach(&wire, INDEX)?;
    Ok(Intake::Ring(wire, ring))
}

/// Adds the box's address, and a default route.
fn configure(inside: &SocketMaker, family: i32, address: &[u8]) -> io::Result<()> {
    let (family, index) = (family as u8, INDEX.to_ne_bytes());
    let ifaddrmsg = [[family, 8 * address.len() as u8, IFA_F_NODAD as u8, 0], index].concat();
    request(inside, RTM_NEWADDR, &[ifaddrmsg, attribute(IFA_LOCAL, address), attribute(IFA_ADDRESS, address)])?;
    let rtmsg = vec![family, 0, 0, 0, RT_TABLE_MAIN, RTPROT_BOOT, RT_SCOPE_LINK, RTN_UNICAST, 0, 0, 0, 0];
    request(inside, RTM_NEWROUTE, &[rtmsg, attribute(RTA_OIF, &index)])
}

/// A `struct ifinfomsg` that sets `flags`.
fn interface(flags: i32) -> Vec<u8> {
    [[0; 4], INDEX.to_ne_bytes(), flags.to_ne_bytes(), flags.to_ne_bytes()].concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut attribute = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    attribute.resize(attribute.len().next_multiple_of(4), 0);
    attribute
}

/// Sends one rtnetlink message to a namespace's kernel, and waits for the verdict.
fn request(namespace: &SocketMaker, kind: u16, parts: &[Vec<u8>]) -> io::Result<()> {
    const HEADER: usize = 16;
    let body = parts.concat();
    let (length, flags) = ((HEADER + body.len()) as u32, (NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE) as u16);
    let message = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat();
    let socket = namespace.socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    net::send(&socket, &message, SendFlags::empty())?;
    let mut verdict = [0; HEADER + 4];
    net::recv(&socket, &mut verdict, RecvFlags::empty())?;
    let [.., a, b, c, d] = verdict;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
