//! Moving a syscall's output buffers to a block of scratch memory, and its results back.

use std::ops::Range;

use cordon_abi::{Args, IOVEC, MMSGHDR, MSGHDR, Role, Room, Shape, outputs};
use cordon_tracee::Memory;

/// No syscall moves more.
const LARGEST: u64 = 1 << 31;
const MOST_VECTORS: u64 = 1024;

/// One buffer of the program's, and its stand-in.
#[derive(Debug)]
struct Moved {
    scratch: u64,
    home: u64,
    length: u64,
    /// What the stand-in was filled with, if the kernel reads it or may leave part of it alone.
    before: Option<Vec<u8>>,
}

/// A syscall's arguments, changed so that all its output goes to scratch memory.
#[derive(Debug)]
pub struct Relocation {
    args: Args,
    moved: Vec<Moved>,
    /// Buffers that must be filled grow up from the start of the block, and the others down from its end.
    block: Range<u64>,
    filled: Vec<u8>,
    unfilled: u64,
}

impl Relocation {
    /// Plans the move without making it. The plan may need more room than `block` has.
    pub fn plan(shape: &Shape, args: &Args, room: Room, memory: &Memory, block: Range<u64>) -> Self {
        let mut plan = Self { args: *args, moved: Vec::new(), block, filled: Vec::new(), unfilled: 0 };
        for (index, (role, &home)) in shape.roles.iter().zip(args).enumerate().filter(|(_, (_, home))| **home != 0) {
            let count = || u64::from(args[index + 1] as u32).min(MOST_VECTORS);
            plan.args[index] = match *role {
                Role::Out(size) if size.follows_result() => plan.empty(home, size.bytes(args, None)),
                Role::Out(size) | Role::InOut(size) => plan.copy(home, size.bytes(args, None), memory, |_, _| {}),
                Role::OutSized if args[index + 1] != 0 => {
                    plan.args[index + 1] = plan.copy(args[index + 1], 4, memory, |_, _| {});
                    plan.empty(home, room.bytes())
                }
                Role::OutVec => plan.vector(home, count(), memory),
                Role::OutMessage => plan.copy(home, MSGHDR, memory, |plan, header| plan.message(header, memory)),
                Role::InMessages => plan.copy(home, count() * MMSGHDR, memory, |_, _| {}),
                Role::OutMessages => plan.copy(home, count() * MMSGHDR, memory, |plan, headers| {
                    for header in headers.chunks_mut(MMSGHDR as usize) {
                        plan.message(header, memory);
                    }
                }),
                _ => continue,
            };
        }
        plan
    }

    pub fn is_needed(&self) -> bool {
        !self.moved.is_empty()
    }

    /// The arguments to give the kernel.
    pub fn args(&self) -> &Args {
        &self.args
    }

    /// Writes the stand-ins that the kernel reads. Returns false if the block is too small, or has been unmapped.
    pub fn fill_block(&self, memory: &Memory) -> bool {
        let fits = self.size() <= self.block.end - self.block.start;
        fits && (self.filled.is_empty() || memory.write(self.block.start, &self.filled))
    }

    /// How large a block it needs.
    pub fn size(&self) -> u64 {
        self.filled.len() as u64 + self.unfilled
    }

    /// Makes a stand-in that the kernel only writes, and returns its address.
    fn empty(&mut self, home: u64, length: u64) -> u64 {
        // More than that is either a mistake, which the kernel can judge in place, or more than it will write.
        if home == 0 || length == 0 || self.unfilled > LARGEST {
            return home;
        }
        let length = length.min(LARGEST);
        // Direct I/O wants its buffers aligned.
        let alignment = if length >= 512 { 4096 } else { 16 };
        self.unfilled = (self.unfilled + length).next_multiple_of(alignment);
        let scratch = self.block.end.wrapping_sub(self.unfilled);
        self.moved.push(Moved { scratch, home, length, before: None });
        scratch
    }

    /// Makes a stand-in with the same content, but for what `edit` changes. Bad memory stays, for the kernel to refuse.
    fn copy(&mut self, home: u64, length: u64, memory: &Memory, edit: impl FnOnce(&mut Self, &mut [u8])) -> u64 {
        let mut bytes = memory.bytes(home, length.min(1 << 26));
        if length == 0 || (bytes.len() as u64) < length {
            return home;
        }
        edit(self, &mut bytes);
        let scratch = self.block.start + self.filled.len() as u64;
        self.filled.extend(&bytes);
        self.filled.resize(self.filled.len().next_multiple_of(16), 0);
        self.moved.push(Moved { scratch, home, length, before: Some(bytes) });
        scratch
    }

    fn vector(&mut self, home: u64, count: u64, memory: &Memory) -> u64 {
        self.copy(home, count * IOVEC, memory, |plan, vector| {
            for entry in vector.chunks_mut(IOVEC as usize) {
                plan.repoint(entry, 0, word(entry, 8));
            }
        })
    }

    fn message(&mut self, header: &mut [u8], memory: &Memory) {
        self.repoint(header, 0, word(header, 8) & 0xffff);
        self.repoint(header, 32, word(header, 40));
        let vector = self.vector(word(header, 16), word(header, 24).min(MOST_VECTORS), memory);
        header[16..24].copy_from_slice(&vector.to_le_bytes());
    }

    /// Moves the buffer that a structure points to at `offset`.
    fn repoint(&mut self, structure: &mut [u8], offset: usize, length: u64) {
        let scratch = self.empty(word(structure, offset), length);
        structure[offset..offset + 8].copy_from_slice(&scratch.to_le_bytes());
    }

    /// Copies what the kernel wrote to where the program wanted it, and shows `log` each piece. Returns false if the
    /// program's own buffer turns out to be bad.
    pub fn copy_back(
        &mut self,
        shape: &Shape,
        room: Room,
        result: i64,
        memory: &Memory,
        log: &mut dyn FnMut(u64, Vec<u8>),
    ) -> bool {
        let mut whole = true;
        outputs(shape, &self.args, room, Some(result), memory, &mut |_, region| {
            let holds = |it: &&mut Moved| (it.scratch..it.scratch + it.length).contains(&region.address);
            let Some(moved) = self.moved.iter_mut().find(holds) else {
                return log(region.address, memory.read(region));
            };
            let offset = region.address - moved.scratch;
            let bytes = memory.bytes(region.address, region.length.min(moved.length - offset));
            if let Some(before) = moved.before.as_mut().map(|it| &mut it[offset as usize..][..bytes.len()]) {
                if *before == bytes {
                    return;
                }
                before.copy_from_slice(&bytes);
            }
            let home = moved.home.wrapping_add(offset);
            if memory.write(home, &bytes) {
                log(home, bytes);
            } else {
                whole = false;
                log(home, memory.bytes(home, bytes.len() as u64));
            }
        });
        whole
    }
}

fn word(structure: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| structure[offset + index]))
}
