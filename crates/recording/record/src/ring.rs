//! Taking the agent's records into the log.
//!
//! The program can write anything to the ring. Whatever is there becomes at worst events marked `fast`, of calls that
//! seccomp would have let through anyway, in its own stream.

use std::mem::offset_of;

use cordon_abi::agent::{CONTROL, Control, Descriptor, NO_OFFSET, Piece, RING, RING_SIZE, Record, piece};
use cordon_abi::{Args, Role, Shape, Traits, nr, row};
use cordon_log::schema::{Act, Call, Copied, Data, Event, Fact, Outcome, Point};

use super::calls::{logged_args, stirs};
use super::descriptors::{Known, Status};
use super::space::Space;
use super::task::State;
use super::{Recorder, unless_gone};
use cordon_monitor::ring::{next_piece, next_record};
use cordon_monitor::{Result, now};

/// At this many bytes a microsecond, a ring is nearly full by the next tick.
const FAST_FILLING: u64 = 80;

/// Holds the end of the whole records.
const HEAD: u64 = CONTROL + offset_of!(Control, head) as u64;

/// How many bytes at the start of `ring` are whole records.
fn whole_records(ring: &[u8]) -> usize {
    let (mut rest, mut length) = (ring, 0);
    while next_record(&mut rest).is_some() {
        length = ring.len() - rest.len();
    }
    length
}

impl Recorder<'_> {
    /// Drains the ring of every task that is running.
    pub fn drain_running(&mut self) -> Result<()> {
        let running = self.tasks.values().filter(|task| matches!(task.state, State::Running) && task.uses_agent);
        for (tid, id, stream) in Vec::from_iter(running.map(|task| (task.tid, task.id, task.stream))) {
            if let Some(mut space) = self.spaces.remove(&stream) {
                space.memory.through = tid;
                let drained = self.drain(id, &mut space, true);
                self.spaces.insert(stream, space);
                drained?;
            }
        }
        Ok(())
    }

    /// Logs the calls that `task` has made in the agent since the last time.
    pub fn drain(&mut self, task: u32, space: &mut Space, is_running: bool) -> Result<()> {
        let head = match (space.agent.present, is_running) {
            (false, _) => None,
            (true, true) => space.memory.rising_counter(HEAD),
            (true, false) => space.memory.word(HEAD).map(|word| word as u32),
        };
        let Some(head) = head else { return Ok(()) };
        let now = now();
        let earliest = std::mem::replace(&mut space.agent.drained, now).max(1);
        let taken = space.agent.taken;
        let Some(length) = head.checked_sub(taken).filter(|_| u64::from(head) <= RING_SIZE) else {
            self.distrust_agent(space);
            return Ok(());
        };
        let mut bytes = space.memory.bytes(RING + u64::from(taken), length.into());
        if bytes.len() < length as usize {
            // The process has just been killed.
            return Ok(());
        }
        if is_running {
            // A head that was moving may have been read in the middle of a record, which then waits for the next time.
            bytes.truncate(whole_records(&bytes));
        }
        space.agent.taken += bytes.len() as u32;
        self.agenda.hurried |= u64::from(length) > FAST_FILLING * now.saturating_sub(earliest);
        self.ways.start_draining();
        let mut ring = &bytes[..];
        while !ring.is_empty() {
            let Some((mut event, number, args)) = self.transcribe(&mut ring, space) else {
                self.distrust_agent(space);
                return Ok(());
            };
            if self.journal.is_kept() {
                unless_gone(self.ways.note_links(
                    space.memory.through,
                    self.contents.began,
                    number,
                    &args,
                    &mut event,
                ))?;
            }
            let time = if event.time == 0 { earliest } else { event.time };
            (event.stream, event.task, event.time) = (space.stream, task, time.min(now));
            self.log(event);
        }
        space.troupe.iter_mut().for_each(|troupe| troupe.publish(&bytes));
        Ok(())
    }

    fn distrust_agent(&mut self, space: &mut Space) {
        space.agent.switch_off(&space.memory);
        space.agent.present = false;
        self.warn_once(
            "a program has overwritten its own fast-path log, and may not replay\nuse --strict for it".into(),
        );
    }

    /// The event of the next record, with the number and the arguments of its call.
    fn transcribe(&mut self, ring: &mut &[u8], space: &mut Space) -> Option<(Event, u32, Args)> {
        let (record, mut pieces) = next_record(ring)?;
        let Record { number, args, result, registers, checksum, .. } = record;
        let shape = match row(number)?.shape(&args) {
            Ok(shape) => shape.is(Traits::FAST).then_some(shape)?,
            Err(refusal) => (result == cordon_abi::errno::result(refusal.errno)).then_some(Shape::PLAIN)?,
        };
        let offset = Some(record.offset).filter(|offset| *offset != NO_OFFSET);
        let mut event = Event {
            time: record.time / 1000,
            point: Some(Point::Call(Call { number, args: logged_args(number, &args), registers, fast: true })),
            outcome: Some(Outcome { result, checksum, offset }),
            ..Event::default()
        };
        let source = shape.arg(Role::Source, &args).and_then(|fd| space.descriptors.get(&(fd as u32)));
        let source = source.map(|known| known.status).filter(Status::is_regular);
        let mut position = offset.filter(|_| shape.position(Role::Sink).is_none());
        while !pieces.is_empty() {
            let (Piece { kind, at, .. }, bytes) = next_piece(&mut pieces)?;
            let mut from_source = |offset: Option<u64>| match source.zip(offset) {
                Some((file, offset)) => self.contents.read_from(&file, offset, bytes.to_vec()),
                None => Data::from(bytes.to_vec()),
            };
            match kind {
                piece::MEMORY => {
                    event.act(Act::write(at, from_source(position)));
                    position = position.map(|position| position.wrapping_add(bytes.len() as u64));
                }
                piece::PATH => event.note(Fact::Path(bytes.to_vec())),
                piece::PERMISSIONS => event.note(Fact::Permissions(at as u32)),
                piece::ADDRESS => event.note(Fact::Address(bytes.to_vec())),
                piece::COPIED => event.note(Fact::Copied(Copied { offset: at, data: from_source(Some(at)) })),
                piece::OPENED => {
                    let (fd, status) = (u32::try_from(result).ok()?, Status::from_statx(bytes.try_into().ok()?));
                    event.note(status.note(fd, Vec::new()));
                    if args[if number == nr::open { 1 } else { 2 }] as i32 & libc::O_CREAT != 0 {
                        self.contents.account_for(status.id);
                    }
                    // The agent has taught itself, at most this much.
                    let taught = Descriptor(!0);
                    if u64::from(fd) < cordon_abi::agent::MOST_DESCRIPTORS {
                        space.descriptors.insert(fd, Known { status, taught, ..Known::default() });
                    }
                }
                piece::GIST => {}
                _ => return None,
            }
        }
        if number == nr::close {
            space.descriptors.remove(&(args[0] as u32));
        }
        if stirs(number, &shape, result) {
            self.turns.of(space.stream).stir();
        }
        Some((event, number, args))
    }
}

#[cfg(test)]
mod tests {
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
