//! What is kept of a halted box.

mod inventory;
mod sockets;
mod variant;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_alarm::{Alarm, Culprit, Damage, Object};
use cordon_symbols::{Core, Mapping, Symbols, Thread, instruction_text};
use cordon_tracee::Register::Rip;
use cordon_tracee::{Halted, Memory, Tid, procfs, take_deferred};
use parking_lot::Mutex;

pub use self::inventory::{Entry, Inventory, MOST_FILES};
pub use self::variant::Suspect;
use crate::files::open_mapped;
use crate::space::{Charge, Space};
use crate::{Finding, now};

/// How many bytes are kept on either side of the damage.
const AROUND: u64 = 48;
/// A program may be a sparse file of any size.
const LARGEST_COPY: u64 = 1 << 30;

pub struct Scene {
    inventory: Inventory,
    accused: Option<Accused>,
}

/// The process at fault.
struct Accused {
    pid: u32,
    program: PathBuf,
    clean_at: u64,
    through: Option<Tid>,
    /// With their ids in the box.
    threads: Vec<(u32, Halted)>,
    /// The first thread was caught in the act.
    has_actor: bool,
}

impl Scene {
    pub fn new(
        all: &[Arc<Mutex<Space>>],
        accused: Option<&Mutex<Space>>,
        halted: Vec<Halted>,
        actor: Option<Tid>,
    ) -> Self {
        let oldest = || all.iter().min_by_key(|space| space.lock().pid).map(|space| &**space);
        let accused = accused.or_else(oldest).map(|space| {
            let space = space.lock();
            let mut threads =
                Vec::from_iter(halted.into_iter().filter_map(|it| Some((space.tasks.get(&it.tid)?.id, it))));
            threads.sort_by_key(|(id, thread)| (Some(thread.tid) != actor, *id));
            let has_actor = threads.first().is_some_and(|(_, thread)| Some(thread.tid) == actor);
            let (pid, program, through) = (space.pid, space.program.clone(), space.readers().next());
            Accused { pid, program, clean_at: space.clean_at, through, threads, has_actor }
        });
        Self { inventory: Inventory::take(all), accused }
    }

    /// The alarm, as far as it can be told at once.
    pub fn alarm(&self, (scanner, finding): &Charge, began: u64) -> Alarm {
        let mut alarm = Alarm::now(scanner, &finding.summary);
        alarm.raised_at = now().saturating_sub(began);
        if let Some(accused) = &self.accused {
            (alarm.pid, alarm.program) = (accused.pid, accused.program.to_string_lossy().into());
            alarm.clean_at = accused.clean_at.saturating_sub(began);
            accused.through.inspect(|tid| accused.describe(*tid, finding, &mut alarm));
            alarm.missing.extend(take_deferred().err().map(|error| format!("the memory around the damage: {error}")));
        }
        alarm
    }

    pub fn add_evidence(self, alarm: &mut Alarm, before: Option<Inventory>, folder: io::Result<PathBuf>) {
        alarm.missing.extend(self.inventory.failure.iter().map(|error| format!("some open files: {error}")));
        alarm.processes = self.inventory.since(before);
        let Some((accused, tid)) = self.accused.and_then(|accused| accused.through.map(|tid| (accused, tid))) else {
            return alarm.missing.push("core and program: the box's processes had ended".into());
        };
        let folder = match folder {
            Ok(folder) => folder,
            Err(error) => return alarm.missing.push(format!("core and program: {error}")),
        };
        keep(alarm, &folder, "program", |file| copy(File::open(procfs::path(tid, "exe"))?, file));
        keep(alarm, &folder, "alarm.core", |file| accused.write_core(tid, file));
    }
}

/// Writes one piece of evidence, and has the alarm list it, or say why it is missing.
pub fn keep(alarm: &mut Alarm, folder: &Path, name: &str, write: impl FnOnce(&File) -> io::Result<()>) {
    let path = folder.join(name);
    match create(&path).and_then(|file| write(&file)) {
        Ok(()) => alarm.evidence.push(name.into()),
        Err(error) => {
            let _ = fs::remove_file(path);
            alarm.missing.push(format!("{name}: {error}"));
        }
    }
}

/// Adds a finding's object and damage to its alarm. `read` gives what is readable of so many bytes at an address.
pub fn describe(finding: &Finding, symbols: &mut Symbols, read: impl Fn(u64, usize) -> Vec<u8>, alarm: &mut Alarm) {
    let mut call = |site| if site == 0 { Vec::new() } else { symbols.returning_to(site) };
    alarm.object = finding.object.map(|it| Object {
        address: it.address,
        size: it.size,
        allocated_at: call(it.allocated_at),
        freed_at: call(it.freed_at),
    });
    alarm.damage = finding.damage.clone().map(|(address, expected)| {
        let starts = [address.saturating_sub(AROUND) & !15, address & !(cordon_abi::PAGE - 1)];
        let read = |at: u64| (read(at, ((address - at + AROUND).next_multiple_of(16)) as usize), at);
        let (found, found_at) = starts.into_iter().map(read).find(|(it, _)| !it.is_empty()).unwrap_or_default();
        Damage { address, expected, found, found_at }
    });
}

/// Not executable, whatever it is a copy of.
fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

fn copy(program: File, mut file: &File) -> io::Result<()> {
    io::copy(&mut program.take(LARGEST_COPY), &mut file).map(drop)
}

/// Of a process whose files are reached through the task `in_box`.
fn symbols(tid: Tid, in_box: Tid) -> Symbols<'static> {
    // Where a name cannot be found, a frame shows its address.
    let all = mappings(tid).unwrap_or_default();
    let listed = all.iter().map(|(mapping, _)| mapping.clone()).collect();
    Symbols::new(listed, move |wanted| {
        open_mapped(in_box, &wanted.path, all.iter().find(|(it, _)| it == wanted)?.1).ok()?
    })
}

/// With the inode of each.
fn mappings(tid: Tid) -> cordon_tracee::Result<Vec<(Mapping, u64)>> {
    let mapping = |area: procfs::Area| {
        let path = if area.inode == 0 { PathBuf::new() } else { area.name.into() };
        (Mapping { range: area.range, protection: area.protection, offset: area.offset, path }, area.inode)
    };
    Ok(procfs::areas(tid)?.into_iter().map(mapping).collect())
}

impl Accused {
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
        Remains { pid: self.pid, tid, in_box: tid, auxv, threads: threads.collect() }.write_core(file)
    }
}

/// A halted process.
struct Remains<'a> {
    pid: u32,
    tid: Tid,
    /// Itself or, for a follower, its leader.
    in_box: Tid,
    auxv: &'a [u8],
    /// With their ids in the box.
    threads: Vec<(u32, &'a Halted)>,
}

impl Remains<'_> {
    fn write_core(&self, file: &File) -> io::Result<()> {
        let command = &fs::read(procfs::path(self.in_box, "cmdline"))?;
        let thread =
            |(id, it): &(u32, &Halted)| Thread { tid: *id, registers: it.registers.0, fxsave: it.extended.fxsave() };
        let threads = &Vec::from_iter(self.threads.iter().map(thread));
        let mappings =
            &Vec::from_iter(mappings(self.tid).map_err(io::Error::other)?.into_iter().map(|(mapping, _)| mapping));
        let (resident, memory) =
            (&cordon_tracee::resident_pages(self.tid).map_err(io::Error::other)?, Memory::of(self.tid));
        let core = Core { pid: self.pid, command, auxv: self.auxv, threads, mappings, resident };
        let written = core.write(file, &|address, into| memory.read_into(address, into));
        take_deferred().map_err(io::Error::other).and(written)
    }
}
