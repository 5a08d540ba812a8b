//! Where a box may send.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr};

use parking_lot::Mutex;

use super::addresses::{behind_nat64, is_closed};
use super::host::OwnAddresses;
use super::spec::{Allow, Host, Outbound};

const MAX_REFUSALS: usize = 8;
/// Bounds the memory that a name server, which a wildcard lets the box choose, can fill.
const MAX_ADDRESSES: usize = 1 << 16;

/// Something that a box, or a client of its, tried to reach.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    /// A name as the box spelt it, which must be escaped before it is shown.
    Name(String),
    NotAllowed(SocketAddr),
    Closed(SocketAddr),
    OwnAddress(SocketAddr),
    /// The address is open for the sake of a name, and the box gave none that could be read.
    Nameless(SocketAddr),
    /// A client from elsewhere came for the server at this port of the box's loopback.
    LoopbackOnly(u16),
}

/// How a peer may be sent to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Access {
    Free,
    /// It may only be asked for an allowed name.
    ByName,
}

/// Who says that an address is to be open, the most trusted first.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Source {
    Rule,
    HostsFile,
    /// Whoever owns a name can point it anywhere, so this never opens the host itself.
    NameServer,
}

pub(super) struct Filter {
    /// `None` allows all that is not closed.
    allowed: Option<Vec<Allow>>,
    /// The allowed addresses and ports, which grow as allowed names are looked up. No port means any.
    addresses: Mutex<HashMap<(IpAddr, Option<u16>), Source>>,
    own: OwnAddresses,
    refusals: Mutex<BTreeSet<Refusal>>,
}

impl Filter {
    pub fn new(outbound: Outbound) -> io::Result<Option<Self>> {
        let allowed = match outbound {
            Outbound::Nowhere => return Ok(None),
            Outbound::Anywhere => None,
            Outbound::Only(allowed) => Some(allowed),
        };
        let literal = |rule: &Allow| match rule.host {
            Host::Address(address) => Some(((address, rule.port), Source::Rule)),
            _ => None,
        };
        let addresses = Mutex::new(allowed.iter().flatten().filter_map(literal).collect());
        Ok(Some(Self { allowed, addresses, own: OwnAddresses::watch()?, refusals: Mutex::default() }))
    }

    /// A ping has port 0, and so passes only to a host whose every port is allowed.
    pub fn access(&self, peer: SocketAddr) -> Result<Access, Refusal> {
        let listed = |port| self.addresses.lock().get(&(peer.ip(), port)).copied();
        match [None, Some(peer.port())].into_iter().filter_map(listed).min() {
            _ if is_closed(peer.ip()) => Err(Refusal::Closed(peer)),
            Some(Source::Rule) => Ok(Access::Free),
            Some(Source::HostsFile) => Ok(Access::ByName),
            _ if self.own.contains(behind_nat64(peer.ip())) => Err(Refusal::OwnAddress(peer)),
            Some(Source::NameServer) => Ok(Access::ByName),
            None if self.allowed.is_none() => Ok(Access::Free),
            None => Err(Refusal::NotAllowed(peer)),
        }
    }

    /// A question is itself a way to send data out, so only allowed names may be looked up.
    pub fn permits_name(&self, name: &str) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.iter().any(|rule| rule.host.matches(name)))
    }

    /// Whether a server at `port` may be asked for this site.
    pub fn permits_site(&self, name: &str, port: u16) -> bool {
        self.allowed.iter().flatten().any(|rule| rule.host.matches(name) && rule.port.is_none_or(|it| it == port))
    }

    pub fn learn(&self, name: &str, address: IpAddr, source: Source) {
        let mut addresses = self.addresses.lock();
        if addresses.len() < MAX_ADDRESSES {
            for rule in self.allowed.iter().flatten().filter(|rule| rule.host.matches(name)) {
                // The more trusted sources come first.
                addresses.entry((address, rule.port)).or_insert(source);
            }
        }
    }

    pub fn note(&self, refusal: Refusal) {
        let mut refusals = self.refusals.lock();
        if refusals.len() < MAX_REFUSALS {
            refusals.insert(refusal);
        }
    }

    pub fn refusals(&self) -> Vec<Refusal> {
        self.refusals.lock().iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_loopback_and_link_local_is_closed() {
        let filter = Filter::new(Outbound::Anywhere).unwrap().unwrap();
        let permits = |address: &str| {
            !matches!(filter.access(SocketAddr::new(address.parse().unwrap(), 80)), Err(Refusal::Closed(_)))
        };
        let closed = "127.0.0.1 127.9.9.9 0.0.0.0 169.254.7.7 224.0.0.1 255.255.255.255 192.0.0.1 :: ::1 ::ffff:127.0.0.1 \
                      ::127.0.0.1 64:ff9b::169.254.7.7 fe80::1 febf::1 ff02::1";
        closed.split_whitespace().for_each(|address| assert!(!permits(address), "{address}"));
        ["10.0.0.1", "203.0.113.7", "2001:db8::1", "64:ff9b::203.0.113.7"]
            .iter()
            .for_each(|it| assert!(permits(it), "{it}"));
    }

    #[test]
    fn a_name_opens_only_its_own_port_and_never_a_closed_address() {
        let filter = Filter::new(Outbound::Only(vec!["a.test:443".parse().unwrap()])).unwrap().unwrap();
        let permits = |peer: &str| filter.access(peer.parse().unwrap()).is_ok();
        assert!(!permits("203.0.113.7:443"));
        for (name, address) in [("a.test", "203.0.113.7"), ("a.test", "127.0.0.1"), ("b.test", "203.0.113.8")] {
            filter.learn(name, address.parse().unwrap(), Source::NameServer);
        }
        assert!(permits("203.0.113.7:443"));
        assert!(!permits("203.0.113.7:80") && !permits("127.0.0.1:443") && !permits("203.0.113.8:443"));
    }
}
