//! Looking at the process as the program knew it, without the recorder's stubs.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cordon_abi::Args;
use cordon_base::OrLog;
use cordon_log::Hash;
use cordon_log::schema::{Act, Data, Event, Part};
use cordon_monitor::Result;
use cordon_monitor::arch::call_site::STUB_BYTES;
use cordon_monitor::arch::instructions;
use cordon_monitor::layout::Backing;
use cordon_tracee::Register::{Rip, Rsp};
use cordon_tracee::{Doing, Extended, Memory, Registers, Watch};
use iced_x86::Code;

use crate::engine::{Paused, Resources};

/// The most words on a new program's stack that are searched for its auxiliary vector.
const MOST_START_WORDS: u64 = 1 << 20;

/// What exec told the program of itself.
#[derive(Default)]
pub struct Image {
    program: Vec<u8>,
    auxv: Vec<u8>,
}

impl Image {
    /// Just after the event from which `stream` starts.
    pub fn of(event: &Event, stream: u32, paused: &Paused) -> Self {
        let saved = event.parts().find_map(|part| match part {
            Part::Space(space) if space.stream == stream => Some(space),
            _ => None,
        });
        if let Some(space) = saved {
            return Self { program: space.program.clone(), auxv: space.auxv.clone() };
        }
        let Some(Act::Begin(begin)) = event.acts().next() else { return Self::default() };
        let stack = paused.process.memory.bytes(paused.stopped.registers[Rsp], 8 * MOST_START_WORDS);
        // After the count, the arguments and the environment each end with a zero.
        let vector = stack.as_chunks::<8>().0.get(1..).unwrap_or_default().splitn(3, |word| *word == [0; 8]).nth(2);
        let entries = vector.unwrap_or_default().chunks_exact(2).take_while(|entry| entry[0] != [0; 8]);
        let auxv = entries.flat_map(<[[u8; 8]]>::as_flattened).copied().chain([0; 16]).collect();
        Self { program: begin.program.clone(), auxv }
    }
}

/// A mapping.
#[derive(Clone, Debug)]
pub struct Region<'a> {
    pub range: Range<u64>,
    pub protection: i32,
    pub offset: u64,
    /// The file's name in the box, or nothing.
    pub path: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub(super) paused: &'a Paused,
    /// The task that runs next, if it is this process's.
    pub(super) next_task: Option<u32>,
    pub(super) image: &'a Image,
    pub(super) resources: &'a Resources,
}

impl<'a> View<'a> {
    pub fn program(self) -> &'a [u8] {
        &self.image.program
    }

    pub fn auxv(self) -> &'a [u8] {
        &self.image.auxv
    }

    pub fn memory(self) -> &'a Memory {
        &self.paused.process.memory
    }

    pub fn value(self, watch: Watch) -> Option<u64> {
        let (mut bytes, found) = ([0; 8], self.memory().code(watch.address, watch.length as usize));
        bytes.get_mut(..found.len())?.copy_from_slice(&found);
        (found.len() as u64 == watch.length).then(|| u64::from_le_bytes(bytes))
    }

    /// The pages that have been touched.
    pub fn resident(self) -> Result<Vec<Range<u64>>> {
        Ok(cordon_tracee::resident_pages(self.paused.process.tid)?)
    }

    /// The task that runs next, or else the one that ran last, and then the others in order.
    pub fn tasks(self) -> Vec<u32> {
        let first = self.next_task.unwrap_or(self.paused.process.current);
        let mut tasks = Vec::from_iter(self.paused.process.tasks().map(|(task, _)| task));
        tasks.sort_by_key(|task| (*task != first, *task));
        tasks
    }

    pub fn pid_of(self, task: u32) -> u32 {
        self.paused.process.pid_of(task)
    }

    /// A task's latest call, unless the agent has answered others since.
    pub fn call_of(self, task: u32) -> Option<(u32, Args)> {
        self.paused.process.tasks().find(|(it, _)| *it == task)?.1.call
    }

    /// A task at or just after a `syscall` that was moved to a stub is shown where that came from.
    pub fn registers(self, task: u32) -> Result<(Registers, Extended)> {
        let (mut registers, extended) = self.paused.registers_of(task)?;
        let here = registers[Rip];
        let before_call = || self.origin(here.wrapping_add(2)).map(|after| after - 2);
        registers[Rip] = self.origin(here).or_else(before_call).unwrap_or(here);
        Ok((registers, extended))
    }

    /// Whether a task's next instruction is one of the recorder's, and not even a copy of the program's.
    pub fn is_in_stub(self, task: u32) -> bool {
        let registers = self.paused.general_registers_of(task);
        registers.is_some_and(|it| self.has_stub_at(it[Rip]) && self.origin(it[Rip]).is_none())
    }

    fn has_stub_at(self, address: u64) -> bool {
        self.paused.process.layout.at(address).is_some_and(|mapping| mapping.has_stubs)
    }

    /// For the address after a stub's `syscall`, the address after the program's. One moved instruction and the jump
    /// back follow it.
    fn origin(self, after: u64) -> Option<u64> {
        let start = after.checked_sub(2).filter(|start| self.has_stub_at(*start))?;
        let code = self.memory().code(start, STUB_BYTES as usize);
        let [call, moved, jump] = Vec::from_iter(instructions(&code, start).take(3))[..] else { return None };
        let origin = jump.near_branch_target().checked_sub(moved.len() as u64).filter(|origin| *origin >= 2);
        origin.filter(|_| call.code() == Code::Syscall && jump.code() == Code::Jmp_rel32_64)
    }

    /// In order. The stack is as large as it has grown.
    pub fn regions(self) -> Result<Vec<Region<'a>>> {
        let areas = cordon_tracee::procfs::areas(self.paused.process.tid)?;
        let mut floor = 0;
        let regions = self.paused.process.layout.iter().map(|mapping| {
            let grown = areas.iter().filter(|_| mapping.grows_down).find(|it| it.range.contains(&mapping.range.start));
            let start = grown.map_or(mapping.range.start, |area| area.range.start.max(floor));
            floor = mapping.range.end;
            let path = mapping.path.as_deref().unwrap_or_default();
            Region { range: start..mapping.range.end, protection: mapping.protection, offset: mapping.offset, path }
        });
        Ok(regions.collect())
    }

    /// Up to `most` bytes from the start of an event's data.
    pub fn start_of(self, data: &Data, most: usize) -> Result<Vec<u8>> {
        if data.content.is_empty() {
            return Ok(data.bytes.iter().take(most).copied().collect());
        }
        let mut bytes = vec![0; data.length.min(most as u64) as usize];
        let file = self.resources.store.open(Hash::from_field(&data.content)?)?;
        let count = file.read_at(&mut bytes, data.offset).doing("read stored content")?;
        bytes.truncate(count);
        Ok(bytes)
    }

    /// The file that is mapped at an address, as it was recorded.
    pub fn file_at(self, address: u64) -> Option<File> {
        match self.paused.process.layout.at(address)?.backing {
            Backing::Content(hash) => self.resources.store.open(hash).or_log("open a mapped file"),
            Backing::Object(object) => self.resources.objects().get(&object)?.try_clone().or_log("open shared memory"),
            Backing::Zeros => None,
        }
    }
}
