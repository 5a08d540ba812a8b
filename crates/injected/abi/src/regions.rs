//! Turns a call's shape and arguments into the memory that it reads and writes.

use crate::socket::OptionSize;
use crate::{Args, Role, Shape, Traits, failed, nr};

/// The sizes of `struct iovec`, `msghdr` and `mmsghdr`.
pub const IOVEC: u64 = 16;
pub const MSGHDR: u64 = 56;
pub const MMSGHDR: u64 = 64;
/// The size of `struct sockaddr_storage`.
pub const LONGEST_ADDRESS: u64 = 128;

/// The kernel's limit on vectors and on messages in one call.
pub const MOST_VECTORS: u64 = 1024;
const PATH_MAX: u64 = 4096;

/// A program's memory. Everything in it is hostile.
pub trait Memory {
    /// Shows `visit` the readable start of a region, until it returns false. Every piece but the last is a multiple
    /// of eight bytes long.
    fn scan(&self, region: Region, visit: &mut dyn FnMut(&[u8]) -> bool);

    /// The little-endian number of `bytes` bytes at `address`, or 0 if that cannot be read.
    fn number(&self, address: u64, bytes: u64) -> u64 {
        let mut value = 0;
        self.scan(Region { address, length: bytes }, &mut |piece| {
            value = piece.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte));
            false
        });
        value
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub address: u64,
    pub length: u64,
}

impl Region {
    pub const fn end(self) -> u64 {
        self.address.saturating_add(self.length)
    }
}

/// The sizes of buffers that the kernel overwrites with the size that it wanted, noted before the call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room(u64);

impl Room {
    pub fn before(shape: &Shape, args: &Args, memory: &impl Memory) -> Self {
        let length_at = |address: u64| if address == 0 { 0 } else { memory.number(address, 4) };
        let room = |(index, role): (usize, &Role)| match role {
            Role::OutSized if args[index] != 0 => Some(length_at(args[index + 1])),
            Role::OutOption if args[index] != 0 => Some(match OptionSize::of(args) {
                OptionSize::Units(bytes) => bytes * length_at(args[index + 1]),
                OptionSize::List { header, each } => header + each * length_at(args[index].wrapping_add(header - 4)),
            }),
            Role::OutMessage | Role::OutMessages => Some(length_at(args[index].wrapping_add(8))),
            _ => None,
        };
        Self(shape.roles.iter().enumerate().find_map(room).unwrap_or(0))
    }

    pub const fn bytes(self) -> u64 {
        self.0
    }
}

/// The length of the file name at `address`, without its final zero.
pub fn path_length(address: u64, memory: &impl Memory) -> u64 {
    let mut length = 0;
    memory.scan(Region { address, length: PATH_MAX }, &mut |piece| {
        let end = piece.iter().position(|byte| *byte == 0);
        length += end.unwrap_or(piece.len()) as u64;
        end.is_none()
    });
    length
}

/// Visits what a call that returned `result` sent out of the program, in order.
pub fn inputs(shape: &Shape, args: &Args, result: i64, memory: &impl Memory, visit: &mut dyn FnMut(Role, Region)) {
    if failed(result) {
        return;
    }
    let result = result as u64;
    for (index, (&role, &address)) in shape.roles.iter().zip(args).enumerate().filter(|(_, (_, at))| **at != 0) {
        let mut walk = Walk { memory, visit: &mut |region| visit(role, region) };
        match role {
            Role::Path => walk.region(address, path_length(address, memory)),
            Role::In(size) => walk.region(address, size.bytes(args, Some(result))),
            Role::InVec => walk.vector(address, args[index + 1], result),
            Role::InMessage => walk.payload(address, result),
            Role::InMessages => messages(address, result).for_each(|header| walk.payload(header, walk.sent(header))),
            _ => {}
        }
    }
}

/// Visits what a call that returned `result` may have written; without a result, all that it could write.
///
/// A region may be longer than what the kernel wrote, even than what is mapped, but is never shorter.
pub fn outputs(
    shape: &Shape,
    args: &Args,
    room: Room,
    result: Option<i64>,
    memory: &impl Memory,
    visit: &mut dyn FnMut(Role, Region),
) {
    let result = result.filter(|it| !(failed(*it) && shape.is(Traits::PARTIAL)));
    let succeeded = !result.is_some_and(failed);
    let result = result.map(|it| it as u64);
    let total = result.unwrap_or(u64::MAX);
    for (index, (&role, &address)) in shape.roles.iter().zip(args).enumerate().filter(|(_, (_, at))| **at != 0) {
        let mut walk = Walk { memory, visit: &mut |region| visit(role, region) };
        let count = || args[index + 1].min(total);
        match role {
            Role::InOut(size) => walk.region(address, size.bytes(args, None)),
            Role::Length | Role::Lock => walk.region(address, 4),
            Role::OutMessage | Role::OutMessages if !succeeded => walk.credentials(address),
            _ if !succeeded => {}
            Role::Out(size) => walk.region(address, size.bytes(args, result)),
            Role::OutSized | Role::OutOption if args[index + 1] != 0 => {
                let unit = if role == Role::OutOption { OptionSize::of(args).unit() } else { 1 };
                walk.region(address, result.map_or(room.0, |_| room.0.min(unit * memory.number(args[index + 1], 4))));
                if shape.roles[index + 1] != Role::Length {
                    walk.region(args[index + 1], 4);
                }
            }
            Role::OutIndirect => {
                walk.region(address, 4);
                walk.region(walk.field(address, 8, 8), walk.field(address, 0, 4));
            }
            Role::OutVec => walk.vector(address, args[index + 1], total),
            Role::OutMessage => walk.received(address, room.0, total),
            Role::InMessages => messages(address, count()).for_each(|it| walk.region(it.wrapping_add(MSGHDR), 4)),
            Role::OutMessages => {
                for header in messages(address, count()) {
                    // Only the first message's room is known, so allow for the largest address there is.
                    walk.received(header, room.0.max(LONGEST_ADDRESS), result.map_or(u64::MAX, |_| walk.sent(header)));
                    walk.region(header.wrapping_add(MSGHDR), 4);
                }
                // The first message that was not received is one that has failed.
                messages(address, args[index + 1]).nth(total as usize).into_iter().for_each(|it| walk.credentials(it));
            }
            _ => {}
        }
    }
}

/// The address that a call which returned `result` sent its first datagram to, or received it from, if it gives one.
pub fn other_end(number: u32, args: &Args, result: i64, memory: &impl Memory) -> Option<Region> {
    let (address, length) = match number {
        _ if failed(result) => return None,
        nr::sendto => (args[4], u64::from(args[5] as u32)),
        nr::recvfrom if args[4] != 0 => (args[4], memory.number(args[5], 4)),
        nr::sendmsg | nr::recvmsg => (memory.number(args[1], 8), memory.number(args[1].wrapping_add(8), 4)),
        nr::sendmmsg | nr::recvmmsg if result > 0 => return other_end(nr::sendmsg, args, result, memory),
        _ => return None,
    };
    (address != 0 && length != 0).then_some(Region { address, length: length.min(LONGEST_ADDRESS) })
}

fn messages(first: u64, count: u64) -> impl Iterator<Item = u64> {
    (0..u64::from(count as u32).min(MOST_VECTORS)).map(move |index| first.wrapping_add(index * MMSGHDR))
}

struct Walk<'a, M> {
    memory: &'a M,
    visit: &'a mut dyn FnMut(Region),
}

impl<M: Memory> Walk<'_, M> {
    fn region(&mut self, address: u64, length: u64) {
        if address != 0 && length != 0 {
            (self.visit)(Region { address, length });
        }
    }

    fn field(&self, base: u64, offset: u64, bytes: u64) -> u64 {
        self.memory.number(base.wrapping_add(offset), bytes)
    }

    /// The first `total` bytes of an array of `iovec`.
    fn vector(&mut self, array: u64, count: u64, mut total: u64) {
        for index in 0..u64::from(count as u32).min(MOST_VECTORS) {
            if total == 0 {
                break;
            }
            let length = self.field(array, index * IOVEC + 8, 8).min(total);
            self.region(self.field(array, index * IOVEC, 8), length);
            total -= length;
        }
    }

    /// The first `total` bytes of the data of a `msghdr`.
    fn payload(&mut self, header: u64, total: u64) {
        self.vector(self.field(header, 16, 8), self.field(header, 24, 8), total);
    }

    /// The `msg_len` of a `mmsghdr`.
    fn sent(&self, header: u64) -> u64 {
        self.field(header, MSGHDR, 4)
    }

    /// A Unix stream that passes credentials writes them to the control buffer even when it has nothing to read.
    fn credentials(&mut self, header: u64) {
        const MOST: u64 = 256;
        self.region(self.field(header, 32, 8), self.field(header, 40, 8).min(MOST));
    }

    fn received(&mut self, header: u64, name_room: u64, total: u64) {
        self.payload(header, total);
        self.region(self.field(header, 0, 8), name_room.min(self.field(header, 8, 4)));
        self.region(self.field(header, 32, 8), self.field(header, 40, 8));
        // The name's length, then the control data's length and the flags.
        self.region(header.wrapping_add(8), 4);
        self.region(header.wrapping_add(40), 12);
    }
}
