//! Which syscalls move all their data unless a signal comes, and how to ask for the rest of it.

use cordon_abi::{Args, IOVEC, MMSGHDR, MOST_VECTORS, MSGHDR, Memory as _, Region, nr, socket};
use cordon_log::schema::FileKind;
use cordon_monitor::Result;
use cordon_tracee::{Doing, Memory};
use libc::{MSG_CTRUNC, MSG_DONTWAIT, MSG_FASTOPEN, MSG_NOSIGNAL, MSG_PEEK, MSG_WAITFORONE, SCM_RIGHTS, SOL_SOCKET};
use rustix::fs::OFlags;
use rustix::net::SocketType;
use rustix::net::sockopt::socket_type;

use super::state::{Credit, Edit, Piece};
use crate::current::Current;

/// The kernel's `MAX_RW_COUNT`.
const MOST_MOVED: u64 = 0x7fff_f000;
/// The offsets of the fields of `struct msghdr`.
const VECTOR: u64 = 16;
const VECTOR_LENGTH: u64 = 24;
const CONTROL: u64 = 32;
const CONTROL_LENGTH: u64 = 40;
const FLAGS: u64 = 48;

/// A syscall that has returned `done`, which is not 0.
#[derive(Clone, Copy)]
pub struct Remainder<'a> {
    pub number: u32,
    pub args: &'a Args,
    pub done: u64,
    /// How much control data it has room for, if it is `recvmsg`.
    pub control_room: u64,
}

impl Remainder<'_> {
    /// The syscall that comes next, if there is more to move. This is quick for a syscall that is whole, and leaves the
    /// dearer question to [`Self::would_wait`].
    pub fn next_piece(self, current: &Current) -> Option<Piece> {
        let Self { number, args: &[fd, second, third, ..], done, .. } = self;
        let (memory, flags) = (&current.space.memory, socket::flags(number, self.args));
        if flags & MSG_DONTWAIT as u64 != 0 {
            return None;
        }
        let file = || current.space.descriptors.status(fd as u32);
        let buffer = Region { address: second, length: third };
        let send = |rest: Region| match file()?.kind() {
            FileKind::Socket => Some(send_piece(fd, rest, flags)),
            _ => Some(piece(nr::write, [fd, rest.address, rest.length], rest.length)),
        };
        let read = |rest: Region| piece(nr::read, [fd, rest.address, rest.length], rest.length);
        let has_no_flags = || !matches!(number, nr::preadv2 | nr::pwritev2) || self.args[5] as u32 == 0;
        match number {
            nr::write | nr::sendto => {
                rest_of([buffer], done).filter(|_| file().is_some_and(|it| !it.is_regular())).and_then(send)
            }
            nr::writev | nr::pwritev2 if has_no_flags() && !file()?.is_regular() => {
                send(rest_of(vector(memory, second, third), done)?)
            }
            nr::sendmsg => send(rest_of(payload(memory, second), done)?),
            // A pipe takes what it has room for, and no more.
            nr::sendfile if file()?.kind() != FileKind::Pipe => {
                let length = rest_of([Region { address: 0, length: self.args[3] }], done)?.length;
                Some(piece(number, [fd, second, third, length], length))
            }
            nr::sendmmsg => {
                let last = second + (done - 1) * MMSGHDR;
                let Some(rest) = rest_of(payload(memory, last), memory.number(last + MSGHDR, 4)) else {
                    return self.later_messages();
                };
                Some(Piece { credit: Credit::Message(last + MSGHDR), ..send_piece(fd, rest, flags) })
            }
            nr::recvmmsg if flags & MSG_WAITFORONE as u64 == 0 => self.later_messages(),
            nr::recvfrom if socket::waits_for_all(number, self.args) => {
                let rest = rest_of([buffer], done)?;
                let (rest, credit) =
                    if flags & MSG_PEEK as u64 == 0 { (rest, Credit::Total) } else { (buffer, Credit::Instead) };
                Some(Piece { credit, ..piece(number, [fd, rest.address, rest.length, flags], rest.length) })
            }
            nr::recvmsg if socket::waits_for_all(number, self.args) && flags & MSG_PEEK as u64 == 0 => {
                self.rest_of_message(memory)
            }
            nr::read | nr::pread64 => {
                rest_of([buffer], done).filter(|_| file().is_some_and(|it| it.is_endless_device())).map(read)
            }
            nr::readv | nr::preadv | nr::preadv2 if has_no_flags() && file()?.is_endless_device() => {
                rest_of(vector(memory, second, third), done).map(read)
            }
            nr::getrandom => {
                let rest = rest_of([Region { address: fd, length: second }], done)?;
                Some(piece(number, [rest.address, rest.length, third], rest.length))
            }
            _ => None,
        }
    }

    /// Whether its descriptor is one on which the kernel goes on to the end.
    pub fn would_wait(self, current: &Current) -> Result<bool> {
        if self.number == nr::getrandom {
            return Ok(true);
        }
        let Some(file) = current.task.pidfd.descriptor(self.args[0] as u32)? else { return Ok(false) };
        if file.flags().contains(OFlags::NONBLOCK) {
            return Ok(false);
        }
        if !matches!(self.number, nr::recvfrom | nr::recvmsg) {
            return Ok(true);
        }
        let kind = file.as_socket().map(socket_type).transpose().doing("look at a socket")?;
        Ok(kind == Some(SocketType::STREAM))
    }

    fn later_messages(self) -> Option<Piece> {
        let [fd, first, count, flags, timeout, _] = *self.args;
        let left = u64::from(count as u32).min(MOST_VECTORS).checked_sub(self.done).filter(|left| *left > 0)?;
        Some(piece(self.number, [fd, first + self.done * MMSGHDR, left, flags, timeout], left))
    }

    /// Descriptors may come with any piece, so the same header is used, pointed at the rest of one buffer.
    fn rest_of_message(self, memory: &Memory) -> Option<Piece> {
        let header = self.args[1];
        let rest = rest_of(payload(memory, header), self.done).filter(|_| !has_descriptors(memory, header))?;
        let edit = |address: u64, words: &[u64], is_output| {
            let new = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
            Edit { address, old: memory.bytes(address, new.len() as u64), new, is_output }
        };
        let edits = vec![
            edit(header, &[0], false),
            edit(header + VECTOR_LENGTH, &[1], false),
            edit(header + CONTROL_LENGTH, &[self.control_room], true),
            edit(memory.number(header + VECTOR, 8), &[rest.address, rest.length], false),
        ];
        Some(Piece { edits, ..piece(self.number, *self.args, rest.length) })
    }
}

fn piece<const N: usize>(number: u32, args: [u64; N], length: u64) -> Piece {
    let args = std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
    Piece { number, args, length, credit: Credit::Total, edits: Vec::new() }
}

/// A send that has moved some data raises no SIGPIPE, and has made any connection that it was to make.
fn send_piece(fd: u64, rest: Region, flags: u64) -> Piece {
    let flags = flags & !(MSG_FASTOPEN as u64) | MSG_NOSIGNAL as u64;
    piece(nr::sendto, [fd, rest.address, rest.length, flags], rest.length)
}

/// What is left of the first buffer that `done` bytes have not used up.
fn rest_of(buffers: impl IntoIterator<Item = Region>, done: u64) -> Option<Region> {
    let (most, mut skipped) = (MOST_MOVED.checked_sub(done).filter(|most| *most > 0)?, done);
    for Region { address, length } in buffers {
        if skipped < length {
            return Some(Region { address: address.wrapping_add(skipped), length: most.min(length - skipped) });
        }
        skipped -= length;
    }
    None
}

/// The buffers of an array of `iovec`.
fn vector(memory: &Memory, array: u64, count: u64) -> Vec<Region> {
    let bytes = memory.bytes(array, u64::from(count as u32).min(MOST_VECTORS) * IOVEC);
    let entries = bytes.as_chunks::<8>().0.as_chunks::<2>().0.iter().map(|entry| entry.map(u64::from_le_bytes));
    entries.map(|[address, length]| Region { address, length }).collect()
}

/// The buffers of a `msghdr`. Their array and its length lie in it as the two words of an `iovec` do.
fn payload(memory: &Memory, header: u64) -> Vec<Region> {
    vector(memory, header + VECTOR, 1).first().map_or(Vec::new(), |it| vector(memory, it.address, it.length))
}

/// Whether a message has brought descriptors, at which a receive ends whatever its flags.
fn has_descriptors(memory: &Memory, header: u64) -> bool {
    const CONTROL_HEADER: u64 = 16;
    let (start, length) = (memory.number(header + CONTROL, 8), memory.number(header + CONTROL_LENGTH, 8));
    let mut offset = 0;
    while length.saturating_sub(offset) >= CONTROL_HEADER {
        let field = |at: u64, bytes| memory.number(start.wrapping_add(offset + at), bytes);
        if (field(8, 4) as i32, field(12, 4) as i32) == (SOL_SOCKET, SCM_RIGHTS) {
            return true;
        }
        offset = offset.saturating_add(u64::from(field(0, 8) as u32).max(CONTROL_HEADER).next_multiple_of(8));
    }
    memory.number(header + FLAGS, 4) as i32 & MSG_CTRUNC != 0
}
