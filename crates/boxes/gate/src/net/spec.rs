//! What a user asks of a box's network.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use super::addresses::is_closed;

pub(super) const HTTPS_PORT: u16 = 443;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    Tcp,
    Udp,
}

/// `[ADDR:]HOSTPORT:BOXPORT[/udp]`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish {
    pub host: SocketAddr,
    pub inside: u16,
    pub transport: Transport,
}

/// `HOST[:PORT]`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allow {
    pub(super) host: Host,
    pub(super) port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Host {
    Address(IpAddr),
    /// In lower case, with no final dot.
    Name(String),
    /// `*.NAME`: any name that ends in it.
    Beneath(String),
}

/// `NAME@HOST`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secret {
    pub variable: String,
    /// In lower case, with no final dot.
    pub host: String,
}

#[derive(Clone, Debug)]
pub enum Outbound {
    Nowhere,
    Anywhere,
    Only(Vec<Allow>),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadSpec {
    #[error("a published port is [ADDR:]HOSTPORT:BOXPORT[/udp], as in 8080:80")]
    Publish,
    #[error(
        "a host is a name or an address, perhaps with a port, as in example.org:443, *.example.org or [2001:db8::1]:22"
    )]
    Host,
    #[error("a port is a number from 1 to 65535, not {0:?}")]
    Port(String),
    #[error(
        "the host's loopback, link-local and multicast addresses, and clouds' metadata services are closed to every box"
    )]
    Closed,
    #[error("a secret is NAME@HOST, the name of a variable and of a host, as in API_KEY@api.example.org")]
    Secret,
    #[error("a key goes to port 443 of a host with a name: give no other port, no wildcard and no address")]
    SecretHost,
}

impl FromStr for Publish {
    type Err = BadSpec;

    fn from_str(text: &str) -> Result<Self, BadSpec> {
        let text = text.trim().to_lowercase();
        let (text, transport) = match text.split_once('/') {
            None => (&*text, Transport::Tcp),
            Some((text, "tcp")) => (text, Transport::Tcp),
            Some((text, "udp")) => (text, Transport::Udp),
            Some(_) => return Err(BadSpec::Publish),
        };
        let (host, inside) = text.rsplit_once(':').ok_or(BadSpec::Publish)?;
        let (address, outside) = match host.rsplit_once(':') {
            Some(("localhost", port)) => (Ipv4Addr::LOCALHOST.into(), port),
            Some((text, port)) => (address(text).ok_or(BadSpec::Publish)?, port),
            None => (Ipv4Addr::LOCALHOST.into(), host),
        };
        Ok(Self { host: SocketAddr::new(address, port(outside)?), inside: port(inside)?, transport })
    }
}

impl FromStr for Allow {
    type Err = BadSpec;

    fn from_str(text: &str) -> Result<Self, BadSpec> {
        let text = text.trim().to_lowercase();
        let (host, port) = match text.rsplit_once(':') {
            _ if text.contains('/') => return Err(BadSpec::Host),
            Some((host, number)) if address(&text).is_none() => (host, Some(port(number)?)),
            _ => (&*text, None),
        };
        let host = match (address(host), host.strip_prefix("*.")) {
            (Some(address), _) if is_closed(address) => return Err(BadSpec::Closed),
            (Some(address), _) => Host::Address(address),
            (None, Some(domain)) => Host::Beneath(name(domain)?),
            (None, None) => Host::Name(name(host)?),
        };
        Ok(Self { host, port })
    }
}

impl FromStr for Secret {
    type Err = BadSpec;

    fn from_str(text: &str) -> Result<Self, BadSpec> {
        let (variable, host) = text.trim().split_once('@').ok_or(BadSpec::Secret)?;
        let is_name = variable.starts_with(|first: char| !first.is_ascii_digit())
            && variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        match host.parse() {
            _ if !is_name => Err(BadSpec::Secret),
            Ok(Allow { host: Host::Name(host), port: None | Some(HTTPS_PORT) }) => {
                Ok(Self { variable: variable.into(), host })
            }
            Ok(_) => Err(BadSpec::SecretHost),
            Err(BadSpec::Closed) => Err(BadSpec::Closed),
            Err(_) => Err(BadSpec::Secret),
        }
    }
}

fn address(text: &str) -> Option<IpAddr> {
    let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    bare.parse().ok().map(|address: IpAddr| address.to_canonical())
}

fn port(text: &str) -> Result<u16, BadSpec> {
    text.parse().ok().filter(|&port| port != 0).ok_or_else(|| BadSpec::Port(text.into()))
}

fn name(text: &str) -> Result<String, BadSpec> {
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    match name.rsplit('.').next() {
        Some("localhost") => Err(BadSpec::Closed),
        // A mistyped address, rather than a name.
        Some(last) if last.bytes().all(|byte| byte.is_ascii_digit()) => Err(BadSpec::Host),
        _ if name.split('.').all(is_label) => Ok(name.into()),
        _ => Err(BadSpec::Host),
    }
}

impl Host {
    /// `name` is in lower case, with no final dot.
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Address(_) => false,
            Self::Name(own) => own == name,
            Self::Beneath(domain) => name.strip_suffix(domain).is_some_and(|front| front.ends_with('.')),
        }
    }
}

impl Display for Publish {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}{}", self.host, self.inside, if self.transport == Transport::Udp { "/udp" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_published_on_loopback_unless_an_address_is_given() {
        let cases = [
            ("8080:80", "127.0.0.1:8080:80"),
            ("0.0.0.0:53:5353/UDP", "0.0.0.0:53:5353/udp"),
            ("[::1]:1:2/tcp", "[::1]:1:2"),
        ];
        for (text, meaning) in cases {
            assert_eq!(text.parse::<Publish>().unwrap().to_string(), meaning);
        }
        for text in ["80", "a:1:2", "1:2/sctp", ""] {
            assert_eq!(text.parse::<Publish>(), Err(BadSpec::Publish), "{text}");
        }
        assert_eq!("70000:80".parse::<Publish>(), Err(BadSpec::Port("70000".into())));
    }

    #[test]
    fn hosts_are_names_wildcards_or_addresses() {
        let allow = |text: &str| text.parse::<Allow>().map(|it| (it.host, it.port));
        assert_eq!(allow("Example.org.:443"), Ok((Host::Name("example.org".into()), Some(443))));
        assert_eq!(allow("2001:db8::1"), Ok((Host::Address("2001:db8::1".parse().unwrap()), None)));
        assert_eq!(allow("[2001:db8::1]:22").unwrap().1, Some(22));
        for text in ["https://example.org", "10.0.0.0/8", "10.0.0.256", "a b", "*", ""] {
            assert_eq!(allow(text), Err(BadSpec::Host), "{text}");
        }
        for text in ["localhost:80", "127.0.0.1", "[::ffff:127.0.0.1]:1", "169.254.1.1"] {
            assert_eq!(allow(text), Err(BadSpec::Closed), "{text}");
        }
    }

    #[test]
    fn a_wildcard_matches_whole_labels() {
        let host = "*.example.org".parse::<Allow>().unwrap().host;
        assert!(host.matches("a.b.example.org"));
        assert!(!host.matches("badexample.org") && !host.matches("example.org") && !host.matches("a.example.org.evil"));
    }
}
