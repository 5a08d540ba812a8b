//! What a box's sockets are connected to.

use std::collections::HashMap;
use std::net::SocketAddr;

use cordon_base::OrLog;
use cordon_sys::proc_net::{TcpState, tcp_sockets, udp_sockets};
use cordon_tracee::{Tid, procfs};

/// Describes the sockets in a task's network. The keys are what a descriptor's link in /proc says. A socket whose table
/// cannot be read is left out, and is then shown by that link.
pub fn by_link(tid: Tid) -> HashMap<String, String> {
    let mut sockets = HashMap::new();
    let mut add = |inode: u64, description| sockets.insert(format!("socket:[{inode}]"), description);
    for socket in tcp_sockets(tid.as_pid()).or_log("list a box's TCP sockets").unwrap_or_default() {
        let suffix = if socket.state == TcpState::Listen { ", listening" } else { "" };
        add(socket.inode, format!("tcp socket {}{suffix}", ends(socket.local_address, socket.remote_address)));
    }
    for socket in udp_sockets(tid.as_pid()).or_log("list a box's UDP sockets").unwrap_or_default() {
        add(socket.inode, format!("udp socket {}", ends(socket.local_address, socket.remote_address)));
    }
    let unix = procfs::text(tid, "net/unix").or_log("list a box's Unix sockets").unwrap_or_default();
    for (inode, description) in unix.lines().skip(1).filter_map(parse_unix) {
        add(inode, description);
    }
    sockets
}

fn ends(local: SocketAddr, remote: SocketAddr) -> String {
    if remote.port() == 0 { local.to_string() } else { format!("{local} to {remote}") }
}

/// The box chooses the paths in this table. `procfs_core` cuts one at a space, and rejects the whole table for a
/// newline.
fn parse_unix(row: &str) -> Option<(u64, String)> {
    let mut fields = row.split_whitespace();
    let inode = fields.nth(6)?.parse().ok()?;
    Some((inode, Vec::from_iter(["unix socket"].into_iter().chain(fields)).join(" ")))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream, UdpSocket};
    use std::os::fd::{AsFd, AsRawFd};
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{self, UnixDatagram};

    use super::*;

    #[test]
    fn sockets_are_described_in_spite_of_one_with_a_hostile_name() {
        let own = std::process::id();
        let bind = |name: &[u8]| {
            let name = [own.to_string().as_bytes(), name].concat();
            UnixDatagram::bind_addr(&net::SocketAddr::from_abstract_name(name).unwrap()).unwrap()
        };
        let (_hostile, plain) = (bind(b"\xff\nno row"), bind(b" two words"));
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(server.local_addr().unwrap()).unwrap();
        let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();

        let sockets = by_link(Tid(own as i32));
        let described = |socket: &dyn AsFd| {
            let link = std::fs::read_link(format!("/proc/self/fd/{}", socket.as_fd().as_raw_fd())).unwrap();
            sockets[link.to_str().unwrap()].clone()
        };
        let (near, far) = (client.local_addr().unwrap(), server.local_addr().unwrap());
        assert_eq!(described(&plain), format!("unix socket @{own} two words"));
        assert_eq!(described(&server), format!("tcp socket {far}, listening"));
        assert_eq!(described(&client), format!("tcp socket {near} to {far}"));
        assert_eq!(described(&datagrams), format!("udp socket {}", datagrams.local_addr().unwrap()));
    }
}
