//! Bringing a server's replies back to the relay, which goes by the addresses of its clients.

use std::io;
use std::net::{IpAddr, SocketAddr};

use libc::{RT_SCOPE_HOST, RTA_OIF, RTA_PREFSRC, RTM_NEWROUTE, RTM_NEWRULE, RTN_LOCAL, RTPROT_BOOT};

use super::link::{self, LOOPBACK_INDEX};
use super::netlink::{Netlink, address_attribute, attribute, shape};

/// The routing table in which every address is the namespace's own.
const TABLE: u8 = 100;

// From `linux/fib_rules.h`.
const FRA_DST: u16 = 1;
const FRA_SRC: u16 = 2;
const FRA_IIFNAME: u16 = 3;
const FRA_PRIORITY: u16 = 6;
const FRA_IP_PROTO: u16 = 22;
const FRA_SPORT_RANGE: u16 = 23;
const FRA_DPORT_RANGE: u16 = 24;
const FR_ACT_TO_TBL: u8 = 1;

/// Gives a box the address `door`, and keeps in its namespace all that is sent from there.
pub(super) fn open_door(inside: &Netlink, door: IpAddr) -> io::Result<()> {
    link::add_address(inside, LOOPBACK_INDEX, door)?;
    add_table(inside, door)?;
    let (family, bits) = shape(door);
    inside.add(RTM_NEWRULE, &[rule(family, 0, bits, b"lo\0"), address_attribute(FRA_SRC, door)])
}

/// Has a namespace with the address `own` take whatever a machine sends it.
pub(super) fn take_all_from_machine(inside: &Netlink, own: IpAddr) -> io::Result<()> {
    add_table(inside, own)?;
    inside.add(RTM_NEWRULE, &[rule(shape(own).0, 0, 0, b"eth0\0")])
}

/// The rule for datagrams from `port` to `client`. A UDP server that listens on all addresses names none as its
/// reply's source, so that the rule of the door does not apply.
pub(super) fn rule_for_replies(port: u16, client: SocketAddr) -> Vec<Vec<u8>> {
    let (family, bits) = shape(client.ip());
    let only = |kind, port: u16| attribute(kind, [port.to_ne_bytes(); 2].as_flattened());
    vec![
        rule(family, bits, 0, b"lo\0"),
        address_attribute(FRA_DST, client.ip()),
        attribute(FRA_IP_PROTO, &[libc::IPPROTO_UDP as u8]),
        only(FRA_SPORT_RANGE, port),
        only(FRA_DPORT_RANGE, client.port()),
    ]
}

fn add_table(inside: &Netlink, source: IpAddr) -> io::Result<()> {
    let rtmsg = vec![shape(source).0, 0, 0, 0, TABLE, RTPROT_BOOT, RT_SCOPE_HOST, RTN_LOCAL, 0, 0, 0, 0];
    let device = attribute(RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes());
    // IPv6 takes a source only from the route's own device, and a machine's replies need none.
    let source = if link::DOORS.contains(&source) { address_attribute(RTA_PREFSRC, source) } else { Vec::new() };
    inside.add(RTM_NEWROUTE, &[rtmsg, device, source])
}

/// The start of a rule that leads to the table. What a namespace sends itself counts as coming from `lo`.
fn rule(family: u8, destination_bits: u8, source_bits: u8, interface: &[u8]) -> Vec<u8> {
    let header = vec![family, destination_bits, source_bits, 0, TABLE, 0, 0, FR_ACT_TO_TBL, 0, 0, 0, 0];
    [header, attribute(FRA_PRIORITY, &u32::from(TABLE).to_ne_bytes()), attribute(FRA_IIFNAME, interface)].concat()
}
