//! Which addresses are the host's own, at this moment.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use libc::{RTA_DST, RTM_GETROUTE, RTMGRP_IPV4_ROUTE, RTMGRP_IPV6_ROUTE, RTN_UNICAST};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

use super::netlink::{Netlink, address_attribute, shape};

/// Beyond this many answers, all are forgotten.
const MAX_KNOWN: usize = 1 << 12;

/// It asks for routes, since a route can make a whole range the host's own without an interface listing it.
pub(super) struct OwnAddresses {
    kernel: Netlink,
    /// Readable once a route has changed, as one does with every address.
    changes: OwnedFd,
    known: Mutex<HashMap<IpAddr, bool>>,
}

impl OwnAddresses {
    pub fn watch() -> io::Result<Self> {
        let changes = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        net::bind(&changes, &SocketAddrNetlink::new(0, (RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE) as u32))?;
        Ok(Self { kernel: Netlink::of_host()?, changes, known: Mutex::default() })
    }

    /// True also if it cannot be told.
    pub fn contains(&self, address: IpAddr) -> bool {
        let mut known = self.known.lock();
        // ENOBUFS says that news was lost.
        while matches!(net::recv(&self.changes, &mut [0; 1], RecvFlags::DONTWAIT), Ok(_) | Err(Errno::NOBUFS)) {
            known.clear();
        }
        if let Some(&is_own) = known.get(&address) {
            return is_own;
        }
        if known.len() >= MAX_KNOWN {
            known.clear();
        }
        self.ask(address).map_or(true, |is_own| *known.entry(address).or_insert(is_own))
    }

    fn ask(&self, address: IpAddr) -> io::Result<bool> {
        let (family, bits) = shape(address);
        let rtmsg = vec![family, bits, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        match self.kernel.get(RTM_GETROUTE, &[rtmsg, address_attribute(RTA_DST, address)]) {
            Ok([.., kind]) => Ok(kind != RTN_UNICAST),
            // No route, or one that is unreachable, prohibited or a black hole.
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NETUNREACH | Errno::HOSTUNREACH | Errno::ACCESS | Errno::INVAL) => Ok(false),
                _ => Err(error),
            },
        }
    }
}
