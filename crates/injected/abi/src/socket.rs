//! The flags and options by which a call on a socket writes other memory than its lengths suggest.

use crate::{Args, nr};

pub const MSG_DONTWAIT: u64 = 0x40;
const MSG_TRUNC: u64 = 0x20;
const MSG_WAITALL: u64 = 0x100;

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
        const SOL_IP: u32 = 0;
        const SOL_SOCKET: u32 = 1;
        const SOL_IPV6: u32 = 41;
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
