//! What a box's sockets are connected to.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use cordon_tracee::{Tid, procfs};

/// Descriptions of the sockets in a task's network, by what a descriptor's link in /proc says.
pub fn by_link(tid: Tid) -> HashMap<String, String> {
    let mut sockets = HashMap::new();
    for protocol in ["tcp", "tcp6", "udp", "udp6", "unix"] {
        let table = std::fs::read(procfs::path(tid, &format!("net/{protocol}"))).unwrap_or_default();
        let describe = |row: &str| describe(protocol, &Vec::from_iter(row.split_whitespace()));
        sockets.extend(String::from_utf8_lossy(&table).lines().skip(1).filter_map(describe));
    }
    sockets
}

fn describe(protocol: &str, row: &[&str]) -> Option<(String, String)> {
    const LISTENING: &str = "0A";
    let (inode, ends) = match (protocol, row) {
        ("unix", [_, _, _, _, _, _, inode, path @ ..]) => (inode, path.join(" ")),
        (_, [_, local, remote, state, _, _, _, _, _, inode, ..]) => match (address(local)?, address(remote)?) {
            (local, _) if *state == LISTENING => (inode, format!("{local}, listening")),
            (local, remote) if remote.port() == 0 => (inode, local.to_string()),
            (local, remote) => (inode, format!("{local} to {remote}")),
        },
        _ => return None,
    };
    Some((format!("socket:[{inode}]"), format!("{} socket {ends}", protocol.trim_end_matches('6')).trim_end().into()))
}

/// The kernel prints an address as 32-bit words in the processor's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().map(u32::to_le_bytes);
    let bytes = host.as_bytes().chunks(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let host = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from).or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some(SocketAddr::new(host.ok()?, u16::from_str_radix(port, 16).ok()?))
}
