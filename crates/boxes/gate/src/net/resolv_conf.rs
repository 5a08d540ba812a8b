//! How the host looks names up.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};

/// Where the gate answers questions, on the box's own loopback.
pub const GATE_DNS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53)), 53);

pub struct ResolvConf(String);

impl ResolvConf {
    pub fn of_host() -> Self {
        Self(read("/etc/resolv.conf"))
    }

    /// Returns the host's file with `server` as its only name server.
    pub fn for_box(&self, server: SocketAddr) -> String {
        let kept =
            self.0.lines().filter(|line| ["search", "domain", "options"].iter().any(|key| line.starts_with(key)));
        kept.fold(format!("nameserver {}\n", server.ip()), |text, line| text + line + "\n")
    }

    pub fn servers(&self) -> Vec<SocketAddr> {
        let lines = self.values("nameserver").filter_map(|mut words| words.next());
        // `parse` alone would reject an address with a zone, such as `fe80::1%eth0`.
        let addresses = lines.filter(|text| text.split('%').next().is_some_and(|it| it.parse::<IpAddr>().is_ok()));
        let servers: Vec<_> = addresses.filter_map(|text| (text, 53).to_socket_addrs().ok()?.next()).collect();
        if servers.is_empty() { vec![(Ipv4Addr::LOCALHOST, 53).into()] } else { servers }
    }

    /// `name`, and each shorter name that the resolver would have made it from by adding a search domain.
    pub fn readings<'a>(&self, name: &'a str) -> Vec<&'a str> {
        let domains = self.values("search").chain(self.values("domain")).flatten();
        let short =
            domains.filter_map(|it| name.strip_suffix(&it.trim_end_matches('.').to_lowercase())?.strip_suffix('.'));
        [name].into_iter().chain(short).collect()
    }

    fn values(&self, key: &str) -> impl Iterator<Item = std::str::SplitWhitespace<'_>> {
        self.0
            .lines()
            .map(str::split_whitespace)
            .filter_map(move |mut words| (words.next() == Some(key)).then_some(words))
    }
}

/// The names in `/etc/hosts`, which the box looks up without asking anyone.
pub fn static_hosts() -> Vec<(String, IpAddr)> {
    let mut hosts = Vec::new();
    for line in read("/etc/hosts").lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        if let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) {
            hosts.extend(words.map(|name| (name.to_lowercase(), address)));
        }
    }
    hosts
}

/// As for the C library, a file that cannot be read is empty.
fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
