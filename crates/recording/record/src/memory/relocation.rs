//! Moving a syscall's output buffers to a block of scratch memory, and its results back.
//!
//! The kernel must find bad memory wherever it would have, since what it does then depends on the file. So a buffer
//! that cannot be written stays where it is, and one that ends early gets the end of the block, which a guard page
//! follows.

use std::ops::Range;

use cordon_abi::{Args, IOVEC, LONGEST_ADDRESS, MMSGHDR, MOST_VECTORS, MSGHDR, Region, Role, Room, Shape, outputs};
use cordon_monitor::Result;
use cordon_monitor::layout::Layout;
use cordon_tracee::Memory;

use super::buffers::MOST_SPILLED;

/// No syscall moves more.
const LARGEST: u64 = 1 << 31;
/// A larger buffer that would have to be filled stays where it is.
const MOST_FILLED: u64 = 1 << 26;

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
    /// Which of `moved` ends early, and so is at the very end.
    cut: Option<usize>,
}

/// A syscall that is about to start, and its address space.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub shape: &'a Shape,
    pub args: &'a Args,
    pub room: Room,
    /// It may count bytes that it does not write.
    pub may_discard: bool,
    pub memory: &'a Memory,
    pub layout: &'a Layout,
}

impl Relocation {
    /// Plans the move without making it. The plan may need more room than `block` has.
    pub fn plan(request: Request, block: Range<u64>) -> Self {
        match Planner::run(request, block.clone(), None) {
            (plan, None) => plan,
            (_, cut_length) => Planner::run(request, block, cut_length).0,
        }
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
        let fill = |address, bytes: &[u8]| bytes.is_empty() || memory.write(address, bytes);
        let fill_cut = |cut: &Moved| cut.before.as_ref().is_none_or(|bytes| fill(cut.scratch, bytes));
        self.size() <= self.block.end - self.block.start
            && fill(self.block.start, &self.filled)
            && self.cut.is_none_or(|index| fill_cut(&self.moved[index]))
    }

    /// Gives the stand-ins the `done` bytes that an earlier attempt at the syscall has put in the program's buffers.
    pub fn copy_in(&self, shape: &Shape, room: Room, done: u64, memory: &Memory) -> Result<()> {
        let mut written = Vec::new();
        outputs(shape, &self.args, room, Some(done as i64), memory, &mut |_, region| written.push(region));
        for region in written {
            if let Some(moved) = self.moved.iter().find(|moved| moved.scratch == region.address) {
                memory.force(moved.scratch, &memory.bytes(moved.home, region.length.min(moved.length)))?;
            }
        }
        Ok(())
    }

    /// How large a block it needs.
    pub fn size(&self) -> u64 {
        self.filled.len() as u64 + self.unfilled
    }

    /// Copies what the kernel wrote to where the program wanted it, and shows `log` each piece. `read` gives what is in
    /// the program's own memory. Returns false if a buffer there turns out to be bad.
    pub fn copy_back(
        &mut self,
        shape: &Shape,
        room: Room,
        result: i64,
        memory: &Memory,
        read: &dyn Fn(Region) -> Vec<u8>,
        log: &mut dyn FnMut(u64, Vec<u8>),
    ) -> bool {
        let mut whole = true;
        outputs(shape, &self.args, room, Some(result), memory, &mut |role, region| {
            let holds = |it: &&mut Moved| (it.scratch..it.scratch + it.length).contains(&region.address);
            let Some(moved) = self.moved.iter_mut().find(holds) else { return log(region.address, read(region)) };
            let offset = region.address - moved.scratch;
            let home = Region { address: moved.home + offset, length: region.length.min(moved.length - offset) };
            let Some(bytes) = moved.news(offset, home.length, memory) else {
                // Data that was received belongs in the log even if the buffer held the same before.
                if !matches!(role, Role::InOut(_)) {
                    log(home.address, read(home));
                }
                return;
            };
            let is_written = memory.write(home.address, &bytes);
            whole &= is_written;
            log(home.address, if is_written { bytes } else { read(home) });
        });
        whole
    }

    /// Copies all else that the kernel has changed, as far as the program's memory still takes it.
    pub fn copy_back_changes(&mut self, memory: &Memory) {
        for moved in self.moved.iter_mut().filter(|moved| moved.before.is_some()) {
            if moved.news(0, moved.length, memory).is_some_and(|bytes| !memory.write(moved.home, &bytes)) {
                break;
            }
        }
    }
}

impl Moved {
    /// What part of the program's buffer is to hold, or `None` if the kernel has changed nothing there. A byte that it
    /// has left alone keeps whatever another task has written since.
    fn news(&mut self, offset: u64, length: u64, memory: &Memory) -> Option<Vec<u8>> {
        let after = memory.bytes(self.scratch + offset, length);
        let Some(before) = &mut self.before else { return Some(after) };
        let before = &mut before[offset as usize..][..after.len()];
        if *before == after {
            return None;
        }
        let mut merged = memory.bytes(self.home + offset, length);
        if merged == *before || merged.len() != after.len() {
            merged.clone_from(&after);
        } else {
            let changes = before.iter().zip(&after).zip(&mut merged).filter(|((old, new), _)| old != new);
            changes.for_each(|((_, new), byte)| *byte = *new);
        }
        before.copy_from_slice(&after);
        Some(merged)
    }
}

/// Puts a [`Relocation`] together.
struct Planner<'a> {
    request: Request<'a>,
    plan: Relocation,
    /// An earlier run has found bad memory, so the end of the block is set aside.
    expects_bad_memory: bool,
    /// If this run has found any, the length of the first buffer that ends early, or 0.
    cut_length: Option<u64>,
}

impl<'a> Planner<'a> {
    /// Returns the plan and its own `cut_length`. If there is one, the plan is good only if it was given that.
    fn run(request: Request<'a>, block: Range<u64>, cut_length: Option<u64>) -> (Relocation, Option<u64>) {
        let Request { shape, args, room, may_discard, .. } = request;
        let unfilled = cut_length.unwrap_or(0);
        let plan = Relocation { args: *args, moved: Vec::new(), block, filled: Vec::new(), unfilled, cut: None };
        let mut planner = Self { request, plan, expects_bad_memory: cut_length.is_some(), cut_length: None };
        for (index, (role, &home)) in shape.roles.iter().zip(args).enumerate().filter(|(_, (_, home))| **home != 0) {
            let count = || u64::from(args[index + 1] as u32).min(MOST_VECTORS);
            planner.plan.args[index] = match *role {
                Role::Out(size) if size.follows_result() => planner.output(home, size.bytes(args, None), may_discard),
                Role::Out(size) | Role::InOut(size) => planner.output(home, size.bytes(args, None), true),
                Role::OutSized => {
                    planner.plan.args[index + 1] = planner.output(args[index + 1], 4, true);
                    planner.output(home, room.bytes().min(LONGEST_ADDRESS), false)
                }
                Role::OutVec => planner.vector(home, count()),
                Role::OutMessage => planner.headers(home, MSGHDR),
                Role::InMessages => planner.output(home, count() * MMSGHDR, true),
                Role::OutMessages => planner.headers(home, count() * MMSGHDR),
                _ => continue,
            };
        }
        (planner.plan, planner.cut_length)
    }

    /// How much of a buffer can be written.
    fn writable(&mut self, home: u64, length: u64) -> u64 {
        let writable = self.request.layout.writable(home, length);
        if writable < length && self.cut_length.is_none_or(|it| it == 0) {
            self.cut_length = Some(writable);
        }
        writable
    }

    /// Makes a stand-in for a buffer, and returns the address to give the kernel. `must_fill` says that the kernel
    /// reads it, or may leave some of it alone.
    fn output(&mut self, home: u64, length: u64, must_fill: bool) -> u64 {
        let wanted = length.min(LARGEST);
        let length = self.writable(home, wanted);
        let is_cut = length < wanted;
        // More than that is either a mistake, which the kernel can judge in place, or more than it will write.
        let is_too_much = self.plan.size() > LARGEST || must_fill && length > MOST_FILLED;
        if length == 0 || is_too_much || is_cut && (self.plan.cut.is_some() || self.cut_length != Some(length)) {
            return home;
        }
        let is_filled = must_fill || self.expects_bad_memory && length <= MOST_SPILLED;
        let before = is_filled.then(|| self.request.memory.bytes(home, length));
        let plan = &mut self.plan;
        let scratch = match &before {
            Some(bytes) if (bytes.len() as u64) < length => return home,
            _ if is_cut => {
                plan.cut = Some(plan.moved.len());
                plan.block.end.wrapping_sub(length)
            }
            Some(bytes) => self.fill(bytes),
            None => {
                // Direct I/O wants its buffers aligned.
                plan.unfilled = (plan.unfilled + length).next_multiple_of(if length >= 512 { 4096 } else { 16 });
                plan.block.end.wrapping_sub(plan.unfilled)
            }
        };
        self.plan.moved.push(Moved { scratch, home, length, before });
        scratch
    }

    /// Finds a place for `bytes`, and returns its address.
    fn fill(&mut self, bytes: &[u8]) -> u64 {
        let filled = &mut self.plan.filled;
        let scratch = self.plan.block.start + filled.len() as u64;
        filled.extend(bytes);
        filled.resize(filled.len().next_multiple_of(16), 0);
        scratch
    }

    /// Makes a copy of an array of `iovec` that points to stand-ins. Bad memory stays, for the kernel to refuse.
    fn vector(&mut self, home: u64, count: u64) -> u64 {
        let mut vector = self.request.memory.bytes(home, count * IOVEC);
        if count == 0 || (vector.len() as u64) < count * IOVEC {
            return home;
        }
        for entry in vector.chunks_mut(IOVEC as usize) {
            self.repoint(entry, 0, word(entry, 8), self.request.may_discard);
        }
        self.fill(&vector)
    }

    /// The same, for a `msghdr` or an array of `mmsghdr` that is to receive.
    fn headers(&mut self, home: u64, length: u64) -> u64 {
        let mut headers = self.request.memory.bytes(home, self.request.layout.writable(home, length));
        if length == 0 || (headers.len() as u64) < length {
            return home;
        }
        for header in headers.chunks_mut(MMSGHDR as usize) {
            if word(header, 0) != 0 {
                self.repoint(header, 0, u64::from(word(header, 8) as u32).min(LONGEST_ADDRESS), false);
            }
            // The kernel skips the padding between control messages.
            if word(header, 32) != 0 {
                self.repoint(header, 32, word(header, 40), true);
            }
            let vector = self.vector(word(header, 16), word(header, 24).min(MOST_VECTORS));
            header[16..24].copy_from_slice(&vector.to_le_bytes());
        }
        let scratch = self.fill(&headers);
        self.plan.moved.push(Moved { scratch, home, length, before: Some(headers) });
        scratch
    }

    /// Moves the buffer that a structure points to at `offset`.
    fn repoint(&mut self, structure: &mut [u8], offset: usize, length: u64, must_fill: bool) {
        let scratch = self.output(word(structure, offset), length, must_fill);
        structure[offset..offset + 8].copy_from_slice(&scratch.to_le_bytes());
    }
}

fn word(structure: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| structure[offset + index]))
}
