//! The agent of one address space, and its control block.

use std::mem::offset_of;

use cordon_abi::agent::{BAIL, CODE, CONTROL, Control, DATA, ENTRY, RING, RING_SIZE, UNTRACED_CALL, mode};
use cordon_monitor::arch::{RegistersExt, SYSCALL_BYTES, direct_handler};
use cordon_monitor::ring::next_record;
use cordon_monitor::{Result, now};
use cordon_tracee::{Memory, Registers};

pub const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.bin"));
const _: () = assert!(IMAGE.len() as u64 <= DATA - CODE);

/// Where a task stands that is in a syscall of the agent's.
pub const AFTER_UNTRACED_CALL: u64 = UNTRACED_CALL + SYSCALL_BYTES;

const MODE: u64 = CONTROL + offset_of!(Control, mode) as u64;
const HEAD: u64 = CONTROL + offset_of!(Control, head) as u64;
const WAITING_SINCE: u64 = CONTROL + offset_of!(Control, waiting_since) as u64;

#[derive(Clone, Debug, Default)]
pub struct Agent {
    is_present: bool,
    mode: u32,
    /// How much of the ring has been read, and when it was last looked at.
    read: u32,
    last_read: u64,
    /// It has been told to bail out since the ring was last emptied.
    has_bailed: bool,
}

/// What is new in a ring.
pub enum Reading {
    Nothing,
    /// The head is one that the agent cannot have written.
    Corrupt,
    Records {
        bytes: Vec<u8>,
        /// The records were made between these two times.
        since: u64,
        until: u64,
    },
}

/// Writes to the agent's data. That is always mapped, so only a process that has gone can miss this, and any other
/// failure is deferred to the next resume.
pub fn write_data(memory: &Memory, address: u64, bytes: &[u8]) {
    let _ = memory.write(address, bytes);
}

/// When the wait began that a task is in inside the agent, in nanoseconds, or 0 if there is none.
pub fn waiting_since(memory: &Memory) -> u64 {
    memory.word(WAITING_SINCE).unwrap_or(0)
}

impl Agent {
    /// Puts the agent in a new address space, which must have cordon's zone. It starts switched off.
    pub fn install(&mut self, memory: &Memory) -> Result<()> {
        memory.force(CODE, IMAGE)?;
        self.is_present = true;
        Ok(())
    }

    /// This is false in a strict recording, and once the program has been caught scribbling on the ring.
    pub fn is_present(&self) -> bool {
        self.is_present
    }

    pub fn is_on(&self) -> bool {
        self.mode != mode::OFF
    }

    pub fn set_mode(&mut self, memory: &Memory, mode: u32) {
        if std::mem::replace(&mut self.mode, mode) != mode {
            write_data(memory, MODE, &mode.to_le_bytes());
        }
    }

    /// Makes a running task bring its next syscall to the recorder.
    pub fn switch_off(&mut self, memory: &Memory) {
        self.set_mode(memory, mode::OFF);
    }

    /// Switches it off for good.
    pub fn disable(&mut self, memory: &Memory) {
        self.switch_off(memory);
        self.is_present = false;
    }

    /// Whether [`Self::reset`] would change more than the mode.
    pub fn needs_reset(&self) -> bool {
        self.read != 0 || self.has_bailed
    }

    /// Empties the ring and sets the mode. The ring must have been drained, and no task may be in the agent.
    pub fn reset(&mut self, memory: &Memory, mode: u32) {
        (self.mode, self.read, self.has_bailed) = (mode, 0, false);
        let mut control = [0; size_of::<Control>()];
        control[offset_of!(Control, mode)..][..4].copy_from_slice(&mode.to_le_bytes());
        write_data(memory, CONTROL, &control);
    }

    /// Keeps a running task from starting to wait in the agent, and returns whether it already has.
    pub fn forbid_waiting(&mut self, memory: &Memory) -> bool {
        if !matches!(self.mode, mode::ALONE | mode::OTHERS_BLOCKED) {
            return false;
        }
        self.set_mode(memory, mode::OTHERS_READY);
        waiting_since(memory) != 0
    }

    /// Makes a task that is stopped in the agent bring its syscall to the recorder instead. Returns false, and does
    /// nothing, if that did not help the last time.
    pub fn bail(&mut self, registers: &mut Registers) -> bool {
        let ip = registers.ip();
        let is_at_work = ip >= ENTRY && !direct_handler::CODE.contains(&ip);
        let helps = self.is_present && (ip == AFTER_UNTRACED_CALL || is_at_work && !self.has_bailed);
        if helps {
            registers.set_ip(BAIL);
            registers.cancel_syscall();
            self.has_bailed = true;
        }
        helps
    }

    /// Takes what has been added to the ring since the last time. `is_running` says that the agent may be adding more.
    pub fn read_ring(&mut self, memory: &Memory, is_running: bool) -> Reading {
        let head = match (self.is_present, is_running) {
            (false, _) => None,
            (true, true) => memory.rising_counter(HEAD),
            (true, false) => memory.word(HEAD).map(|word| word as u32),
        };
        let Some(head) = head else { return Reading::Nothing };
        let until = now();
        let since = std::mem::replace(&mut self.last_read, until).max(1);
        let Some(length) = head.checked_sub(self.read).filter(|_| u64::from(head) <= RING_SIZE) else {
            return Reading::Corrupt;
        };
        let mut bytes = memory.bytes(RING + u64::from(self.read), length.into());
        if bytes.len() < length as usize {
            // The process has just been killed.
            return Reading::Nothing;
        }
        if is_running {
            // A head that was moving may have been read in the middle of a record, which then waits for the next time.
            bytes.truncate(whole_records(&bytes));
        }
        self.read += bytes.len() as u32;
        Reading::Records { bytes, since, until }
    }
}

/// How many bytes at the start of `ring` are whole records.
fn whole_records(ring: &[u8]) -> usize {
    let (mut rest, mut length) = (ring, 0);
    while next_record(&mut rest).is_some() {
        length = ring.len() - rest.len();
    }
    length
}

#[cfg(test)]
mod tests {
    use cordon_abi::agent::Record;

    use super::*;

    #[test]
    fn a_record_that_is_cut_short_is_left_in_the_ring() {
        let size = size_of::<Record>() + 16;
        let mut record = vec![0; size];
        record[..4].copy_from_slice(&(size as u32).to_le_bytes());
        let ring = record.repeat(3);
        for length in 0..=ring.len() {
            assert_eq!(whole_records(&ring[..length]), length / size * size);
        }
    }
}
