//! Turning a detection in a halted box into an alarm with evidence.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use cordon_alarm::{Alarm, Culprit};
use cordon_symbols::instruction_text;
use cordon_tracee::Register::Rip;
use cordon_tracee::{Halted, Memory, Tid, procfs, take_deferred};
use parking_lot::Mutex;

use super::damage::describe;
use super::inventory::Inventory;
use super::process::{CoreSource, symbols};
use super::store::{copy_program, keep};
use crate::clock::now;
use crate::scanner::{Detection, Finding};
use crate::space::{SharedSpace, Space};

pub struct HaltedBox {
    inventory: Inventory,
    faulty: Option<FaultyProcess>,
}

/// The process at fault.
struct FaultyProcess {
    pid: u32,
    program: PathBuf,
    clean_at: u64,
    through: Option<Tid>,
    /// Each thread comes with its id in the box.
    threads: Vec<(u32, Halted)>,
    /// Whether the first of the threads was caught in the act.
    has_actor: bool,
}

impl HaltedBox {
    /// `halted` are the box's tasks. With no `faulty` space, the oldest stands in. `actor` was caught in the act.
    pub fn new(halted: Vec<Halted>, all: &[SharedSpace], faulty: Option<&Mutex<Space>>, actor: Option<Tid>) -> Self {
        let oldest = || all.iter().min_by_key(|space| space.lock().pid).map(|space| &**space);
        let faulty = faulty.or_else(oldest).map(|space| {
            let space = space.lock();
            let mut threads =
                Vec::from_iter(halted.into_iter().filter_map(|it| Some((space.tasks.get(&it.tid)?.id, it))));
            threads.sort_by_key(|(id, thread)| (Some(thread.tid) != actor, *id));
            let has_actor = threads.first().is_some_and(|(_, thread)| Some(thread.tid) == actor);
            let (pid, program, through) = (space.pid, space.program.clone(), space.readers().next());
            FaultyProcess { pid, program, clean_at: space.clean_at, through, threads, has_actor }
        });
        Self { inventory: Inventory::take(all), faulty }
    }

    /// Makes the alarm, without the evidence that takes time to gather. `began` is when the run did.
    pub fn alarm(&self, Detection { scanner, finding }: &Detection, began: u64) -> Alarm {
        let mut alarm = Alarm::now(scanner, &finding.summary);
        alarm.raised_at = now().saturating_sub(began);
        if let Some(faulty) = &self.faulty {
            alarm.pid = faulty.pid;
            alarm.program = faulty.program.to_string_lossy().into();
            alarm.clean_at = faulty.clean_at.saturating_sub(began);
            if let Some(tid) = faulty.through {
                faulty.describe(tid, finding, &mut alarm);
            }
            alarm.missing.extend(take_deferred().err().map(|error| format!("the memory around the damage: {error}")));
        }
        alarm
    }

    pub fn add_evidence(self, alarm: &mut Alarm, before: Option<Inventory>, directory: io::Result<PathBuf>) {
        alarm.missing.extend(self.inventory.failure.iter().map(|error| format!("some open files: {error}")));
        alarm.processes = self.inventory.since(before);
        let Some((faulty, tid)) = self.faulty.and_then(|faulty| faulty.through.map(|tid| (faulty, tid))) else {
            return alarm.missing.push("core and program: the box's processes had ended".into());
        };
        let directory = match directory {
            Ok(directory) => directory,
            Err(error) => return alarm.missing.push(format!("core and program: {error}")),
        };
        keep(alarm, &directory, "program", |file| copy_program(File::open(procfs::path(tid, "exe"))?, file));
        keep(alarm, &directory, "alarm.core", |file| faulty.write_core(tid, file));
    }
}

impl FaultyProcess {
    fn describe(&self, tid: Tid, finding: &Finding, alarm: &mut Alarm) {
        let (memory, mut symbols) = (Memory::of(tid), symbols(tid, tid));
        describe(finding, &mut symbols, |address, length| memory.code(address, length), alarm);
        alarm.culprit = self.threads.first().filter(|_| self.has_actor).map(|(_, Halted { registers, .. })| Culprit {
            address: registers[Rip],
            instruction: instruction_text(&memory.code(registers[Rip], 15), registers[Rip]).unwrap_or_default(),
            stack: symbols.stack(&registers.0, &|address, into| memory.read_into(address, into)),
            ..Culprit::default()
        });
    }

    fn write_core(&self, tid: Tid, file: &File) -> io::Result<()> {
        let (auxv, threads) = (&fs::read(procfs::path(tid, "auxv"))?, self.threads.iter().map(|(id, it)| (*id, it)));
        CoreSource { pid: self.pid, tid, in_box: tid, auxv, threads: threads.collect() }.write_core(file)
    }
}
