//! Buffers for calls that block.
//!
//! Such a call ends while another task has the turn. If the kernel wrote the results where the program asked, that task
//! could see them at a moment that replay cannot find. So they go to scratch memory, and are copied once the caller has
//! the turn again.

use std::ops::Range;

use cordon_abi::{Args, IOVEC, MMSGHDR, MSGHDR, Role, Room, Shape, nr, outputs};
use cordon_tracee::Memory;

use super::step::Step;
use cordon_monitor::Result;
use cordon_monitor::layout::SCRATCH;

const SMALLEST: u64 = 1 << 18;
/// No call moves more.
const LARGEST: u64 = 1 << 31;
const MOST_VECTORS: u64 = 1024;

/// The scratch memory of an address space.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// How much of [`SCRATCH`] has been handed out.
    used: u64,
    /// Left by tasks that have ended.
    pub free: Vec<Range<u64>>,
}

/// One buffer of the program's, and its stand-in.
#[derive(Debug)]
struct Moved {
    scratch: u64,
    home: u64,
    length: u64,
    /// What the stand-in was filled with, if the kernel reads it or may leave part of it alone.
    before: Option<Vec<u8>>,
}

/// A call's arguments, changed so that all its output goes to scratch memory.
#[derive(Debug)]
pub struct Relocation {
    pub args: Args,
    moved: Vec<Moved>,
    /// Buffers that must be filled grow up from the start of the block, and the others down from its end.
    block: Range<u64>,
    filled: Vec<u8>,
    unfilled: u64,
}

impl Relocation {
    fn plan(shape: &Shape, args: &Args, room: Room, memory: &Memory, block: Range<u64>) -> Self {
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
                    headers.chunks_mut(MMSGHDR as usize).for_each(|header| plan.message(header, memory));
                }),
                _ => continue,
            };
        }
        plan
    }

    pub fn is_needed(&self) -> bool {
        !self.moved.is_empty()
    }

    fn size(&self) -> u64 {
        self.filled.len() as u64 + self.unfilled
    }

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

    /// A stand-in with the same content, but for what `edit` changes. Bad memory stays, for the kernel to refuse.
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
            vector.chunks_mut(IOVEC as usize).for_each(|entry| plan.repoint(entry, 0, word(entry, 8)));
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

impl Step<'_, '_> {
    /// Sets up scratch memory for a call. `None` if the task had to back off, to be given more.
    pub fn relocate(&mut self, shape: &Shape, args: &Args, room: Room) -> Result<Option<Relocation>> {
        if self.task.scratch.is_empty() {
            self.task.scratch = self.space.scratch.free.pop().unwrap_or_default();
        }
        let block = self.task.scratch.clone();
        let plan = Relocation::plan(shape, args, room, &self.space.memory, block.clone());
        let fits = plan.size() <= block.end - block.start;
        if fits && (plan.filled.is_empty() || self.space.memory.write(block.start, &plan.filled)) {
            return Ok(Some(plan));
        }

        self.back_off();
        if !block.is_empty() {
            self.inject("free scratch memory", nr::munmap, &[block.start, block.end - block.start])?;
        }
        let size = plan.size().next_power_of_two().max(SMALLEST);
        let wanted = SCRATCH.start + self.space.scratch.used % (SCRATCH.end - SCRATCH.start - size);
        self.space.scratch.used += size;
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
        let start = self.inject("map scratch memory", nr::mmap, &[wanted, size, protection, flags, !0, 0])?;
        self.task.scratch = start..start + size;
        Ok(None)
    }
}
