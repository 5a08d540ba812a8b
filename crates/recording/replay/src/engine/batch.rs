//! Handing a run of fast calls to the agent, which then answers them without a stop.

use std::mem::offset_of;

use cordon_abi::Memory as _;
use cordon_abi::agent::{CONTROL, Control, Piece, RING, RING_SIZE, Record, mode, piece};
use cordon_log::schema::{Act, Event, Point};
use cordon_monitor::Result;
use cordon_tracee::Memory;

use super::resources::Resources;

/// Filling stops at this many bytes, so that the agent finds them in the cache.
const ENOUGH: usize = 1 << 18;

const CURSOR: u64 = CONTROL + offset_of!(Control, cursor) as u64;

#[derive(Debug, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    /// Where each record ends.
    ends: Vec<u32>,
}

impl Batch {
    /// Takes as many of the next `events` of a replay as the agent can answer. `needs_stop` is asked about each, with
    /// its index, and ends the batch before one that the driver must see completed.
    pub fn gather<'a>(
        mut events: impl Iterator<Item = &'a Event>,
        mut needs_stop: impl FnMut(usize) -> bool,
        resources: &mut Resources,
    ) -> Result<Self> {
        let mut batch = Self::default();
        let Some(mut event) = events.next() else { return Ok(batch) };
        for next in events {
            if !can_run_on(event, next) || needs_stop(batch.len()) || !batch.add(event, resources)? {
                break;
            }
            event = next;
        }
        Ok(batch)
    }

    /// Adds an event, if it is one that the agent can replay and there is room.
    fn add(&mut self, event: &Event, resources: &mut Resources) -> Result<bool> {
        let (Some(Point::Call(call)), Some(outcome)) = (&event.point, event.outcome) else { return Ok(false) };
        let piece_bytes = |act: &Act| match act {
            Act::Write(write) => Some(size_of::<Piece>() as u64 + write.data.len().min(RING_SIZE).next_multiple_of(8)),
            _ => None,
        };
        let size = event.acts().map(piece_bytes).sum::<Option<u64>>().map(|size| size + size_of::<Record>() as u64);
        let fits = |size: &u64| self.bytes.len() < ENOUGH && self.bytes.len() as u64 + size <= RING_SIZE;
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
            resources.read(&write.data, |_, bytes| {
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

    /// The address of the agent's cursor, and its value once all the calls are answered. `None` if there are none.
    pub fn final_cursor(&self) -> Option<(u64, u64)> {
        self.end().map(|end| (CURSOR, end.into()))
    }

    fn end(&self) -> Option<u32> {
        self.ends.last().copied()
    }

    /// Hands the calls to the agent.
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
    pub fn withdraw(memory: &Memory) -> Result<()> {
        Ok(memory.write(CONTROL, &mode::OFF.to_le_bytes()).then_some(()).ok_or(cordon_tracee::Error::Gone)?)
    }
}

/// Whether a task can go through `event` and on to `next` without a stop. The agent gives no sign when it has answered
/// its last call, so there must be a point to run to, and no other task or stream may have to go first.
fn can_run_on(event: &Event, next: &Event) -> bool {
    matches!(&event.point, Some(Point::Call(call)) if call.fast)
        && (next.stream, next.task) == (event.stream, event.task)
        && next.after.is_empty()
        && next.point.is_some()
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;
    use std::time::Duration;

    use cordon_log::schema::{Call, Outcome};
    use cordon_log::{Store, Tuning};

    use super::*;
    use crate::limits::Limits;

    fn fast() -> Event {
        let point = Some(Point::Call(Call { fast: true, ..Call::default() }));
        Event { stream: 1, task: 5, point, outcome: Some(Outcome::default()), ..Event::default() }
    }

    fn batched(events: &[Event], stop_at: Option<usize>) -> usize {
        // The events hold all their data, so neither the store nor the socket is used.
        let (store, socket) = (Store::at("/nonexistent".into(), Tuning::default()), UnixStream::pair().unwrap().0);
        let resources = &mut Resources::new(store, socket.into(), Limits::usual(Duration::ZERO));
        Batch::gather(events.iter(), |index| Some(index) == stop_at, resources).unwrap().len()
    }

    #[test]
    fn a_batch_leaves_the_last_event_as_the_point_to_run_to() {
        assert_eq!(batched(&[], None), 0);
        assert_eq!(batched(&[fast(), fast(), fast()], None), 2);
        assert_eq!(batched(&[fast(), Event { point: Some(Point::Landmark(Box::default())), ..fast() }], None), 1);
        assert_eq!(batched(&[fast(), fast(), fast()], Some(1)), 1);
    }

    #[test]
    fn a_batch_ends_before_anything_else_must_happen() {
        let others = [
            Event { task: 6, ..fast() },
            Event { stream: 2, ..fast() },
            Event { after: vec![2], ..fast() },
            Event { point: None, ..fast() },
        ];
        for other in others {
            assert_eq!(batched(&[fast(), fast(), other.clone(), fast()], None), 1, "{other:?}");
        }
    }

    #[test]
    fn the_agent_gets_only_fast_calls_that_do_no_more_than_write_what_fits() {
        let with = |act: Act| Event { actions: vec![act.into()], ..fast() };
        assert_eq!(batched(&[with(Act::write(8, vec![1; 100])), fast()], None), 1);
        let slow = Event { point: Some(Point::Call(Call::default())), ..fast() };
        for event in [slow, with(Act::StackLimit(1)), with(Act::write(8, vec![1; RING_SIZE as usize]))] {
            assert_eq!(batched(&[event, fast()], None), 0);
        }
    }
}
