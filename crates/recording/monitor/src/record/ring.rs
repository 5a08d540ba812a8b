//! Taking the agent's records into the log.
//!
//! The program can write anything to the ring. Whatever is there becomes at worst events marked `fast`, of calls that
//! seccomp would have let through anyway, in its own stream.

use std::mem::offset_of;

use cordon_abi::agent::{CONTROL, Control, Descriptor, NO_OFFSET, Piece, RING, RING_SIZE, Record, piece};
use cordon_abi::{Args, Role, Shape, Traits, nr, row};
use cordon_log::schema::{Act, Call, Copied, Data, Event, Fact, Outcome, Point};
use cordon_tracee::Memory;

use super::calls::{logged_args, stirs};
use super::descriptors::{Known, Status};
use super::space::Space;
use super::task::State;
use super::{Recorder, unless_gone};
use crate::ring::{next_piece, next_record};
use crate::{Result, now};

/// At this many bytes a microsecond, a ring is nearly full by the next tick.
const FAST_FILLING: u64 = 80;

/// The end of the whole records. The agent may be moving it, so it is read as half of a whole word.
fn head(memory: &Memory, control: u64) -> Option<u32> {
    const _: () = assert!(CONTROL.is_multiple_of(8) && offset_of!(Control, head) == 4);
    memory.word(control).map(|word| (word >> 32) as u32)
}

impl Recorder<'_> {
    /// Drains the ring of every task that is running.
    pub fn drain_running(&mut self) -> Result<()> {
        let running = self.tasks.values().filter(|task| matches!(task.state, State::Running) && task.uses_agent);
        for (tid, id, stream) in Vec::from_iter(running.map(|task| (task.tid, task.id, task.stream))) {
            if let Some(mut space) = self.spaces.remove(&stream) {
                space.memory.through = tid;
                let drained = self.drain(id, &mut space);
                self.spaces.insert(stream, space);
                drained?;
            }
        }
        Ok(())
    }

    /// Logs the calls that `task` has made in the agent since the last time.
    pub fn drain(&mut self, task: u32, space: &mut Space) -> Result<()> {
        let Some(head) = space.agent.present.then(|| head(&space.memory, CONTROL)).flatten() else { return Ok(()) };
        let now = now();
        let earliest = std::mem::replace(&mut space.agent.drained, now).max(1);
        let taken = space.agent.taken;
        let Some(length) = head.checked_sub(taken).filter(|_| u64::from(head) <= RING_SIZE) else {
            self.distrust_agent(space);
            return Ok(());
        };
        let bytes = space.memory.bytes(RING + u64::from(taken), length.into());
        if bytes.len() < length as usize {
            // The process has just been killed.
            return Ok(());
        }
        space.agent.taken = head;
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
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicBool, AtomicU64};

    use cordon_tracee::Tid;

    use super::*;

    #[test]
    fn a_head_that_is_moving_is_read_whole() {
        let (control, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
        let memory = Memory::of(Tid(std::process::id() as _));
        let torn = std::thread::scope(|scope| {
            scope.spawn(|| {
                for byte in (0..=255).cycle().take_while(|_| !is_done.load(Relaxed)) {
                    control.store(u64::from_le_bytes([byte; 8]), Relaxed);
                }
            });
            let mut heads = (0..300_000).map(|_| head(&memory, control.as_ptr() as u64).map(u32::to_le_bytes));
            let torn = heads.find(|head| head.is_none_or(|bytes| bytes != [bytes[0]; 4]));
            is_done.store(true, Relaxed);
            torn
        });
        assert_eq!(torn, None);
    }
}
