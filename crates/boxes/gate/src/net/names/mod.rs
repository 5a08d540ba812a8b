//! Checking which site a box asks for, at an address that is open only for the sake of a name.
//!
//! Many sites share an address, and a server tells them apart by TLS's server name or by HTTP's `Host`.

mod http;
mod reader;
mod streams;
mod tls;

pub(super) use self::streams::{Passage, Streams};

/// On these ports a server is taken to be a web server, and is sent nothing that cannot be read here.
const WEB_PORTS: [u16; 2] = [80, 443];

/// Says whether a name, in lower case and with no final dot, may be asked for.
type Allows<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Debug, PartialEq)]
pub(super) enum Fault {
    OtherName(String),
    /// No name was given, or none could be read for certain.
    NoName,
}

fn check(name: &[u8], allows: Allows) -> Result<(), Fault> {
    let name = String::from_utf8_lossy(name.strip_suffix(b".").unwrap_or(name)).to_ascii_lowercase();
    // A server might end the name at any other character, and so `other.test/.allowed.test` must not match a wildcard.
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    match name.len() {
        0 | 254.. => Err(Fault::NoName),
        _ if is_plain && allows(&name) => Ok(()),
        _ => Err(Fault::OtherName(name)),
    }
}

/// Whether a datagram may ask for a site. The names in QUIC and DTLS are not read, and web clients fall back to TCP.
pub(super) fn may_name_a_site(port: u16, datagram: &[u8]) -> bool {
    // Versions 1 and 2, the drafts, and Google's. A server ignores a first packet that is shorter.
    let is_quic = datagram.len() >= 1200
        && datagram[0] & 0x80 != 0
        && matches!(
            datagram[1..5],
            [0, 0, 0, 1] | [0x6b, 0x33, 0x43, 0xcf] | [0xff, 0, 0, _] | [b'Q' | b'T', b'0', ..]
        );
    WEB_PORTS.contains(&port) || is_quic || matches!(datagram, [tls::HANDSHAKE, 0xfe, 0xfd | 0xff, 0, 0, ..])
}
