//! Waiting on a loopback port for a debugger that the user starts.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;

use cordon_base::{Context, Diagnostic, Result};
use cordon_sys::proc_net::{TcpState, tcp_sockets};

pub struct Listener(TcpListener);

impl Listener {
    /// The port 0 means any that is free.
    pub fn bind(port: u16) -> Result<Self> {
        let refused =
            |error| Diagnostic::new(format!("cannot listen on port {port}: {error}"), "give another, or 0 for any");
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(Self).map_err(refused)
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.0.local_addr()?)
    }

    /// Waits for a connection of this process's own user, and calls `on_refusal` for each other. A recording holds its
    /// program's secrets, and any user of the host can reach the port.
    pub fn accept(&self, on_refusal: impl Fn()) -> Result<OwnedFd> {
        let address = self.address()?;
        loop {
            let (socket, peer) = self.0.accept().cannot("hear from a debugger")?;
            if owner(peer, address)? == Some(rustix::process::geteuid().as_raw()) {
                socket.set_nodelay(true)?;
                return Ok(socket.into());
            }
            on_refusal();
        }
    }
}

/// The user whose socket at `from` is connected to `to`, both on loopback. `None` if that has been closed.
fn owner(from: SocketAddr, to: SocketAddr) -> Result<Option<u32>> {
    // An IPv6 socket may have an IPv4 address.
    let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let sockets = tcp_sockets(rustix::process::getpid()).cannot("tell whose debugger has connected")?;
    let mut established = sockets.iter().filter(|it| it.state == TcpState::Established);
    Ok(established
        .find(|it| (canonical(it.local_address), canonical(it.remote_address)) == (from, to))
        .map(|it| it.uid))
}
