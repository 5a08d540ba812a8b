//! Which addresses are the host's own, at this moment.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use cordon_base::OrLog;
use libc::{RTMGRP_IPV4_ROUTE, RTMGRP_IPV6_ROUTE};
use netlink_packet_route::route::RouteType;
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

use super::netlink::Netlink;

/// Beyond this many answers, all are forgotten.
const MAX_KNOWN: usize = 1 << 12;

/// Tells the host's addresses from others. It asks for routes, since a route can make a whole range the host's own
/// without an interface listing it.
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

    /// Returns whether `address` is the host's. If the kernel does not say, it counts as the host's and so stays
    /// closed.
    pub fn contains(&self, address: IpAddr) -> bool {
        let mut known = self.known.lock();
        loop {
            match net::recv(&self.changes, &mut [0; 1], RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => break,
                // ENOBUFS says that notifications were lost.
                Ok(_) | Err(Errno::NOBUFS) => known.clear(),
                // There may have been a change, so no earlier answer can be trusted.
                Err(_) => {
                    known.clear();
                    break;
                }
            }
        }
        if let Some(&is_own) = known.get(&address) {
            return is_own;
        }
        if known.len() >= MAX_KNOWN {
            known.clear();
        }
        self.ask(address).or_log("look up a route").is_none_or(|is_own| *known.entry(address).or_insert(is_own))
    }

    fn ask(&self, address: IpAddr) -> io::Result<bool> {
        match self.kernel.route_type(address) {
            Ok(kind) => Ok(kind != RouteType::Unicast),
            // There is no route, or one that is unreachable, prohibited or a black hole.
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NETUNREACH | Errno::HOSTUNREACH | Errno::ACCESS | Errno::INVAL) => Ok(false),
                _ => Err(error),
            },
        }
    }
}
