//! The ends of a flow, as a program in the box sees them.

use std::net::{IpAddr, SocketAddr};

use cordon_log::schema::Subject;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ends {
    /// The box's own.
    pub port: u16,
    pub peer: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Out,
    In,
}

impl Way {
    pub(super) const BOTH: [Self; 2] = [Self::Out, Self::In];

    pub(super) fn subject(self) -> Subject {
        if self == Self::Out { Subject::Sent } else { Subject::Received }
    }
}

/// Reads the bytes of a `sockaddr`, if it is of the Internet. An IPv4 address that is spelt in IPv6 comes out plain.
pub fn internet_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (&[family @ .., high, low], rest) = bytes.split_first_chunk::<4>()?;
    let ip = match i32::from(u16::from_le_bytes(family)) {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_be_bytes([high, low])))
}
