//! What the recorder remembers of a wait.

use cordon_abi::{Args, Memory as _};
use cordon_monitor::Result;
use cordon_tracee::Memory;

/// A syscall that was cut short, and that the task's next one repeats.
#[derive(Clone, Copy, Debug)]
pub struct CutWait {
    /// When it began, or 0 if it can have no time limit.
    pub since: u64,
    /// What the kernel returned: a failure, or how much the agent had moved.
    pub result: i64,
    /// The task has been stopped since, which ends some waits for an untraced one too.
    pub was_stopped: bool,
}

impl CutWait {
    /// Whether data has moved of which the log and the program have yet to be told.
    pub fn has_moved_data(&self) -> bool {
        self.result > 0
    }
}

/// The wait of a syscall that is under way.
#[derive(Debug, Default)]
pub struct Wait {
    /// When the program first made the syscall, if that was before this attempt.
    pub since: Option<u64>,
    /// The time limit that the recorder keeps, since the kernel's has started again.
    pub limit: Option<Limit>,
    /// How much control data a `recvmsg` has room for. The kernel overwrites that.
    pub control_room: u64,
    pub transfer: Option<Box<Transfer>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub deadline: u64,
    /// What the syscall then returns, if it has done nothing.
    pub result: i64,
}

/// A syscall that has moved part of its data.
#[derive(Debug)]
pub struct Transfer {
    /// Its arguments as the kernel has them, which may point to scratch memory.
    pub args: Args,
    /// What it would return if it ended here.
    pub done: u64,
    /// The piece that is in the kernel, and since when.
    pub piece: Option<(Piece, u64)>,
}

impl Transfer {
    /// Takes the result of the piece, if there is one. If that has come back short, returns when it began.
    pub fn settle(&mut self, result: i64, memory: &Memory) -> Result<Option<u64>> {
        let Some((piece, began)) = self.piece.take() else { return Ok(None) };
        let moved = u64::try_from(result).unwrap_or(0);
        for edit in piece.edits.iter().filter(|edit| moved == 0 || !edit.is_output) {
            memory.force(edit.address, &edit.old)?;
        }
        match piece.credit {
            Credit::Total => self.done += moved,
            Credit::Instead => self.done = self.done.max(moved),
            Credit::Message(at) => memory.force(at, &((memory.number(at, 4) + moved) as u32).to_le_bytes())?,
        }
        Ok((moved < piece.length).then_some(began))
    }
}

/// A syscall that moves more of a transfer's data.
#[derive(Debug)]
pub struct Piece {
    pub number: u32,
    pub args: Args,
    /// What it returns if it moves all that it is asked to.
    pub length: u64,
    pub credit: Credit,
    /// The memory that is changed for its sake.
    pub edits: Vec<Edit>,
}

/// What a piece's result counts towards.
#[derive(Clone, Copy, Debug)]
pub enum Credit {
    Total,
    /// It looks at the same data again, so its result is the total.
    Instead,
    /// The `msg_len` at this address.
    Message(u64),
}

#[derive(Debug)]
pub struct Edit {
    pub address: u64,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
    /// If the piece succeeds, the kernel has put a result here.
    pub is_output: bool,
}
