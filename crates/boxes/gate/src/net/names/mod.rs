//! Checking which site a box asks for, at an address that is open only for the sake of a name.
//!
//! Many sites share an address, and a server tells them apart by TLS's server name or by HTTP's `Host`.

mod check;
mod http;
mod reader;
mod streams;
mod tls;

pub(super) use self::check::Fault;
use self::check::WEB_PORTS;
pub(super) use self::streams::{Passage, Streams};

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
