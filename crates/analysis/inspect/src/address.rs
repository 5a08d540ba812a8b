//! One end of a socket.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;

use cordon_base::escape;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Address {
    /// It has no name, or is of a family that leads only to the kernel.
    #[default]
    Unnamed,
    Internet(SocketAddr),
    /// A path, or `@` and an abstract name.
    Unix(OsString),
}

impl Address {
    /// From the bytes of a `sockaddr`.
    pub fn parse(bytes: &[u8]) -> Self {
        let Some((family, rest)) = bytes.split_first_chunk() else { return Self::Unnamed };
        let unix = |name: &[u8]| Some(Self::Unix(OsStr::from_bytes(name).into()));
        let parsed = match (i32::from(u16::from_le_bytes(*family)), rest) {
            (libc::AF_UNIX, [0, name @ ..]) => unix(&[b"@", name].concat()),
            (libc::AF_UNIX, [_, ..]) => rest.split(|byte| *byte == 0).next().and_then(unix),
            _ => cordon_witness::internet_address(bytes).map(Self::Internet),
        };
        parsed.unwrap_or_default()
    }

    pub fn internet(&self) -> Option<SocketAddr> {
        if let Self::Internet(address) = self { Some(*address) } else { None }
    }
}

impl Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unnamed => out.write_str("(unnamed)"),
            Self::Internet(address) => address.fmt(out),
            Self::Unix(name) => escape(name).fmt(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_users_write_them() {
        let mapped = [&[10, 0, 1, 187, 0, 0, 0, 0][..], &[0; 10], &[255, 255, 10, 0, 0, 9]].concat();
        let shown = |bytes: &[u8]| Address::parse(bytes).to_string();
        assert_eq!(shown(&[2, 0, 0, 80, 127, 0, 0, 1]), "127.0.0.1:80");
        assert_eq!(shown(&mapped), "10.0.0.9:443");
        assert_eq!(shown(b"\x01\0/run/a\x1b\0junk"), r"/run/a\x1b");
        assert_eq!(shown(b"\x01\0\0bus"), "@bus");
        assert_eq!([&[2, 0, 0, 80, 127][..], &[1, 0], &[]].map(Address::parse), [const { Address::Unnamed }; 3]);
    }
}
