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
    IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINKINFO, IFLA_MTU, IFLA_NET_NS_FD, RT_SCOPE_LINK, RT_TABLE_MAIN, RTA_OIF,
    RTM_NEWADDR, RTM_NEWLINK, RTM_NEWROUTE, RTN_UNICAST, RTPROT_BOOT,
};
use rustix::net::{AddressFamily, SocketType};

use super::frame::ETHERNET_HEADER;
use super::netlink::{Netlink, address_attribute, attribute, shape};
use super::switch::Intake;

// 192.0.0.0/29 is set aside for links like this one, so it hides no real host. The other is a random unique local prefix.
pub const BOX_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 2);
pub const GATE_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 1);
pub const BOX_V6: Ipv6Addr = Ipv6Addr::new(0xfd63, 0x6f72, 0x646e, 0, 0, 0, 0, 2);
pub const GATE_V6: Ipv6Addr = Ipv6Addr::new(0xfd63, 0x6f72, 0x646e, 0, 0, 0, 0, 1);
/// Where a box's servers are called by clients from beyond the host's loopback.
pub const DOORS: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(192, 0, 0, 3)), IpAddr::V6(Ipv6Addr::new(0xfd63, 0x6f72, 0x646e, 0, 0, 0, 0, 3))];
/// The well-known prefix for IPv4 addresses that are seen over IPv6.
pub const NAT64: Ipv6Addr = Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0);
pub const BOX_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const GATE_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

/// Large frames make the passage through two processes cheap.
const MTU: u32 = (PacketRing::MAX_FRAME - ETHERNET_HEADER) as u32;
/// Each end's index. Only loopback and the kernel's fallback tunnels are there before.
pub const INDEX: u32 = 100;
pub const LOOPBACK_INDEX: u32 = 1;
const VETH_INFO_PEER: u16 = 1;

pub fn is_own(address: IpAddr) -> bool {
    DOORS.contains(&address) || [BOX_V4.into(), GATE_V4.into(), BOX_V6.into(), IpAddr::V6(GATE_V6)].contains(&address)
}

/// Gives the box an `eth0` with a default route. Returns the other end.
pub fn plug_in(
    inside: &SocketMaker,
    user: Option<BorrowedFd>,
    net: BorrowedFd,
    ipv4: Ipv4Addr,
    ipv6: Option<Ipv6Addr>,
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
    let pair = [up.clone(), common(b"gate\0", &GATE_MAC), attribute(IFLA_LINKINFO, &veth.concat())];
    Netlink::of(&outside)?.add(RTM_NEWLINK, &pair)?;
    let inside = Netlink::of(inside)?;
    inside.add(RTM_NEWLINK, &[up])?;

    for address in [IpAddr::V4(ipv4)].into_iter().chain(ipv6.map(IpAddr::V6)) {
        add_address(&inside, INDEX, address)?;
        let rtmsg = vec![shape(address).0, 0, 0, 0, RT_TABLE_MAIN, RTPROT_BOOT, RT_SCOPE_LINK, RTN_UNICAST, 0, 0, 0, 0];
        inside.add(RTM_NEWROUTE, &[rtmsg, attribute(RTA_OIF, &INDEX.to_ne_bytes())])?;
    }

    let wire = outside.socket(AddressFamily::PACKET, SocketType::RAW, None)?;
    let ring = PacketRing::attach(&wire, INDEX)?;
    Ok(Intake::Ring(wire, ring))
}

pub fn add_address(inside: &Netlink, index: u32, address: IpAddr) -> io::Result<()> {
    let (family, bits) = shape(address);
    let ifaddrmsg = [[family, bits, IFA_F_NODAD as u8, 0], index.to_ne_bytes()].concat();
    inside
        .add(RTM_NEWADDR, &[ifaddrmsg, address_attribute(IFA_LOCAL, address), address_attribute(IFA_ADDRESS, address)])
}

/// A `struct ifinfomsg` that sets `flags`.
fn interface(flags: i32) -> Vec<u8> {
    [[0; 4], INDEX.to_ne_bytes(), flags.to_ne_bytes(), flags.to_ne_bytes()].concat()
}
