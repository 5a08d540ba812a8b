//! Where a box may send.

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;

use super::spec::{Allow, Host, Outbound};
use super::{link, lock};

const MAX_REFUSALS: usize = 8;
/// Bounds the memory that a name server, which a wildcard lets the box choose, can fill.
const MAX_ADDRESSES: usize = 1 << 16;

/// Something that a box, or a client of its, tried to reach.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    /// As the box spelt it, so not yet fit to show.
    Name(String),
    NotAllowed(SocketAddr),
    Closed(SocketAddr),
    /// A client from elsewhere came for the server at this port of the box's loopback.
    LoopbackOnly(u16),
}

pub(super) struct Filter {
    /// `None` allows all that is not closed.
    allowed: Option<Vec<Allow>>,
    /// The allowed addresses and ports, which grow as allowed names are looked up. No port means any.
    addresses: Mutex<HashSet<(IpAddr, Option<u16>)>>,
    refusals: Mutex<BTreeSet<Refusal>>,
}

impl Filter {
    pub fn new(outbound: Outbound) -> Option<Self> {
        let allowed = match outbound {
            Outbound::Nowhere => return None,
            Outbound::Anywhere => None,
            Outbound::Only(allowed) => Some(allowed),
        };
        let literal =
            |rule: &Allow| if let Host::Address(address) = rule.host { Some((address, rule.port)) } else { None };
        let addresses = Mutex::new(allowed.iter().flatten().filter_map(literal).collect());
        Some(Self { allowed, addresses, refusals: Mutex::default() })
    }

    /// A ping has port 0, and so passes only to a host whose every port is allowed.
    pub fn permits(&self, peer: SocketAddr) -> bool {
        let listed =
            || [None, Some(peer.port())].iter().any(|&port| lock(&self.addresses).contains(&(peer.ip(), port)));
        !is_closed(peer.ip()) && (self.allowed.is_none() || listed())
    }

    /// A question is itself a way to send data out, so only allowed names may be looked up.
    pub fn permits_name(&self, name: &str) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.iter().any(|rule| rule.host.matches(name)))
    }

    pub fn learn(&self, name: &str, address: IpAddr) {
        let mut addresses = lock(&self.addresses);
        if addresses.len() < MAX_ADDRESSES {
            addresses.extend(
                self.allowed.iter().flatten().filter(|rule| rule.host.matches(name)).map(|rule| (address, rule.port)),
            );
        }
    }

    pub fn note(&self, refusal: Refusal) {
        let mut refusals = lock(&self.refusals);
        if refusals.len() < MAX_REFUSALS {
            refusals.insert(refusal);
        }
    }

    pub fn refusals(&self) -> Vec<Refusal> {
        lock(&self.refusals).iter().cloned().collect()
    }
}

/// Whether an address means the host itself or its link, where services trust whoever reaches them.
pub(super) fn is_closed(address: IpAddr) -> bool {
    match address {
        // passt gives the addresses of its own link a meaning.
        _ if link::is_own(address) => true,
        // 0.0.0.0 reaches loopback, and from 224 on are multicast and broadcast.
        IpAddr::V4(address) => {
            address.is_loopback() || address.is_link_local() || matches!(address.octets(), [0 | 224.., ..])
        }
        // These spell an IPv4 address, and the first two take in `::` and `::1`.
        IpAddr::V6(address) => match address.segments() {
            [0, 0, 0, 0, 0, 0 | 0xffff, ..] => true,
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_closed(std::net::Ipv4Addr::from_bits(address.to_bits() as u32).into()),
            _ => address.is_unicast_link_local() || address.is_multicast(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_loopback_and_link_local_is_closed() {
        let filter = Filter::new(Outbound::Anywhere).unwrap();
        let permits = |address: &str| filter.permits(SocketAddr::new(address.parse().unwrap(), 80));
        let closed = "127.0.0.1 127.9.9.9 0.0.0.0 169.254.7.7 224.0.0.1 255.255.255.255 192.0.0.1 :: ::1 ::ffff:127.0.0.1 \
                      ::127.0.0.1 64:ff9b::169.254.7.7 fe80::1 febf::1 ff02::1";
        closed.split_whitespace().for_each(|address| assert!(!permits(address), "{address}"));
        ["10.0.0.1", "203.0.113.7", "2001:db8::1", "64:ff9b::203.0.113.7"]
            .iter()
            .for_each(|it| assert!(permits(it), "{it}"));
    }

    #[test]
    fn a_name_opens_only_its_own_port_and_never_a_closed_address() {
        let filter = Filter::new(Outbound::Only(vec!["a.test:443".parse().unwrap()])).unwrap();
        let permits = |peer: &str| filter.permits(peer.parse().unwrap());
        assert!(!permits("203.0.113.7:443"));
        for (name, address) in [("a.test", "203.0.113.7"), ("a.test", "127.0.0.1"), ("b.test", "203.0.113.8")] {
            filter.learn(name, address.parse().unwrap());
        }
        assert!(permits("203.0.113.7:443"));
        assert!(!permits("203.0.113.7:80") && !permits("127.0.0.1:443") && !permits("203.0.113.8:443"));
    }
}
