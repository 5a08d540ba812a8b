//! A syscall that a task is in.

use cordon_abi::errno::{self, EFAULT};
use cordon_abi::{Args, Class, Role, Room, Shape, Traits, failed, nr, outputs, row};
use cordon_log::schema::{Act, Event};
use cordon_monitor::layout::{FileId, Layout};
use cordon_monitor::now;
use cordon_tracee::{Extended, Memory, Registers};
use rustix::fs::OFlags;

use crate::files::open_file::OpenFile;
use crate::memory::buffers::{Buffers, read_written};
use crate::memory::relocation::Relocation;
use crate::waits::state::Wait;

/// How long a write to standard output keeps the turn. If it ended without the turn, another thread could end the
/// process before the write is logged.
const OUTPUT_KEEPS_TURN: u64 = 2_000;
/// The same, for the opening of a file. That seldom waits, and a task that spins would get a whole slice for each.
const OPEN_KEEPS_TURN: u64 = 1_000;

#[derive(Debug)]
pub struct Syscall {
    pub number: u32,
    /// The arguments as the program gave them.
    pub args: Args,
    pub shape: Shape,
    /// How much the kernel may write to the buffers whose sizes are in memory.
    pub room: Room,
    pub buffers: Buffers,
    pub began: u64,
    pub may_block: bool,
    /// It would need scratch memory and has none, so it is interrupted when the turn is wanted.
    pub is_in_place: bool,
    pub wait: Wait,
    /// In lockstep, the leader makes it without its followers.
    pub is_leaders_alone: bool,
    /// The event of its entry, which waits for the outcome unless it has had to be logged already.
    pub entry_event: Option<Event>,
    /// The registers at its entry, for a checkpoint that another task takes meanwhile.
    pub entry_registers: Option<Box<(Registers, Extended)>>,
    pub relocation: Option<Relocation>,
    pub files: SyscallFiles,
    /// For `restart_syscall`, the syscall that it goes on with.
    pub continues: Option<Box<Syscall>>,
    /// For exec, what the kernel will write to the old address space if it succeeds.
    pub exit_writes: Vec<Act>,
}

/// The files that a syscall works on.
#[derive(Debug, Default)]
pub struct SyscallFiles {
    pub source: Option<OpenFile>,
    pub sink: Option<OpenFile>,
    /// Whether it has each, which stays known although the recorder keeps only some files open.
    pub has_source: bool,
    pub has_sink: bool,
    /// The file that it changes or moves by name, if that exists.
    pub named: Option<FileId>,
    /// The sink is standard output (1) or error (2).
    pub channel: Option<u32>,
    /// The shared object whose file the syscall changes.
    pub object: Option<u32>,
}

impl SyscallFiles {
    /// Whether there is a source that is no regular file.
    pub fn reads_stream(&self) -> bool {
        self.has_source && !self.source.as_ref().is_some_and(|source| source.status.is_regular())
    }
}

impl Syscall {
    pub fn new(number: u32, args: Args, shape: Shape) -> Box<Self> {
        Box::new(Self {
            number,
            args,
            shape,
            room: Room::default(),
            buffers: Buffers::default(),
            began: now(),
            may_block: shape.is(Traits::BLOCKS),
            is_in_place: false,
            wait: Wait::default(),
            is_leaders_alone: false,
            entry_event: None,
            entry_registers: None,
            relocation: None,
            files: SyscallFiles::default(),
            continues: None,
            exit_writes: Vec::new(),
        })
    }

    /// When the program first made it.
    pub fn waits_since(&self) -> u64 {
        self.wait.since.unwrap_or(self.began)
    }

    /// From when the turn may be taken from the task. Returns `None` if it keeps the turn to the end.
    pub fn gives_up_turn_from(&self) -> Option<u64> {
        self.may_block.then(|| match self.files.channel {
            Some(_) => self.began + OUTPUT_KEEPS_TURN,
            None if self.shape.position(Role::Path).is_some() => self.began + OPEN_KEEPS_TURN,
            None => 0,
        })
    }

    /// Whether it is timed at its entry, so that no event which saw its effect comes earlier in the log.
    pub fn is_timed_at_entry(&self) -> bool {
        self.shape.class != Class::Input && !self.shape.is(Traits::OPENS) && (!self.may_block || self.files.has_sink)
    }

    /// At its entry, finds all that it could write.
    pub fn measure(&mut self, memory: &Memory) {
        self.room = Room::before(&self.shape, &self.args, memory);
        self.buffers = Buffers::of(&self.shape, &self.args, self.room, memory);
    }

    /// Returns what the kernel wrote for the program, having copied it out of any scratch memory. If the program's own
    /// buffer turns out to be bad, `result` becomes `EFAULT`.
    pub fn collect_outputs(&mut self, result: &mut i64, memory: &Memory, layout: &Layout) -> Vec<Act> {
        let mut written = Vec::new();
        let mut log = |address, bytes: Vec<u8>| {
            if !bytes.is_empty() {
                written.push(Act::write(address, bytes));
            }
        };
        let read = |region| read_written(region, memory, layout);
        let may_have_spilled = self.buffers.may_have_spilled(*result, layout) || self.has_overrun(*result);
        if let Some(relocation) = &mut self.relocation {
            if !relocation.copy_back(&self.shape, self.room, *result, memory, &read, &mut log) {
                *result = errno::result(EFAULT);
            }
            if may_have_spilled {
                relocation.copy_back_changes(memory);
            }
        } else {
            outputs(&self.shape, &self.args, self.room, Some(*result), memory, &mut |_, it| log(it.address, read(it)));
        }
        if may_have_spilled {
            self.buffers.writable(layout).for_each(|it| log(it.address, read(it)));
        }
        written
    }

    /// Direct I/O reads whole blocks, and so writes more than it counts when it meets the end of a file.
    fn has_overrun(&self, result: i64) -> bool {
        let is_direct = |file: &OpenFile| file.status.is_regular() && file.flags().contains(OFlags::DIRECT);
        (1..self.buffers.total() as i64).contains(&result) && self.files.source.as_ref().is_some_and(is_direct)
    }
}

/// Whether a syscall that has ended did more than a polling thread does.
pub fn is_progress(number: u32, shape: &Shape, result: i64) -> bool {
    match number {
        nr::futex => shape.class == Class::Effect && result > 0 || shape.position(Role::Lock).is_some(),
        nr::tgkill | nr::kill => true,
        _ if shape.position(Role::Sink).is_some() => true,
        _ if failed(result) => false,
        // A poller may read, but it finds nothing.
        _ if shape.position(Role::Source).is_some() => result > 0,
        _ => shape.is(Traits::OPENS) || matches!(shape.class, Class::Mapping | Class::Connection),
    }
}

/// The arguments that a syscall has, of the six that it could.
pub fn logged_args(number: u32, args: &Args) -> Vec<u64> {
    args[..row(number).map_or(0, |row| row.params.len())].to_vec()
}
