//! What is kept of a halted box.

mod inventory;
mod sockets;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cordon_symbols::{Core, Mapping, Symbols, Thread, instruction_text};
use cordon_tracee::Register::Rip;
use cordon_tracee::{Halted, Memory, Tid, procfs};

pub use self::inventory::Inventory;
use crate::files::open_mapped;
use crate::space::{Charge, Space};
use crate::{Alarm, Culprit, Damage, Finding, Object, locked, now};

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
        let oldest = || all.iter().min_by_key(|space| locked(space).pid).map(|space| &**space);
        let accused = accused.or_else(oldest).map(|space| {
            let space = locked(space);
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
        let time = std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64);
        let mut alarm =
            Alarm { scanner: (*scanner).into(), summary: finding.summary.clone(), time, ..Alarm::default() };
        alarm.raised_at = now().saturating_sub(began);
        if let Some(accused) = &self.accused {
            (alarm.pid, alarm.program) = (accused.pid, accused.program.to_string_lossy().into());
            alarm.clean_at = accused.clean_at.saturating_sub(began);
            accused.through.inspect(|tid| accused.describe(*tid, finding, &mut alarm));
        }
        alarm
    }

    pub fn add_evidence(self, alarm: &mut Alarm, before: Option<Inventory>, folder: io::Result<PathBuf>) {
        alarm.processes = self.inventory.since(before);
        let Some((accused, tid)) = self.accused.and_then(|accused| accused.through.map(|tid| (accused, tid))) else {
            return alarm.missing.push("core and program: the box's processes had ended".into());
        };
        let folder = match folder {
            Ok(folder) => folder,
            Err(error) => return alarm.missing.push(format!("core and program: {error}")),
        };
        let mut keep = |name: &str, write: &dyn Fn(&File) -> io::Result<()>| {
            let path = folder.join(name);
            match create(&path).and_then(|file| write(&file)) {
                Ok(()) => alarm.evidence.push(name.into()),
                Err(error) => {
                    let _ = fs::remove_file(path);
                    alarm.missing.push(format!("{name}: {error}"));
                }
            }
        };
        keep("program", &|mut copy| {
            io::copy(&mut File::open(procfs::path(tid, "exe"))?.take(LARGEST_COPY), &mut copy).map(drop)
        });
        keep("alarm.core", &|file| accused.write_core(tid, file));
    }
}

/// Not executable, whatever it is a copy of.
fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// With the inode of each.
fn mappings(tid: Tid) -> Vec<(Mapping, u64)> {
    let mapping = |area: procfs::Area| {
        let path = if area.inode == 0 { PathBuf::new() } else { area.name.into() };
        (Mapping { range: area.range, protection: area.protection, offset: area.offset, path }, area.inode)
    };
    procfs::areas(tid).unwrap_or_default().into_iter().map(mapping).collect()
}

impl Accused {
    fn describe(&self, tid: Tid, finding: &Finding, alarm: &mut Alarm) {
        let (memory, mappings) = (Memory::of(tid), mappings(tid));
        let open = |wanted: &Mapping| open_mapped(tid, &wanted.path, mappings.iter().find(|(it, _)| it == wanted)?.1);
        let mut symbols = Symbols::new(mappings.iter().map(|(mapping, _)| mapping.clone()).collect(), open);
        let mut call = |site| if site == 0 { Vec::new() } else { symbols.returning_to(site) };
        alarm.object = finding.object.map(|it| Object {
            address: it.address,
            size: it.size,
            allocated_at: call(it.allocated_at),
            freed_at: call(it.freed_at),
        });
        alarm.damage = finding.damage.clone().map(|(address, expected)| {
            let starts = [address.saturating_sub(AROUND) & !15, address & !(cordon_abi::PAGE - 1)];
            let read = |at: u64| (memory.code(at, ((address + AROUND).next_multiple_of(16) - at) as usize), at);
            let (found, found_at) = starts.into_iter().map(read).find(|(it, _)| !it.is_empty()).unwrap_or_default();
            Damage { address, expected, found, found_at }
        });
        alarm.culprit = self.threads.first().filter(|_| self.has_actor).map(|(_, Halted { registers, .. })| Culprit {
            address: registers[Rip],
            instruction: instruction_text(&memory.code(registers[Rip], 15), registers[Rip]).unwrap_or_default(),
            stack: symbols.stack(&registers.0, &|address, into| memory.read_into(address, into)),
            ..Culprit::default()
        });
    }

    fn write_core(&self, tid: Tid, file: &File) -> io::Result<()> {
        let (command, auxv) = (fs::read(procfs::path(tid, "cmdline"))?, fs::read(procfs::path(tid, "auxv"))?);
        let thread =
            |(id, it): &(u32, Halted)| Thread { tid: *id, registers: it.registers.0, fxsave: it.extended.fxsave() };
        let threads = &Vec::from_iter(self.threads.iter().map(thread));
        let mappings = &Vec::from_iter(mappings(tid).into_iter().map(|(mapping, _)| mapping));
        let (resident, memory) = (&cordon_tracee::resident_pages(tid).map_err(io::Error::other)?, Memory::of(tid));
        let core = Core { pid: self.pid, command: &command, auxv: &auxv, threads, mappings, resident };
        core.write(file, &|address, into| memory.read_into(address, into))
    }
}
