//! What a socket is connected to.

use std::net::{IpAddr, SocketAddr};

use crate::Result;
use crate::object::Object;

const UNIX: u64 = 1;
const INET: u64 = 2;
const INET6: u64 = 10;
const LISTENING: u64 = 10;

pub fn describe(socket: Object) -> Result<String> {
    let Some(sock) = socket.follow("sk")? else { return Ok("socket".into()) };
    let (common, space) = (sock.at("__sk_common")?, &socket.view.space);
    let ends = |local: IpAddr, remote: IpAddr| {
        let local = SocketAddr::new(local, common.number("skc_num")? as u16);
        let remote = SocketAddr::new(remote, (common.number("skc_dport")? as u16).swap_bytes());
        Ok(match remote.port() {
            _ if common.number("skc_state")? == LISTENING => format!("{local}, listening"),
            0 => local.to_string(),
            _ => format!("{local} to {remote}"),
        })
    };
    let four = |name| space.array::<4>(common.at(name)?.address).map(IpAddr::from);
    let six = |name| space.array::<16>(common.at(name)?.address).map(IpAddr::from);
    let ends = match common.number("skc_family")? {
        INET => ends(four("skc_rcv_saddr")?, four("skc_daddr")?)?,
        INET6 => ends(six("skc_v6_rcv_saddr")?, six("skc_v6_daddr")?)?,
        UNIX => bound_name(sock.cast("unix_sock")?)?,
        _ => String::new(),
    };
    // The kernel's names are such as TCPv6, UNIX-STREAM and NETLINK.
    let protocol = common.text("skc_prot.name")?.to_lowercase();
    Ok(format!("{} socket {ends}", protocol.trim_end_matches("v6").trim_end_matches("-stream")).trim_end().into())
}

/// An abstract name begins with `@`.
fn bound_name(sock: Object) -> Result<String> {
    const FAMILY: u64 = 2;
    const LONGEST: u64 = 108;
    let Some(address) = sock.follow("addr")? else { return Ok(String::new()) };
    let (start, length) =
        (address.at("name")?.address.wrapping_add(FAMILY), address.number("len")?.saturating_sub(FAMILY));
    Ok(match &sock.view.space.bytes(start..start.saturating_add(length.min(LONGEST)))?[..] {
        [0, name @ ..] => format!("@{}", String::from_utf8_lossy(name)),
        path => crate::text(path),
    })
}
