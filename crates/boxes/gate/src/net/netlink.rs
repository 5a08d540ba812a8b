//! Asking a namespace's kernel about its interfaces and routes, and changing them.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use cordon_sys::netns::SocketMaker;
use libc::{NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST, NLMSG_ERROR};
use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER: usize = 16;

pub(super) struct Netlink(Mutex<OwnedFd>);

impl Netlink {
    pub fn of(namespace: &SocketMaker) -> io::Result<Self> {
        Ok(Self(Mutex::new(namespace.socket(AddressFamily::NETLINK, SocketType::RAW, None)?)))
    }

    pub fn of_host() -> io::Result<Self> {
        Ok(Self(Mutex::new(net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?)))
    }

    pub fn add(&self, kind: u16, parts: &[Vec<u8>]) -> io::Result<()> {
        self.exchange(kind, NLM_F_ACK | NLM_F_CREATE, parts).map(drop)
    }

    pub fn delete(&self, kind: u16, parts: &[Vec<u8>]) -> io::Result<()> {
        self.exchange(kind, NLM_F_ACK, parts).map(drop)
    }

    /// The first bytes of the answer.
    pub fn get(&self, kind: u16, parts: &[Vec<u8>]) -> io::Result<[u8; 8]> {
        self.exchange(kind, 0, parts)
    }

    fn exchange(&self, kind: u16, flags: i32, parts: &[Vec<u8>]) -> io::Result<[u8; 8]> {
        let body = parts.concat();
        let (length, flags) = ((HEADER + body.len()) as u32, (NLM_F_REQUEST | flags) as u16);
        let message = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat();
        let socket = self.0.lock();
        retry_on_intr(|| net::send(&*socket, &message, SendFlags::empty()))?;
        let mut reply = [0; HEADER + 8];
        retry_on_intr(|| net::recv(&*socket, &mut reply, RecvFlags::empty()))?;
        let [_, _, _, _, low, high, .., a, b, c, d, e, f, g, h] = reply;
        match (u16::from_ne_bytes([low, high]).into(), i32::from_ne_bytes([a, b, c, d])) {
            (NLMSG_ERROR, error @ ..0) => Err(io::Error::from_raw_os_error(-error)),
            _ => Ok([a, b, c, d, e, f, g, h]),
        }
    }
}

pub(super) fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut attribute = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    attribute.resize(attribute.len().next_multiple_of(4), 0);
    attribute
}

pub(super) fn address_attribute(kind: u16, address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => attribute(kind, &address.octets()),
        IpAddr::V6(address) => attribute(kind, &address.octets()),
    }
}

/// An address's family, and its length in bits.
pub(super) fn shape(address: IpAddr) -> (u8, u8) {
    if address.is_ipv4() { (libc::AF_INET as u8, 32) } else { (libc::AF_INET6 as u8, 128) }
}
