//! What the monitor and the agent agree on when variants run in lockstep.

use crate::{Args, Checksum, Class, Memory, Region, Role, Room, Shape, Traits, nr, path_length};

/// The flags by which an open does more than read: `O_WRONLY`, `O_RDWR`, `O_CREAT` and `O_TRUNC`.
pub const OPEN_FOR_CHANGE: u32 = 0o1103;

/// For an open, the index of its flags.
pub const fn open_flags(number: u32) -> Option<usize> {
    match number {
        nr::open => Some(1),
        nr::openat => Some(2),
        _ => None,
    }
}

/// Whether the leader's agent may make a call before the other variants have come to it. These only read, if opens are
/// for reading, and have no output that would need translating.
pub fn may_lead(number: u32, shape: &Shape) -> bool {
    let is_plain = |role: &Role| match role {
        Role::Out(size) => size.form().is_none(),
        Role::Source | Role::Path | Role::Text | Role::OutSized | Role::OutOption | Role::Length => true,
        other => !other.is_pointer() && *other != Role::Sink,
    };
    let only_reads = match number {
        nr::open | nr::openat | nr::close | nr::lseek => true,
        nr::umask => false,
        _ => shape.class == Class::Input,
    };
    only_reads && shape.is(Traits::FAST) && shape.roles.iter().all(is_plain)
}

/// Whether the leader's agent may begin a call that sends. It is not made until the monitor has seen all variants
/// agree.
pub const fn may_ask_approval(number: u32) -> bool {
    matches!(number, nr::write | nr::writev | nr::sendto)
}

/// Whether libraries make this call or not by the toss of an address, so that one variant may make it alone.
///
/// `mkstemp` draws eight bytes if it dislikes the name that its stack gave it. jemalloc reads the coarse clock at
/// intervals that it draws from the address of its thread's data.
pub fn is_optional(number: u32, args: &Args) -> bool {
    const GRND_NONBLOCK: u32 = 1;
    const CLOCK_MONOTONIC_COARSE: u32 = 6;
    match number {
        nr::getrandom => args[1] == 8 && args[2] as u32 == GRND_NONBLOCK,
        nr::clock_gettime => args[0] as u32 == CLOCK_MONOTONIC_COARSE,
        _ => false,
    }
}

/// A checksum of a call that the leader's agent makes, which is the same wherever the caller's memory is.
pub fn fingerprint(number: u32, shape: &Shape, args: &Args, memory: &impl Memory) -> u32 {
    let mut sum = Checksum::default();
    sum.word(number.into());
    sum.word(Room::before(shape, args, memory).bytes());
    for (role, &arg) in shape.roles.iter().zip(args) {
        sum.word(role.compared(arg));
        if matches!(role, Role::Path | Role::Text) && arg != 0 {
            memory.scan(Region { address: arg, length: path_length(arg, memory) }, &mut |piece| {
                sum.bytes(piece);
                true
            });
        }
    }
    sum.finish()
}
