//! Listening for TCP connections without blocking, on the host or in another namespace.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;

use cordon_sys::netns::SocketMaker;
use rustix::net::{self, AddressFamily, SocketType, sockopt};

pub(super) fn on_host(address: SocketAddr) -> io::Result<TcpListener> {
    listen(TcpListener::bind(address)?)
}

/// Given an unspecified address, it also takes connections to addresses that only a route makes local.
pub(super) fn inside(namespace: &SocketMaker, address: SocketAddr) -> io::Result<TcpListener> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = namespace.socket(family, SocketType::STREAM, None)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    if address.ip().is_unspecified() {
        cordon_sys::socket::set_transparent(socket.as_fd())?;
    }
    net::bind(&socket, &address)?;
    listen(socket.into())
}

fn listen(listener: TcpListener) -> io::Result<TcpListener> {
    // This gets the longest queue that the system allows.
    net::listen(&listener, i32::MAX)?;
    listener.set_nonblocking(true).map(|()| listener)
}
