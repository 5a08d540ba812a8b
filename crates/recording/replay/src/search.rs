//! Running a process to a landmark.
//!
//! The landmark's instruction is replaced with a jump to a [`Trampoline`]. Generated code may not be there yet, and a
//! program may read or rewrite its own code, so the patch goes in only while the bytes match, and is watched. When the
//! program touches it, the process is rolled back and run past that access without the patch. Rolling back is cheap: the
//! landmark lists every page that the stretch can write.

use std::ops::Range;

use cordon_abi::agent::CONTROL;
use cordon_abi::{Memory as _, PAGE, nr};
use cordon_log::schema::Landmark;
use cordon_monitor::Result;
use cordon_monitor::arch::trampoline::{self, Probes, Trampoline};
use cordon_monitor::arch::{Assembly, JUMP};
use cordon_monitor::landmark::{self, Difference};
use cordon_monitor::layout::{OWN, overlap};
use cordon_monitor::zygote::GATE;
use cordon_tracee::Register::{Flags, Rip};
use cordon_tracee::{Breakpoint, Extended, Registers, Stop};
use iced_x86::Instruction;
use libc::{MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::damaged;
use super::process::Paused;
use super::ring::CURSOR;

/// After this many false traps, the trampoline checks a page that differed.
const PATIENCE: u32 = 2;

pub enum Finding {
    /// The process is at the landmark, with no trace of the search in it.
    Found,
    NotYet,
    /// The stop is not the search's.
    Elsewhere,
}

#[derive(Debug)]
pub struct Search {
    address: u64,
    /// Where the agent's cursor must stand.
    cursor: Option<u32>,
    /// `None` if the instruction cannot be patched, and has a hardware breakpoint instead.
    patch: Option<Patch>,
    false_traps: u32,
    nearest: Option<Difference>,
}

#[derive(Debug)]
struct Patch {
    window: Vec<Instruction>,
    /// The words that hold the window, if there are debug registers enough to watch them.
    watched: Vec<u64>,
    trampoline: Trampoline,
    probes: Probes,
    installed: bool,
    checkpoint: Option<Checkpoint>,
}

#[derive(Debug)]
struct Checkpoint {
    registers: Registers,
    extended: Extended,
    /// Addresses, and what was there.
    memory: Vec<(u64, Vec<u8>)>,
}

impl Search {
    pub fn begin(landmark: &Landmark, cursor: Option<u32>, paused: &mut Paused) -> Result<Self> {
        let address = landmark::registers(landmark)[Rip];
        if address >= 1 << 47 || OWN.contains(&address) {
            return Err(damaged("a landmark is at an impossible address"));
        }
        let mut patch = Patch::new(landmark, address, cursor, paused)?;
        match &mut patch {
            Some(patch) => patch.try_install(landmark, paused)?,
            None => paused.stopped.set_breakpoints(&[Breakpoint::Execute(address)])?,
        }
        Ok(Self { address, cursor, patch, false_traps: 0, nearest: None })
    }

    pub fn stopped(&mut self, landmark: &Landmark, paused: &mut Paused, stop: Stop) -> Result<Finding> {
        const TRAP_HWBKPT: i32 = 4;
        let Stop::Signal(signal) = stop else { return Ok(Finding::Elsewhere) };
        let is_breakpoint = (signal.number(), signal.code()) == (libc::SIGTRAP, TRAP_HWBKPT);
        let here = paused.stopped.registers[Rip];
        let Some(patch) = &mut self.patch else {
            return if is_breakpoint { self.judge(landmark, paused) } else { Ok(Finding::Elsewhere) };
        };
        if patch.installed && here == patch.trampoline.matched && !is_breakpoint {
            paused.stopped.registers[Rip] = self.address;
            return self.judge(landmark, paused);
        }
        if !is_breakpoint {
            return Ok(Finding::Elsewhere);
        }
        let was_touched = paused.stopped.breakpoints_hit()? & ((1 << patch.watched.len()) - 1) != 0;
        match (was_touched, patch.installed) {
            (true, true) => patch.roll_back(landmark, paused)?,
            (true, false) => patch.try_install(landmark, paused)?,
            // A jump into the midst of the patch.
            (false, _) => {
                let moved = patch.trampoline.moved.iter().find(|(old, _)| *old == here);
                paused.stopped.registers[Rip] = moved.map_or(here, |(_, new)| *new);
            }
        }
        Ok(Finding::NotYet)
    }

    /// The process stands at the landmark's instruction.
    fn judge(&mut self, landmark: &Landmark, paused: &mut Paused) -> Result<Finding> {
        let memory = &paused.process.memory;
        let is_early = self.cursor.is_some_and(|cursor| memory.number(CURSOR, 4) != u64::from(cursor));
        let code_pages = [self.address, self.address + JUMP as u64 - 1].map(|address| address - address % PAGE);
        let hides_patch = self.patch.is_some() && landmark::pages(landmark).any(|(page, _)| code_pages.contains(&page));
        if hides_patch {
            memory.force(self.address, &landmark.code[..JUMP])?;
        }
        let difference = if is_early {
            Some(Difference::Registers)
        } else {
            landmark::difference(landmark, &paused.stopped, memory)?
        };
        let Some(difference) = difference else { return self.end(landmark, paused).map(|()| Finding::Found) };

        self.false_traps += 1;
        if !matches!(self.nearest, Some(Difference::Page { .. })) || matches!(difference, Difference::Page { .. }) {
            self.nearest = Some(difference);
        }
        let Some(patch) = &mut self.patch else { return Ok(Finding::NotYet) };
        if let Difference::Page { address, checksum } = difference
            && self.false_traps >= PATIENCE
            && !code_pages.contains(&address)
            && is_x86_feature_detected!("sse4.2")
        {
            // The newest first: whatever made it past the others has just been seen to differ there.
            patch.probes.pages.insert(0, (address, checksum));
            patch.probes.pages.truncate(trampoline::MOST_PAGES);
            patch.rebuild(landmark, paused)?;
        }
        if hides_patch {
            patch.write_jump(paused)?;
        }
        paused.stopped.registers[Rip] = patch.trampoline.moved[0].1;
        Ok(Finding::NotYet)
    }

    /// Leaves no trace of the search in the process.
    pub fn end(&mut self, landmark: &Landmark, paused: &mut Paused) -> Result<()> {
        if let Some(patch) = self.patch.take() {
            if patch.installed {
                paused.process.memory.force(self.address, &landmark.code[..JUMP])?;
            }
            let place = [patch.trampoline.code.start, trampoline::BYTES];
            paused.stopped.checked_syscall(GATE, "remove a trampoline", nr::munmap, &place)?;
        }
        paused.stopped.registers[Flags] &= !Registers::RESUME_FLAG;
        Ok(paused.stopped.set_breakpoints(&[])?)
    }

    /// For the message of a divergence.
    pub fn nearest_miss(&self) -> String {
        let what = match self.nearest {
            None => return format!("; it never came to {:#x} with the recorded registers", self.address),
            Some(Difference::Registers) => "the registers".into(),
            Some(Difference::VectorRegisters) => "the vector registers".into(),
            Some(Difference::Page { address, .. }) => format!("the page at {address:#x}"),
        };
        format!("; at its nearest to the state recorded at {:#x}, {what} differed", self.address)
    }
}

impl Patch {
    fn new(landmark: &Landmark, address: u64, cursor: Option<u32>, paused: &mut Paused) -> Result<Option<Self>> {
        let Some(window) = cordon_monitor::arch::jump_window(&landmark.code, address) else { return Ok(None) };
        let covered = span(&window);
        let mappings = paused.process.layout.within(&covered);
        let mut watched: Vec<u64> = (covered.start & !7..covered.end).step_by(8).collect();
        if watched.len() + window.len() - 1 > Breakpoint::MOST {
            watched.clear();
        }
        // Others would see a patch in shared memory, and code that can change must be watched.
        if mappings.iter().any(|it| it.shared && it.object().is_some() || watched.is_empty() && it.allows(PROT_WRITE)) {
            return Ok(None);
        }

        let is_watched = |word: u64| {
            overlap(&(word..word.saturating_add(8)), &(covered.start & !7..covered.end.next_multiple_of(8)))
        };
        let words = landmark.words.as_chunks().0.iter().map(|[address, value]| (*address, *value));
        let words = words.filter(|(word, _)| !is_watched(*word)).chain(cursor.map(|cursor| (CURSOR, cursor.into())));
        let probes = Probes { words: words.collect(), pages: Vec::new() };
        let (protection, flags) =
            (PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE);
        for base in Vec::from_iter(paused.process.layout.room_near(address, trampoline::BYTES).take(8)) {
            let Some(trampoline) = Trampoline::new(base, landmark, &window, &probes) else { continue };
            let args = [base, trampoline::BYTES, protection as u64, flags as u64, !0, 0];
            if paused.stopped.syscall(GATE, nr::mmap, &args)? as u64 == base {
                paused.process.memory.force(base, &trampoline.code.bytes)?;
                return Ok(Some(Self { window, watched, trampoline, probes, installed: false, checkpoint: None }));
            }
        }
        Ok(None)
    }

    fn rebuild(&mut self, landmark: &Landmark, paused: &Paused) -> Result<()> {
        let base = self.trampoline.code.start;
        self.trampoline = Trampoline::new(base, landmark, &self.window, &self.probes).expect("it fitted there before");
        Ok(paused.process.memory.force(base, &self.trampoline.code.bytes)?)
    }

    /// Patches the code if it is the landmark's by now, and otherwise waits for it to be touched.
    fn try_install(&mut self, landmark: &Landmark, paused: &mut Paused) -> Result<()> {
        let covered = span(&self.window);
        let length = (covered.end - covered.start) as usize;
        if paused.process.memory.code(covered.start, length) == landmark.code[..length] {
            self.checkpoint = (!self.watched.is_empty()).then(|| Checkpoint::take(landmark, paused)).transpose()?;
            self.write_jump(paused)?;
            self.installed = true;
            paused.stopped.registers[Flags] &= !Registers::RESUME_FLAG;
        }
        self.set_breakpoints(paused)
    }

    fn write_jump(&self, paused: &Paused) -> Result<()> {
        let mut jump = Assembly::at(self.window[0].ip());
        jump.jump(self.trampoline.entry);
        Ok(paused.process.memory.force(jump.start, &jump.bytes)?)
    }

    fn roll_back(&mut self, landmark: &Landmark, paused: &mut Paused) -> Result<()> {
        paused.process.memory.force(self.window[0].ip(), &landmark.code[..JUMP])?;
        self.installed = false;
        self.checkpoint.take().expect("a watched patch has a checkpoint").restore(paused)?;
        self.set_breakpoints(paused)
    }

    fn set_breakpoints(&self, paused: &mut Paused) -> Result<()> {
        let overwritten = self.window[1..].iter().filter(|_| self.installed).map(|it| Breakpoint::Execute(it.ip()));
        let breakpoints: Vec<_> =
            self.watched.iter().map(|word| Breakpoint::Access(*word)).chain(overwritten).collect();
        Ok(paused.stopped.set_breakpoints(&breakpoints)?)
    }
}

fn span(window: &[Instruction]) -> Range<u64> {
    window[0].ip()..window[window.len() - 1].next_ip()
}

impl Checkpoint {
    fn take(landmark: &Landmark, paused: &Paused) -> Result<Self> {
        let mut memory = vec![(CONTROL, paused.process.memory.bytes(CONTROL, 16))];
        let pages: Vec<u64> = landmark::pages(landmark).map(|(page, _)| page).collect();
        landmark::read_pages(&paused.process.memory, &pages, |page, content| {
            // Fresh memory is the usual case, and needs no copy.
            memory.push((page, content.filter(|it| *it != [0; PAGE as usize]).unwrap_or_default().to_vec()));
            true
        });
        Ok(Self { registers: paused.stopped.registers, extended: paused.stopped.extended()?, memory })
    }

    fn restore(self, paused: &mut Paused) -> Result<()> {
        for (address, bytes) in &self.memory {
            // A page that cannot be written has not been.
            let _ = paused.process.memory.write(*address, if bytes.is_empty() { &[0; PAGE as usize] } else { bytes });
        }
        paused.stopped.registers = self.registers;
        Ok(paused.stopped.set_extended(&self.extended)?)
    }
}
