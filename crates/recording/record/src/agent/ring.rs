//! Taking the agent's records into the log.
//!
//! The program can write anything to the ring. Whatever is there becomes at worst events marked `fast`, of syscalls
//! that seccomp or the listener has let through anyway, in its own stream. The witnesses are told of each.

use cordon_abi::agent::{NO_OFFSET, Piece, Record, changes_file, piece};
use cordon_abi::{Role, Shape, Traits, errno, failed, nr, row};
use cordon_log::schema::{Act, Call, Copied, Data, Event, Fact, Outcome, Point};
use cordon_monitor::ring::{next_piece, next_record};
use cordon_monitor::{Result, unless_gone};

use super::state::Reading;
use crate::files::contents::Contents;
use crate::files::links::LinkFinder;
use crate::files::open_file::FileStatus;
use crate::files::probes::HiddenNames;
use crate::ids::TaskIds;
use crate::journal::Journal;
use crate::schedule::scheduler::Scheduler;
use crate::space::Space;
use crate::syscall::{is_progress, logged_args};
use crate::warnings::Warnings;
use crate::witness::FastCall;
use crate::witness::witnesses::Witnesses;

/// At this many bytes a microsecond, a ring is nearly full by the driver's next tick.
const FAST_FILLING: u64 = 80;

/// What is kept from one drain to the next, for all rings.
#[derive(Default)]
pub struct Rings {
    links: LinkFinder,
    is_filling_fast: bool,
}

impl Rings {
    /// Whether any ring has been filling fast since this was last asked.
    pub fn take_filling_fast(&mut self) -> bool {
        std::mem::take(&mut self.is_filling_fast)
    }
}

/// What it takes to turn records into events.
pub struct Drainer<'a> {
    pub rings: &'a mut Rings,
    pub journal: &'a mut Journal,
    pub scheduler: &'a mut Scheduler,
    pub contents: &'a mut Contents,
    pub hidden: &'a HiddenNames,
    pub warnings: &'a Warnings<'a>,
    pub witnesses: &'a mut Option<Witnesses>,
}

impl Drainer<'_> {
    /// Logs the syscalls that `task` has made in the agent since the last time, and returns their records, which any
    /// followers must be given. The space's memory must be reached through the task.
    pub fn drain(&mut self, task: TaskIds, space: &mut Space, is_running: bool) -> Result<Vec<u8>> {
        let (bytes, since, until) = match space.agent.read_ring(&space.memory, is_running) {
            Reading::Records { bytes, since, until } => (bytes, since, until),
            Reading::Nothing => return Ok(Vec::new()),
            Reading::Corrupt => {
                self.distrust(task, space);
                return Ok(Vec::new());
            }
        };
        self.rings.is_filling_fast |= bytes.len() as u64 > FAST_FILLING * until.saturating_sub(since);
        self.rings.links.start_batch();
        let mut ring = &bytes[..];
        while !ring.is_empty() {
            let Some((mut event, call)) = self.take_record(task, &mut ring, space)? else {
                self.distrust(task, space);
                return Ok(Vec::new());
            };
            if let Some(witnesses) = self.witnesses {
                witnesses.claimed(task, space, &call, [since, until], &mut event);
            }
            if self.journal.is_kept() {
                let (began, record) = (self.contents.run_began(), &call.record);
                unless_gone(self.rings.links.note_links(task.tid, began, record.number, &record.args, &mut event))?;
            }
            let time = if event.time == 0 { since } else { event.time };
            (event.stream, event.task, event.time) = (task.stream, task.inner_tid, time.min(until));
            self.journal.log(event, self.scheduler);
        }
        Ok(bytes)
    }

    fn distrust(&mut self, task: TaskIds, space: &mut Space) {
        if let Some(witnesses) = self.witnesses {
            witnesses.overwritten(task);
        }
        space.agent.disable(&space.memory);
        self.warnings.warn("a program has overwritten its own fast-path log, and may not replay\nuse --strict for it");
    }

    /// Takes the next record off `ring`, and returns it with its event. Returns `None` if the agent cannot have made
    /// it.
    fn take_record<'r>(
        &mut self,
        task: TaskIds,
        ring: &mut &'r [u8],
        space: &mut Space,
    ) -> Result<Option<(Event, FastCall<'r>)>> {
        let Some((mut event, call)) = self.transcribe(ring, space) else { return Ok(None) };
        if changes_file(call.record.number, &call.record.args) {
            let Some(witnesses) = self.witnesses else { return Ok(None) };
            // Each of these is much work, which is better done while the task runs.
            self.rings.is_filling_fast = true;
            let (notified, mut inspector) = witnesses.inspecting(self.contents);
            if !notified.claim(task, &call.record, &mut space.descriptors, &mut event, &mut inspector)? {
                return Ok(None);
            }
        }
        Ok(Some((event, call)))
    }

    fn transcribe<'r>(&mut self, ring: &mut &'r [u8], space: &mut Space) -> Option<(Event, FastCall<'r>)> {
        let (record, mut pieces) = next_record(ring)?;
        let Record { number, args, result, registers, checksum, .. } = record;
        let shape = match row(number)?.shape(&args) {
            Ok(shape) => {
                (shape.is(Traits::FAST) && (pieces.is_empty() || !changes_file(number, &args))).then_some(shape)?
            }
            Err(refusal) => (result == errno::result(refusal.errno)).then_some(Shape::PLAIN)?,
        };
        let offset = Some(record.offset).filter(|offset| *offset != NO_OFFSET);
        let mut event = Event {
            time: record.time / 1000,
            point: Some(Point::Call(Call { number, args: logged_args(number, &args), registers, fast: true })),
            outcome: Some(Outcome { result, checksum, offset }),
            ..Event::default()
        };
        let source = shape.arg(Role::Source, &args).and_then(|fd| space.descriptors.status(fd as u32));
        let source = source.filter(FileStatus::is_regular);
        let mut position = offset.filter(|_| shape.position(Role::Sink).is_none());
        let mut call = FastCall { record, shape, sent: Vec::new(), received: Vec::new(), copied: None, address: None };
        while !pieces.is_empty() {
            let (Piece { kind, at, .. }, bytes) = next_piece(&mut pieces)?;
            let mut from_source = |offset: Option<u64>| match source.zip(offset) {
                Some((file, offset)) => self.contents.read_from(&file, offset, bytes.to_vec()),
                None => Data::from(bytes.to_vec()),
            };
            match kind {
                piece::MEMORY => {
                    call.received.extend(shape.position(Role::Source).map(|_| bytes));
                    event.act(Act::write(at, from_source(position)));
                    position = position.map(|position| position.wrapping_add(bytes.len() as u64));
                }
                piece::PATH if failed(result) && !self.hidden.may_be_in(bytes) => {}
                piece::PATH => event.note(Fact::Path(bytes.to_vec())),
                piece::ADDRESS => event.note(Fact::Address(call.address.insert(bytes).to_vec())),
                piece::SENT => call.sent.push(bytes),
                piece::COPIED if matches!(number, nr::sendfile | nr::copy_file_range) => {
                    call.copied.replace(bytes).is_none().then_some(())?;
                    event.note(Fact::Copied(Copied { offset: at, data: from_source(Some(at)) }));
                }
                piece::OPENED => {
                    let (fd, status) = (u32::try_from(result).ok()?, FileStatus::from_statx(bytes.try_into().ok()?));
                    event.note(Fact::Descriptor(status.describe(fd, Vec::new())));
                    space.descriptors.opened_by_agent(fd, status);
                }
                piece::FINGERPRINT => {}
                _ => return None,
            }
        }
        if number == nr::close {
            space.descriptors.closed_by_agent(args[0] as u32);
        }
        if is_progress(number, &shape, result) {
            self.scheduler.group(space.stream).note_progress();
        }
        Some((event, call))
    }
}
