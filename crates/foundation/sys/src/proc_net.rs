//! The TCP and UDP sockets of a process's network namespace, as /proc lists them.

use std::io::{self, ErrorKind};

use procfs_core::net::{TcpNetEntries, UdpNetEntries};
pub use procfs_core::net::{TcpNetEntry, TcpState, UdpNetEntry, UdpState};
use procfs_core::{ExplicitSystemInfo, FromBufReadSI};
use rustix::process::Pid;

/// These tables need only the byte order.
const SYSTEM: ExplicitSystemInfo =
    ExplicitSystemInfo { boot_time_secs: 0, ticks_per_second: 100, page_size: 4096, is_little_endian: true };

/// Lists the TCP sockets of both address families.
pub fn tcp_sockets(pid: Pid) -> io::Result<Vec<TcpNetEntry>> {
    both_families(pid, "tcp", |TcpNetEntries(rows)| rows)
}

/// Lists the UDP sockets of both address families.
pub fn udp_sockets(pid: Pid) -> io::Result<Vec<UdpNetEntry>> {
    both_families(pid, "udp", |UdpNetEntries(rows)| rows)
}

fn both_families<Table: FromBufReadSI, Row>(
    pid: Pid,
    protocol: &str,
    rows: fn(Table) -> Vec<Row>,
) -> io::Result<Vec<Row>> {
    let read = |suffix| {
        let text = std::fs::read(format!("/proc/{}/net/{protocol}{suffix}", pid.as_raw_pid()))?;
        Table::from_buf_read(&text[..], &SYSTEM).map(rows).map_err(io::Error::other)
    };
    let mut sockets = read("")?;
    match read("6") {
        // The kernel has no IPv6.
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        other => sockets.extend(other?),
    }
    Ok(sockets)
}
