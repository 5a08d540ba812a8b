//! Handing a run of fast calls to the agent, which then answers them without a stop.

use std::mem::offset_of;

use cordon_abi::Memory as _;
use cordon_abi::agent::{CONTROL, Control, Piece, RING, RING_SIZE, Record, mode, piece};
use cordon_log::schema::{Act, Event, Point};
use cordon_monitor::Result;
use cordon_tracee::Memory;

use super::supplies::Supplies;

/// Filling stops at this many bytes, so that the agent finds them in the cache.
const ENOUGH: usize = 1 << 18;

pub const CURSOR: u64 = CONTROL + offset_of!(Control, cursor) as u64;

#[derive(Debug, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    /// Where each record ends.
    ends: Vec<u32>,
}

impl Batch {
    /// Adds an event, if it is one that the agent can replay and there is room.
    pub fn add(&mut self, event: &Event, supplies: &mut Supplies) -> Result<bool> {
        let (Some(Point::Call(call)), Some(outcome)) = (&event.point, event.outcome) else { return Ok(false) };
        let piece_bytes = |act: &Act| match act {
            Act::Write(write) => Some(size_of::<Piece>() as u64 + write.data.len().min(RING_SIZE).next_multiple_of(8)),
            _ => None,
        };
        let size = event.acts().map(piece_bytes).sum::<Option<u64>>().map(|size| size + size_of::<Record>() as u64);
        let fits = |size: &u64| call.fast && self.bytes.len() < ENOUGH && self.bytes.len() as u64 + size <= RING_SIZE;
        let Some(size) = size.filter(fits) else { return Ok(false) };

        let start = self.bytes.len();
        self.bytes.resize(start + size_of::<Record>(), 0);
        let mut set = |offset: usize, bytes: &[u8]| self.bytes[start + offset..][..bytes.len()].copy_from_slice(bytes);
        set(offset_of!(Record, size), &(size as u32).to_le_bytes());
        set(offset_of!(Record, number), &call.number.to_le_bytes());
        set(offset_of!(Record, registers), &call.registers.to_le_bytes());
        set(offset_of!(Record, checksum), &outcome.checksum.to_le_bytes());
        set(offset_of!(Record, result), &outcome.result.to_le_bytes());
        for (index, arg) in call.args.iter().take(6).enumerate() {
            set(offset_of!(Record, args) + 8 * index, &arg.to_le_bytes());
        }
        for act in event.acts() {
            let Act::Write(write) = act else { continue };
            self.bytes.extend([piece::MEMORY, write.data.len() as u32].map(u32::to_le_bytes).as_flattened());
            self.bytes.extend(write.address.to_le_bytes());
            supplies.read(&write.data, |_, bytes| {
                self.bytes.extend(bytes);
                Ok(())
            })?;
            self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        }
        self.ends.push(self.bytes.len() as u32);
        Ok(true)
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Where the agent's cursor stands once it has answered them all.
    pub fn end(&self) -> Option<u32> {
        self.ends.last().copied()
    }

    pub fn load(&mut self, memory: &Memory) -> Result<()> {
        let Some(end) = self.end() else { return Ok(()) };
        let control = [mode::REPLAY, end, 0, 0].map(u32::to_le_bytes);
        let loaded =
            memory.write(RING, &std::mem::take(&mut self.bytes)) && memory.write(CONTROL, control.as_flattened());
        Ok(loaded.then_some(()).ok_or(cordon_tracee::Error::Gone)?)
    }

    /// How many of the calls the agent has answered.
    pub fn answered(&self, memory: &Memory) -> usize {
        let cursor = self.end().map_or(0, |_| memory.number(CURSOR, 4));
        self.ends.partition_point(|end| u64::from(*end) <= cursor)
    }

    /// Takes back the calls that the agent has not answered.
    pub fn withdraw(memory: &Memory) {
        let _ = memory.write(CONTROL, &mode::OFF.to_le_bytes());
    }
}
