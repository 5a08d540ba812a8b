//! The flags and options by which a call on a socket writes other memory than its lengths suggest.

use crate::{Args, Region, nr};

pub const MSG_DONTWAIT: u64 = 0x40;
const MSG_TRUNC: u64 = 0x20;
const MSG_WAITALL: u64 = 0x100;

const SOL_IP: u32 = 0;
const SOL_SOCKET: u32 = 1;
const SOL_TCP: u32 = 6;
const SOL_IPV6: u32 = 41;
const SOL_MPTCP: u32 = 284;

/// The `MSG_` flags of a call that sends or receives, and 0 for any other.
pub const fn flags(number: u32, args: &Args) -> u64 {
    match number {
        nr::sendto | nr::recvfrom | nr::sendmmsg | nr::recvmmsg => args[3],
        nr::sendmsg | nr::recvmsg => args[2],
        _ => 0,
    }
}

/// Whether a call may count bytes that it never writes, as TCP does for `MSG_TRUNC`.
pub const fn may_discard(number: u32, args: &Args) -> bool {
    flags(number, args) & MSG_TRUNC != 0
}

/// Whether a call receives, and waits until its buffers are full.
pub const fn waits_for_all(number: u32, args: &Args) -> bool {
    matches!(number, nr::recvfrom | nr::recvmsg) && flags(number, args) & (MSG_WAITALL | MSG_DONTWAIT) == MSG_WAITALL
}

/// What a socket option writes besides its own value.
#[derive(Clone, Copy)]
pub enum HiddenWrite {
    /// Part of the value that is being set.
    Into(Region),
    /// Buffers that the value of this option points to.
    Elsewhere(&'static str),
}

pub const fn hidden_write(number: u32, args: &Args) -> Option<HiddenWrite> {
    const IPV6_FLOWLABEL_MGR: u32 = 32;
    const TCP_ZEROCOPY_RECEIVE: u32 = 35;
    const MPTCP_FULL_INFO: u32 = 4;
    Some(match (number, args[1] as u32, args[2] as u32) {
        // The label that the kernel has chosen.
        (nr::setsockopt, SOL_IPV6, IPV6_FLOWLABEL_MGR) => {
            HiddenWrite::Into(Region { address: args[3].wrapping_add(16), length: 4 })
        }
        (nr::getsockopt, SOL_TCP, TCP_ZEROCOPY_RECEIVE) => HiddenWrite::Elsewhere("TCP_ZEROCOPY_RECEIVE"),
        (nr::getsockopt, SOL_MPTCP, MPTCP_FULL_INFO) => HiddenWrite::Elsewhere("MPTCP_FULL_INFO"),
        _ => return None,
    })
}

/// How the size of a socket option's value is given.
#[derive(Clone, Copy)]
pub(crate) enum OptionSize {
    /// By the call's length, in units of this many bytes.
    Units(u64),
    /// By a count in the last four bytes of a header, whatever the call's length says.
    List { header: u64, each: u64 },
}

impl OptionSize {
    /// For the arguments of `getsockopt`.
    pub const fn of(args: &Args) -> Self {
        const SO_GET_FILTER: u32 = 26;
        const IP_MSFILTER: u32 = 41;
        const MCAST_MSFILTER: u32 = 48;
        match (args[1] as u32, args[2] as u32) {
            (SOL_SOCKET, SO_GET_FILTER) => Self::Units(8),
            (SOL_IP, IP_MSFILTER) => Self::List { header: 16, each: 4 },
            (SOL_IP | SOL_IPV6, MCAST_MSFILTER) => Self::List { header: 144, each: 128 },
            _ => Self::Units(1),
        }
    }

    /// How many bytes each unit of the call's length stands for.
    pub const fn unit(self) -> u64 {
        match self {
            Self::Units(bytes) => bytes,
            Self::List { .. } => 1,
        }
    }
}
