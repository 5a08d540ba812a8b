//! Finding the instruction that damaged a byte.
//!
//! The search replays to the alarm with nothing watched, and then goes backward with a hardware watchpoint on the byte.
//! So the byte's earlier owners, who may have written it millions of times, cost nothing.

mod inputs;

use std::path::{Path, PathBuf};
use std::time::Duration;

use cordon_log::Recording;
use cordon_replay::Limits;
use cordon_replay::debugger::{Hit, Moment, Slice, SliceQuery, Traps, Watch, WatchHit};
use cordon_symbols::{Frame, instruction_text};
use cordon_tracee::Register::Rip;

pub use self::inputs::Input;
use crate::error::Result;
use crate::evidence;
use crate::timeline::backward::{self, HitFilter};
use crate::timeline::{Position, Timeline};

/// The log does not say how far a process had got at the alarm, only for how long it had run since its latest event.
/// Replay gives it that long, and while it finds no culprit, so many times as long.
const ALLOWANCES: [u32; 4] = [1, 3, 10, 40];
const LEAST_ALLOWANCE: Duration = Duration::from_millis(5);
/// After this many harmless writes, a byte that is wrong before and after a span full of writes is taken to be wrong
/// throughout it. A loop can write a byte more often than it could ever be stopped.
const MOST_EXAMINED: u32 = 1_000;

/// A byte that an audit has found wrong.
#[derive(Clone, Copy, Debug)]
pub struct Damage {
    /// The process, by its id inside the box.
    pub pid: u32,
    pub address: u64,
    /// What it should hold, if that is known.
    pub expected: Option<u8>,
    /// The last clean audit and the alarm, on the clock of the log's events.
    pub clean_at: u64,
    pub alarm_at: u64,
}

#[derive(Clone, Debug)]
pub struct Culprit {
    /// The event that wrote the byte or that the instruction led to. If the log has none after the instruction, the
    /// last before it.
    pub event: u64,
    /// The process, which may be an ancestor of the damaged one, and its thread.
    pub pid: u32,
    pub task: u32,
    pub address: u64,
    pub instruction: String,
    /// The system call, if it was the kernel that wrote the byte. The instruction is then the `syscall`.
    pub call: Option<&'static str>,
    /// Innermost first.
    pub stack: Vec<Frame>,
    /// The last few before the write, oldest first.
    pub inputs: Vec<Input>,
    /// The process at its last event before the clean audit, and just before the write.
    pub clean_core: PathBuf,
    pub culprit_core: PathBuf,
}

/// The last write before the alarm that changed the byte from its right value, or if that is not known, at all. `None`
/// if there is no such write.
///
/// Writes `clean.core` and `culprit.core` to the directory `cores`. The calling process must have only one thread, and
/// no child whose end it wants to hear of.
pub fn find(recording: &Recording, damage: Damage, cores: &Path, limits: Limits) -> Result<Option<Culprit>> {
    let mut from = damage.clean_at.min(damage.alarm_at);
    loop {
        let query = SliceQuery { pid: Some(damage.pid), at: Moment::Time(damage.alarm_at), from: Moment::Time(from) };
        let slice = Slice::new(recording, &query, limits)?;
        let started = slice.checkpoint().map(|entry| entry.event.time);
        let mut search = Search { timeline: Timeline::new(slice, &recording.store, limits)?, damage };
        if let Some((position, watch_hit)) = search.find()? {
            return search.describe(&position, watch_hit, cores).map(Some);
        }
        // Twice as far back, so that all the tries together take no more than twice the last.
        let Some(started) = started.filter(|_| from > 0 && !damage.is_repaired(&search.timeline)) else {
            return Ok(None);
        };
        from = started.min(from).saturating_sub(damage.alarm_at.saturating_sub(started).max(1));
    }
}

struct Search {
    timeline: Timeline,
    damage: Damage,
}

impl Search {
    /// The position just after the write.
    fn find(&mut self) -> Result<Option<(Position, WatchHit)>> {
        let slice = self.timeline.slice().clone();
        let (clean, alarm) = (self.index_after(self.damage.clean_at), self.index_after(self.damage.alarm_at));
        let latest = slice.entries[alarm - 1].event.time;
        let allowance = Duration::from_micros(self.damage.alarm_at.saturating_sub(latest)).max(LEAST_ALLOWANCE);
        let mut tasks = Vec::from_iter(slice.open_tasks().into_iter().map(Some));
        tasks.resize(if alarm < slice.open() { 1 } else { tasks.len().max(1) }, None);

        for factor in ALLOWANCES {
            // At first, only what is sure to have come before the alarm: not the end of the next event.
            let (end, last_event) = if factor == 1 { (alarm + 1, alarm) } else { (slice.open() + 1, usize::MAX) };
            let mut is_damaged = false;
            for task in &tasks {
                self.timeline.seek(&Position::at(alarm))?;
                self.timeline.set_open_task(*task);
                self.timeline.advance(end, allowance * factor, &Traps::default())?;
                if !self.damage.is_repaired(&self.timeline) {
                    is_damaged = true;
                    if let Some(found) = self.last_write(clean.min(alarm), last_event)? {
                        return Ok(Some(found));
                    }
                }
            }
            if is_damaged && factor > 1 {
                break;
            }
        }
        self.timeline.seek(&Position::at(clean))?;
        if self.damage.is_repaired(&self.timeline) {
            return Ok(None);
        }
        self.last_write(slice.first(), usize::MAX)
    }

    /// The index after the events that are over at a time, but not before there is a process.
    fn index_after(&self, time: u64) -> usize {
        self.timeline.slice().index_after(Moment::Time(time)).max(self.timeline.slice().first())
    }

    /// Searches back from where the timeline is. Leaves out what the events at the indices from `last_event` on write
    /// themselves.
    fn last_write(&mut self, floor: usize, last_event: usize) -> Result<Option<(Position, WatchHit)>> {
        let traps = Traps { watches: vec![self.damage.watch()], ..Traps::default() };
        let mut filter = DamagingWrite {
            damage: self.damage,
            last_event,
            last_value: self.damage.value(&self.timeline),
            examined: 0,
        };
        let here = self.timeline.here().clone();
        let found = backward::last_hit(&mut self.timeline, floor, here, &traps, &mut filter)?;
        Ok(found.and_then(|(position, hit)| filter.watch_hit(&position, &hit).map(|watch_hit| (position, watch_hit))))
    }

    fn describe(&mut self, after: &Position, watch_hit: WatchHit, cores: &Path) -> Result<Culprit> {
        let (clean_core, culprit_core) = (cores.join("clean.core"), cores.join("culprit.core"));
        let (clean, timeline) = (self.index_after(self.damage.clean_at), &mut self.timeline);
        let before = backward::before(timeline, after)?;
        timeline.seek(&Position::at(clean))?;
        evidence::write_core(timeline.view()?, None, &clean_core)?;
        timeline.seek(&before)?;

        let (view, slice) = (timeline.view()?, timeline.slice());
        let event = slice.entries.get(before.index).map(|entry| &entry.event);
        let own = event.filter(|it| it.stream == slice.focus(before.index)).map(|it| it.task);
        let task = own.or(view.tasks().first().copied()).unwrap_or(self.damage.pid);
        evidence::write_core(view, Some(task), &culprit_core)?;
        let (mut registers, _) = view.registers(task)?;
        let mut call = None;
        if let Some(event) = event.filter(|it| !watch_hit.by_instruction && own.is_some() && it.outcome.is_some()) {
            call = inputs::call_of(event).map(|call| call.number).or_else(|| {
                // It gave up its turn, so the task stands after the `syscall`.
                registers[Rip] = registers[Rip].wrapping_sub(2);
                view.call_of(task).map(|(number, _)| number)
            });
        }
        let address = registers[Rip];
        let text = instruction_text(&view.memory().code(address, 15), address);
        Ok(Culprit {
            event: timeline.event(before.index),
            pid: view.pid_of(task),
            task,
            address,
            instruction: if call.is_some() { "syscall".into() } else { text.unwrap_or_else(|| "(bad)".into()) },
            call: call.and_then(cordon_abi::row).map(|row| row.name),
            stack: evidence::stack(view, &registers)?,
            inputs: inputs::last(timeline, before.index + usize::from(!watch_hit.by_instruction))?,
            clean_core,
            culprit_core,
        })
    }
}

impl Damage {
    fn watch(self) -> Watch {
        Watch { address: self.address, length: 1, reads: false }
    }

    fn value(self, timeline: &Timeline) -> Option<u8> {
        timeline.view().ok()?.value(self.watch()).map(|value| value as u8)
    }

    /// Whether the byte is known to be right where the timeline is.
    fn is_repaired(self, timeline: &Timeline) -> bool {
        self.expected.is_some() && self.value(timeline) == self.expected
    }
}

struct DamagingWrite {
    damage: Damage,
    last_event: usize,
    /// What the byte holds where the search starts.
    last_value: Option<u8>,
    examined: u32,
}

impl DamagingWrite {
    fn watch_hit(&self, position: &Position, hit: &Hit) -> Option<WatchHit> {
        let spoils = |watch_hit: &&WatchHit| {
            let was_right =
                watch_hit.old.is_some_and(|old| self.damage.expected.is_none_or(|right| old == u64::from(right)));
            was_right
                && watch_hit.new.is_some()
                && watch_hit.old != watch_hit.new
                && (watch_hit.by_instruction || position.index <= self.last_event)
        };
        hit.watches.iter().rfind(spoils).copied()
    }
}

impl HitFilter for DamagingWrite {
    fn accepts(&mut self, position: &Position, hit: &Hit) -> bool {
        self.examined += 1;
        self.watch_hit(position, hit).is_some()
    }

    fn skips(&mut self, timeline: &Timeline) -> bool {
        let value = self.damage.value(timeline);
        let is_wrong = self.damage.expected.map_or(value == self.last_value, |right| value != Some(right));
        self.examined > MOST_EXAMINED && is_wrong
    }
}
