//! What a box's sockets are connected to.

use std::collections::HashMap;
use std::net::SocketAddr;

use cordon_base::OrLog;
use cordon_tracee::{Tid, procfs};
use procfs_core::net::{TcpNetEntries, TcpState, UdpNetEntries};
use procfs_core::{ExplicitSystemInfo, FromBufReadSI, ProcResult};

/// The tables of sockets need only the byte order.
const SYSTEM: ExplicitSystemInfo =
    ExplicitSystemInfo { boot_time_secs: 0, ticks_per_second: 100, page_size: 4096, is_little_endian: true };

/// A socket's inode number, and a description of it.
type Row = (u64, String);

/// Describes the sockets in a task's network. The keys are what a descriptor's link in /proc says. A socket whose table
/// cannot be read is left out, and is then shown by that link.
pub fn by_link(tid: Tid) -> HashMap<String, String> {
    type Parser = fn(&str) -> ProcResult<Vec<Row>>;
    let tables: [(&str, Parser); 5] = [("tcp", tcp), ("tcp6", tcp), ("udp", udp), ("udp6", udp), ("unix", unix)];
    let mut sockets = HashMap::new();
    for (name, parse) in tables {
        let Some(table) = procfs::text(tid, &format!("net/{name}")).or_log("list a box's sockets") else { continue };
        for (inode, description) in parse(&table).or_log("parse a table of sockets").unwrap_or_default() {
            sockets.insert(format!("socket:[{inode}]"), description);
        }
    }
    sockets
}

fn tcp(table: &str) -> ProcResult<Vec<Row>> {
    let rows = TcpNetEntries::from_buf_read(table.as_bytes(), &SYSTEM)?.0.into_iter().map(|row| match row.state {
        TcpState::Listen => (row.inode, format!("tcp socket {}, listening", row.local_address)),
        _ => (row.inode, format!("tcp socket {}", ends(row.local_address, row.remote_address))),
    });
    Ok(rows.collect())
}

fn udp(table: &str) -> ProcResult<Vec<Row>> {
    let rows = UdpNetEntries::from_buf_read(table.as_bytes(), &SYSTEM)?.0.into_iter();
    Ok(rows.map(|row| (row.inode, format!("udp socket {}", ends(row.local_address, row.remote_address)))).collect())
}

fn ends(local: SocketAddr, remote: SocketAddr) -> String {
    if remote.port() == 0 { local.to_string() } else { format!("{local} to {remote}") }
}

/// The box chooses the paths in this table. `procfs_core` cuts one at a space, and rejects the whole table for a newline.
fn unix(table: &str) -> ProcResult<Vec<Row>> {
    let parse = |line: &str| {
        let mut fields = line.split_whitespace();
        let inode = fields.nth(6)?.parse().ok()?;
        Some((inode, Vec::from_iter(["unix socket"].into_iter().chain(fields)).join(" ")))
    };
    Ok(table.lines().skip(1).filter_map(parse).collect())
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
