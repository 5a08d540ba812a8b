//! What a variant asks of the kernel, in a form that does not depend on where its memory is.

use std::ops::Range;

use cordon_abi::{Args, Form, IOVEC, LONGEST_ADDRESS, MMSGHDR, MSGHDR, PAGE, Region, Role, Room, Shape, Size};
use cordon_abi::{Memory as _, nr, outputs, row};
use cordon_log::Hash;
use cordon_tracee::Memory;

use crate::feed::LeaderRecord;
use crate::futex;
use crate::pointers::is_pointer;

/// Data is read in pieces of this size, and only the hashes of all but the first are kept.
const PIECE: u64 = 1 << 20;
/// The kernel's limits on vectors, on one string, and on all the strings of an exec.
const MOST_VECTORS: u64 = 1024;
const LONGEST_TEXT: usize = 32 * PAGE as usize;
const MOST_TEXT: usize = 6 << 20;

/// What variants must agree on in one argument.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Argument {
    pub value: u64,
    /// What it points to.
    pub content: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub number: u32,
    pub args: Args,
    pub shape: Shape,
    pub arguments: [Argument; 6],
    /// The fields, usually pointers, that the kernel is to keep and hand back.
    pub kept_fields: Vec<u64>,
    /// All that the kernel may write.
    pub buffers: Vec<(Role, Region)>,
}

impl Request {
    fn bare(number: u32, args: Args) -> Self {
        let shape = shape_of(number, &args);
        let argument = |index: usize| Argument { value: shape.roles[index].compared(args[index]), content: Vec::new() };
        Self {
            number,
            args,
            shape,
            arguments: std::array::from_fn(argument),
            kept_fields: Vec::new(),
            buffers: Vec::new(),
        }
    }

    /// Reads all that the kernel would, from the memory of a stopped variant.
    pub fn read(number: u32, args: Args, memory: &Memory) -> Self {
        let mut request = Self::bare(number, args);
        let Self { shape, arguments, kept_fields, buffers, .. } = &mut request;
        for (index, argument) in arguments.iter_mut().enumerate().filter(|(index, _)| args[*index] != 0) {
            let mut reader = Reader { memory, content: &mut argument.content, kept_fields };
            reader.argument(number, shape.roles[index], index, &args);
        }
        for index in futex::free_arguments(number, &args) {
            arguments[*index] = Argument::default();
        }
        outputs(shape, &args, Room::before(shape, &args, memory), None, memory, &mut |role, it| {
            buffers.push((role, it))
        });
        request
    }

    /// A request of the leader's, as far as its agent's record tells.
    pub fn recorded(leaders: &LeaderRecord) -> Self {
        let mut request = Self::bare(leaders.record.number, leaders.record.args);
        if let Some(index) = request.shape.position(Role::Path) {
            request.arguments[index].content = leaders.name.to_vec();
        }
        request
    }

    pub fn agrees(&self, other: &Self) -> bool {
        self.number == other.number && self.arguments == other.arguments
    }

    /// The index of each argument in which the same syscall differs.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = usize> + 'a {
        (0..self.arguments.len()).filter(|index| self.arguments[*index] != other.arguments[*index])
    }
}

/// What a syscall reads and writes. One that the recorder refuses touches nothing.
pub fn shape_of(number: u32, args: &Args) -> Shape {
    row(number).and_then(|row| row.shape(args).ok()).unwrap_or(Shape::PLAIN)
}

fn word(bytes: &[u8], offset: usize) -> u64 {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |word| u64::from_le_bytes(*word))
}

struct Reader<'a> {
    memory: &'a Memory,
    content: &'a mut Vec<u8>,
    kept_fields: &'a mut Vec<u64>,
}

impl Reader<'_> {
    fn argument(&mut self, number: u32, role: Role, index: usize, args: &Args) {
        let (address, next) = (args[index], args.get(index + 1).copied().unwrap_or(0));
        let count = u64::from(next as u32).min(MOST_VECTORS);
        match role {
            Role::Path | Role::Text => self.content.extend(self.memory.string(address, LONGEST_TEXT)),
            Role::Texts => self.texts(address),
            Role::Peer => self.peer(address, next),
            Role::Given(_) if number == nr::epoll_ctl && args[1] as i32 == libc::EPOLL_CTL_DEL => {}
            Role::Given(_) if number == nr::setsockopt && attaches_filter(args) => {
                let (count, start) = (self.memory.number(address, 2), self.memory.number(address.wrapping_add(8), 8));
                self.data(vec![span(start, 8 * count)]);
            }
            Role::Given(size) | Role::In(size) | Role::InOut(size) => match size.form() {
                Some(form) => self.structures(form, address, size.bytes(args, None)),
                None if matches!(size, Size::Loose(_)) => {}
                None => self.data(vec![span(address, size.bytes(args, None))]),
            },
            Role::OutSized | Role::OutOption => self.content.extend(self.memory.bytes(next, 4)),
            Role::OutIndirect => self.content.extend(self.memory.bytes(address, 4)),
            Role::InVec => self.data(self.vector(address, count)),
            Role::OutVec => self.lengths(self.vector(address, count)),
            Role::InMessage | Role::OutMessage => self.message(address, role == Role::InMessage),
            Role::InMessages | Role::OutMessages => {
                for index in 0..count {
                    self.message(address.wrapping_add(index * MMSGHDR), role == Role::InMessages);
                }
            }
            _ => {}
        }
    }

    fn texts(&mut self, array: u64) {
        let texts = (0..).map_while(|index: u64| self.memory.word(array.wrapping_add(8 * index)).filter(|it| *it != 0));
        for text in texts {
            if self.content.len() > MOST_TEXT {
                break;
            }
            self.content.extend(self.memory.string(text, LONGEST_TEXT).into_iter().chain([0]));
        }
    }

    /// Takes a socket's address, without its padding.
    fn peer(&mut self, address: u64, length: u64) {
        let mut bytes = self.memory.bytes(address, u64::from(length as u32).min(LONGEST_ADDRESS));
        match (bytes.first().map(|family| i32::from(*family)), bytes.get(2..)) {
            (Some(libc::AF_UNIX), Some(name @ [1..=u8::MAX, ..])) => {
                bytes.truncate(2 + name.iter().take_while(|byte| **byte != 0).count());
            }
            (Some(libc::AF_INET), _) => bytes.truncate(8),
            (Some(libc::AF_NETLINK), Some([_, _, ..])) => bytes[2..4].fill(0),
            (Some(libc::AF_UNSPEC), _) => bytes.truncate(2),
            _ => {}
        }
        self.content.extend(bytes);
    }

    fn structures(&mut self, form: Form, address: u64, length: u64) {
        for structure in self.memory.bytes(address, length.min(16 * PIECE)).chunks_exact(form.size() as usize) {
            for (offset, length) in form.data() {
                self.content.extend(&structure[*offset..][..*length]);
            }
            for field in form.pointers().iter().map(|offset| word(structure, *offset)) {
                self.content.extend(if is_pointer(field) { u32::MAX } else { field as u32 }.to_le_bytes());
                self.kept_fields.push(field);
            }
        }
    }

    fn vector(&self, array: u64, count: u64) -> Vec<Range<u64>> {
        let entries = self.memory.bytes(array, count.min(MOST_VECTORS) * IOVEC);
        entries.chunks_exact(IOVEC as usize).map(|entry| span(word(entry, 0), word(entry, 8))).collect()
    }

    fn lengths(&mut self, ranges: Vec<Range<u64>>) {
        self.content.extend(ranges.into_iter().flat_map(|range| (range.end - range.start).to_le_bytes()));
    }

    fn message(&mut self, address: u64, is_sent: bool) {
        let header = self.memory.bytes(address, MSGHDR);
        let part = |start, length: u64| span(word(&header, start), if word(&header, start) == 0 { 0 } else { length });
        let (name, control) = (part(0, word(&header, 8) as u32 as u64), part(32, word(&header, 40).min(PIECE)));
        let mut vector = self.vector(word(&header, 16), word(&header, 24));
        if !is_sent {
            vector.extend([name, control]);
            return self.lengths(vector);
        }
        self.data(vector);
        self.peer(name.start, name.end - name.start);
        // Each `cmsghdr` begins with its length, and is padded to eight bytes.
        let control = self.memory.bytes(control.start, control.end - control.start);
        let mut rest = &control[..];
        while let Some(message) = rest.get(..word(rest, 0) as usize).filter(|message| !message.is_empty()) {
            self.content.extend(message);
            rest = rest.get(message.len().next_multiple_of(8)..).unwrap_or_default();
        }
    }

    /// Takes the bytes of `ranges`, as far as they are readable.
    fn data(&mut self, mut ranges: Vec<Range<u64>>) {
        // No syscall moves more than 2 GiB.
        for index in 0..(1 << 31) / PIECE {
            let mut length = 0;
            let take = |range: &mut Range<u64>| {
                let taken = span(range.start, (range.end - range.start).min(PIECE - length));
                (length, range.start) = (length + (taken.end - taken.start), taken.end);
                Some(taken).filter(|taken| !taken.is_empty())
            };
            let piece = Vec::from_iter(ranges.iter_mut().filter_map(take));
            let start = self.content.len();
            self.content.resize(start + length as usize, 0);
            let count = if length == 0 {
                0
            } else {
                cordon_tracee::defer(self.memory.gather(&piece, &mut self.content[start..])).unwrap_or(0)
            };
            self.content.truncate(start + count);
            if count != 0 && (index != 0 || start as u64 > PIECE) {
                let hash = Hash::of(&self.content[start..]);
                self.content.splice(start.., hash.0);
            }
            if (count as u64) < PIECE {
                break;
            }
        }
    }
}

fn span(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}

/// Whether a `setsockopt` attaches a filter, which is given as a count and a pointer.
fn attaches_filter(args: &Args) -> bool {
    args[1] as i32 == libc::SOL_SOCKET
        && matches!(args[2] as i32, libc::SO_ATTACH_FILTER | libc::SO_ATTACH_REUSEPORT_CBPF)
}
