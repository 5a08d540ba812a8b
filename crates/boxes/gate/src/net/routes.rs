//! Bringing a server's replies back to the relay, which goes by the addresses of its clients.

use std::io;
use std::net::{IpAddr, SocketAddr};

use libc::{RTM_NEWROUTE, RTM_NEWRULE};
use netlink_packet_route::IpProtocol;
use netlink_packet_route::route::{RouteAttribute, RouteScope, RouteType};
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage, RulePortRange};

use super::addresses::SERVICE_ADDRESSES;
use super::link::{self, LOOPBACK_INDEX};
use super::netlink::{Netlink, bits, family};

/// The routing table in which every address is the namespace's own.
const TABLE: u8 = 100;

/// Gives a box a service address, and keeps in its namespace all that is sent from there.
pub(super) fn add_service_address(inside: &Netlink, address: IpAddr) -> io::Result<()> {
    link::add_address(inside, LOOPBACK_INDEX, address)?;
    add_table(inside, address)?;
    let mut rule = rule_to_table(address, "lo");
    rule.header.src_len = bits(address);
    rule.attributes.push(RuleAttribute::Source(address));
    inside.add(RTM_NEWRULE, &rule)
}

/// Has a namespace with the address `own` take whatever comes in by `eth0`, as from a machine.
pub(super) fn take_all_from_wire(inside: &Netlink, own: IpAddr) -> io::Result<()> {
    add_table(inside, own)?;
    inside.add(RTM_NEWRULE, &rule_to_table(own, "eth0"))
}

/// Makes the rule for datagrams from `port` to `client`. A UDP server that listens on all addresses names none as its
/// reply's source, so the rule of the service address does not apply.
pub(super) fn rule_for_replies(port: u16, client: SocketAddr) -> RuleMessage {
    let only = |port| RulePortRange { start: port, end: port };
    let mut rule = rule_to_table(client.ip(), "lo");
    rule.header.dst_len = bits(client.ip());
    rule.attributes.extend([
        RuleAttribute::Destination(client.ip()),
        RuleAttribute::IpProtocol(IpProtocol::Udp),
        RuleAttribute::SourcePortRange(only(port)),
        RuleAttribute::DestinationPortRange(only(client.port())),
    ]);
    rule
}

fn add_table(inside: &Netlink, source: IpAddr) -> io::Result<()> {
    let mut route = link::default_route(source, LOOPBACK_INDEX, TABLE, RouteScope::Host, RouteType::Local);
    // IPv6 takes a source only from the route's own device, and a machine's replies need none.
    if SERVICE_ADDRESSES.contains(&source) {
        route.attributes.push(RouteAttribute::PrefSource(source.into()));
    }
    inside.add(RTM_NEWROUTE, &route)
}

/// Makes a rule that leads to the table, for packets of the same family as `like` that come in by `interface`. What a
/// namespace sends itself counts as coming in by `lo`.
fn rule_to_table(like: IpAddr, interface: &str) -> RuleMessage {
    let mut rule = RuleMessage::default();
    rule.header.family = family(like);
    rule.header.table = TABLE;
    rule.header.action = RuleAction::ToTable;
    rule.attributes = vec![RuleAttribute::Priority(TABLE.into()), RuleAttribute::Iifname(interface.into())];
    rule
}
