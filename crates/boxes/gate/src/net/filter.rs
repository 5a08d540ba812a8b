//! Where a box may send.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};

use parking_lot::Mutex;

use super::addresses::{behind_nat64, is_closed};
use super::host::OwnAddresses;
use super::lookups::Lookups;
use super::refusal::Reason;
use super::resolv_conf::static_hosts;
use super::spec::{Allow, HTTPS_PORT, Host, Outbound};

/// Bounds the memory that a name server, which a wildcard lets the box choose, can fill.
const MAX_ADDRESSES: usize = 1 << 16;

/// How a peer may be sent to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Access {
    Free,
    /// It may only be asked for an allowed name.
    ByName,
}

/// Who says that an address is to be open, the most trusted first.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Source {
    Rule,
    HostsFile,
    /// Whoever owns a name can point it anywhere, so this never opens the host itself.
    NameServer,
}

pub(super) struct Filter {
    /// Whether all is allowed but what is closed and the host's own addresses.
    is_open: bool,
    own: OwnAddresses,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    rules: Vec<Allow>,
    /// The allowed addresses and ports, which grow as allowed names are looked up. No port means any.
    addresses: HashMap<(IpAddr, Option<u16>), Source>,
    /// The hosts whose HTTPS is intercepted, and their addresses.
    intercepted: (Vec<String>, HashSet<IpAddr>),
    lookups: Lookups,
}

impl Filter {
    pub fn new(outbound: Outbound) -> io::Result<Option<Self>> {
        let (is_open, rules) = match outbound {
            Outbound::Nowhere => return Ok(None),
            Outbound::Anywhere => (true, Vec::new()),
            Outbound::Only(rules) => (false, rules),
        };
        let filter = Self { is_open, own: OwnAddresses::watch()?, tables: Mutex::default() };
        filter.widen(rules);
        Ok(Some(filter))
    }

    /// Adds rules. A program may have kept an address that it looked up before, so those are opened too.
    pub fn widen(&self, rules: Vec<Allow>) {
        let listed = static_hosts();
        let mut tables = self.tables.lock();
        for rule in &rules {
            if let Host::Address(address) = rule.host {
                tables.addresses.insert((address, rule.port), Source::Rule);
            }
        }
        tables.rules.extend(rules);
        for (name, address) in &listed {
            tables.open(name, *address, Source::HostsFile);
        }
        for (name, address) in tables.lookups.answers() {
            tables.open(&name, address, Source::NameServer);
        }
        tables.lookups.set_listed(listed);
    }

    /// Allows HTTPS to these hosts, and has it intercepted.
    pub fn intercept(&self, hosts: Vec<String>) {
        let rule = |host: &String| Allow { host: Host::Name(host.clone()), port: Some(HTTPS_PORT) };
        let rules = hosts.iter().map(rule).collect();
        self.tables.lock().intercepted.0.extend(hosts);
        self.widen(rules);
    }

    /// Whether `peer` may be a host whose HTTPS is intercepted. Only a connection's handshake tells for certain.
    pub fn intercepts(&self, peer: SocketAddr) -> bool {
        peer.port() == HTTPS_PORT && self.tables.lock().intercepted.1.contains(&peer.ip())
    }

    /// A ping has port 0, and so passes only to a host whose every port is allowed.
    pub fn access(&self, peer: SocketAddr) -> Result<Access, Reason> {
        let listed = |port| self.tables.lock().addresses.get(&(peer.ip(), port)).copied();
        let is_own = || self.own.contains(behind_nat64(peer.ip()));
        match [None, Some(peer.port())].into_iter().filter_map(listed).min() {
            _ if is_closed(peer.ip()) => Err(Reason::Closed),
            Some(Source::Rule) => Ok(Access::Free),
            _ if self.is_open && !is_own() => Ok(Access::Free),
            Some(Source::HostsFile) => Ok(Access::ByName),
            _ if is_own() => Err(Reason::OwnAddress),
            Some(Source::NameServer) => Ok(Access::ByName),
            None => Err(Reason::NotAllowed),
        }
    }

    /// A question is itself a way to send data out, so only allowed names may be looked up.
    pub fn permits_name(&self, name: &str) -> bool {
        self.is_open || self.tables.lock().rules.iter().any(|rule| rule.host.matches(name))
    }

    /// Whether a server at `port` may be asked for this site.
    pub fn permits_site(&self, name: &str, port: u16) -> bool {
        self.tables.lock().rules.iter().any(|rule| rule.host.matches(name) && rule.port.is_none_or(|it| it == port))
    }

    /// Takes a name server's word that `name` has this address.
    pub fn learn(&self, name: &str, address: IpAddr) {
        let mut tables = self.tables.lock();
        tables.open(name, address, Source::NameServer);
        tables.lookups.add_answer(name, address);
    }

    /// The name by which the box has found an address, if that is known.
    pub fn name_of(&self, address: IpAddr) -> Option<String> {
        self.tables.lock().lookups.name_of(address).map(str::to_owned)
    }
}

impl Tables {
    fn open(&mut self, name: &str, address: IpAddr, source: Source) {
        let (hosts, intercepted) = &mut self.intercepted;
        if intercepted.len() < MAX_ADDRESSES && hosts.iter().any(|host| host == name) {
            intercepted.insert(address);
        }
        if source < Source::NameServer || self.addresses.len() < MAX_ADDRESSES {
            for rule in self.rules.iter().filter(|rule| rule.host.matches(name)) {
                let known = self.addresses.entry((address, rule.port)).or_insert(source);
                *known = source.min(*known);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_loopback_and_link_local_is_closed() {
        let filter = Filter::new(Outbound::Anywhere).unwrap().unwrap();
        let permits = |address: &str| {
            !matches!(filter.access(SocketAddr::new(address.parse().unwrap(), 80)), Err(Reason::Closed))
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
            filter.learn(name, address.parse().unwrap());
        }
        assert!(permits("203.0.113.7:443"));
        assert!(!permits("203.0.113.7:80") && !permits("127.0.0.1:443") && !permits("203.0.113.8:443"));
    }

    #[test]
    fn a_new_rule_opens_the_addresses_that_its_name_is_known_to_have() {
        let filter = Filter::new(Outbound::Only(vec!["a.test:443".parse().unwrap()])).unwrap().unwrap();
        let access = || filter.access("203.0.113.7:80".parse().unwrap());
        filter.learn("a.test", "203.0.113.7".parse().unwrap());
        assert_eq!(access(), Err(Reason::NotAllowed));
        filter.widen(vec!["a.test:80".parse().unwrap()]);
        assert_eq!(access(), Ok(Access::ByName));
        filter.widen(vec!["203.0.113.7".parse().unwrap()]);
        assert_eq!(access(), Ok(Access::Free));
    }
}
