//! Counting the visits to an instruction, and looking for a landmark there, at nearly full speed.
//!
//! A jump takes the place of one or more instructions, and leads to copies of them with the probes in between. The
//! program may jump into the midst of it, and debug registers to catch that are scarce. So the four bytes of its
//! distance are all one byte that faults, and the copies go wherever that leads. Only if all such places are taken do
//! they go elsewhere, with a hardware breakpoint on each overwritten instruction.

use std::ops::Range;

use cordon_abi::{PAGE, nr};
use cordon_log::schema::Landmark;
use cordon_monitor::Result;
use cordon_monitor::arch::trampoline::{self, Trampoline};
use cordon_monitor::arch::{Assembly, JUMP, can_step, instructions};
use cordon_monitor::layout::{OWN, overlap};
use cordon_monitor::zygote::SYSCALL_SITE;
use cordon_tracee::Memory;
use iced_x86::{Code, FlowControl, Instruction};
use libc::{MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::process::Paused;
use super::sites::Sites;

pub const INT3: u8 = 0xcc;
/// The end of the addresses that a program can have.
pub const USER_END: u64 = 1 << 47;

/// `hlt`, and opcodes that 64-bit code does not have. Those that lead backward come first, away from the stack.
const FAULTING: [u8; 12] = [0xf4, 0xea, 0xd6, 0xce, 0x27, 0x2f, 0x37, 0x3f, 0x1e, 0x16, 0x0e, 0x06];
/// How many other places are tried.
const MOST_PLACES: usize = 8;

/// More than the copies of a window take, with a counter.
const COPIES_BYTES: u64 = 256;
/// The entry may be anywhere in the first page or just beyond, and a trampoline follows it. The counter has the last
/// page, since a store near running code would flush the pipeline.
const COUNTER: u64 = 2 * PAGE + trampoline::BYTES;
const BYTES: u64 = COUNTER + PAGE;
/// In the counter's page: how many passes are left, and the program's rcx.
const LEFT: u64 = COUNTER;
const SPILL: u64 = COUNTER + 8;

/// The instructions that a jump would overwrite. There is at least one, and all can be moved.
#[derive(Clone, Debug)]
pub struct Window(Vec<Instruction>);

impl Window {
    /// For a jump at the start of `code`, which is at `address`. With `must_step`, each must be safe to single-step.
    pub fn new(code: &[u8], address: u64, must_step: bool) -> Option<Self> {
        use FlowControl::{ConditionalBranch, IndirectBranch, Next, Return, UnconditionalBranch};
        let covered = Vec::from_iter(instructions(code, address).take_while(|it| it.ip() - address < JUMP as u64));
        let is_movable = |it: &Instruction| match it.flow_control() {
            Next | UnconditionalBranch | IndirectBranch | Return => !must_step || can_step(it),
            // `loop` and `jrcxz` have no long form.
            ConditionalBranch => it.is_jcc_short_or_near(),
            _ => it.code() == Code::Call_rel32_64,
        };
        (covered.last()?.next_ip() - address >= JUMP as u64 && covered.iter().all(is_movable)).then_some(Self(covered))
    }

    pub fn range(&self) -> Range<u64> {
        self.0[0].ip()..self.0[self.0.len() - 1].next_ip()
    }

    /// The addresses of all the instructions but the first.
    pub fn interior(&self) -> impl ExactSizeIterator<Item = u64> {
        self.0[1..].iter().map(Instruction::ip)
    }
}

/// What the detours of one run check.
pub struct Checks<'a> {
    pub sites: &'a Sites,
    pub landmark: Option<(&'a Landmark, trampoline::Probes)>,
}

/// How addresses in a detour and in the program correspond. Each pair is an address, and where that leads.
#[derive(Debug, Default)]
pub struct AddressMap {
    /// From an overwritten instruction, other than the first, to its probes.
    pub entries: Vec<(u64, u64)>,
    /// To an instruction of the program's, from where none of its probes has run.
    pub exits: Vec<(u64, u64)>,
    /// To a site, from just after the `int3` that stops there.
    pub traps: Vec<(u64, u64)>,
    /// To an instruction of the program's, from its copy.
    pub copies: Vec<(u64, u64)>,
    pub landmark: Option<LandmarkProbe>,
}

#[derive(Clone, Copy, Debug)]
pub struct LandmarkProbe {
    /// Just after the `int3` that a likely match reaches.
    pub matched: u64,
    /// Where the task goes on if that was no match after all.
    pub missed: u64,
}

#[derive(Debug)]
pub struct Detour {
    pub window: Window,
    pub map: AddressMap,
    /// The jump has no faulting bytes, so the window's interior needs hardware breakpoints.
    pub needs_breakpoints: bool,
    entry: u64,
    /// What the counter started with.
    passes: u64,
}

impl Detour {
    /// Maps a detour that serves every site in the window, and leaves it to the caller to write [`Self::jump`]. It
    /// needs no more than `spare_registers` debug registers. `None` if there is no room within reach.
    pub fn map(paused: &mut Paused, window: &Window, checks: &Checks, spare_registers: usize) -> Result<Option<Self>> {
        let address = window.range().start;
        for byte in FAULTING {
            let entry = (address + JUMP as u64).wrapping_add_signed(i32::from_le_bytes([byte; 4]).into());
            if let Some(detour) = Self::map_at(entry, paused, window, checks)? {
                return Ok(Some(detour));
            }
        }
        if window.interior().len() > spare_registers {
            return Ok(None);
        }
        for base in Vec::from_iter(paused.process.layout.room_near(address, BYTES).take(MOST_PLACES)) {
            if let Some(detour) = Self::map_at(base + 2 * COPIES_BYTES, paused, window, checks)? {
                return Ok(Some(Self { needs_breakpoints: true, ..detour }));
            }
        }
        Ok(None)
    }

    fn map_at(entry: u64, paused: &mut Paused, window: &Window, checks: &Checks) -> Result<Option<Self>> {
        if !(2 * PAGE..USER_END).contains(&entry) {
            return Ok(None);
        }
        let mut detour = Self::at(entry, window);
        let pages = detour.pages();
        if overlap(&pages, &OWN) || !paused.process.layout.within(&pages).is_empty() {
            return Ok(None);
        }
        let Some(code) = detour.assemble(checks) else { return Ok(None) };
        let (protection, flags) =
            (PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE);
        let args = [pages.start, BYTES, protection as u64, flags as u64, !0, 0];
        if paused.stopped.syscall(SYSCALL_SITE, nr::mmap, &args)? as u64 != pages.start {
            return Ok(None);
        }
        write(&code, &paused.process.memory)?;
        if detour.passes > 0 {
            paused.process.memory.force(pages.start + LEFT, &detour.passes.to_le_bytes())?;
        }
        Ok(Some(detour))
    }

    fn at(entry: u64, window: &Window) -> Self {
        Self { window: window.clone(), map: AddressMap::default(), needs_breakpoints: false, entry, passes: 0 }
    }

    /// The bytes for the start of the window.
    pub fn jump(&self) -> Vec<u8> {
        let mut jump = Assembly::at(self.window.range().start);
        jump.jump(self.entry);
        jump.bytes
    }

    /// The detour's own memory.
    pub fn pages(&self) -> Range<u64> {
        let start = self.trampoline_before_entry() & !(PAGE - 1);
        start..start + BYTES
    }

    /// Changes what the landmark's probe compares. The sites must be the same, and the task must not be in the probe.
    pub fn reassemble(&mut self, checks: &Checks, memory: &Memory) -> Result<()> {
        write(&self.assemble(checks).expect("the copies are where they were"), memory)
    }

    /// Returns how many passes were counted. The jump must be gone.
    pub fn unmap(self, paused: &mut Paused) -> Result<u64> {
        let start = self.pages().start;
        let left = match self.passes {
            0 => 0,
            _ => paused.process.memory.word(start + LEFT).ok_or(cordon_tracee::Error::Gone)?,
        };
        paused.stopped.checked_syscall(SYSCALL_SITE, "remove a detour", nr::munmap, &[start, BYTES])?;
        Ok(self.passes.saturating_sub(left))
    }

    /// A trampoline's data must be aligned for `fxsave`.
    fn trampoline_before_entry(&self) -> u64 {
        (self.entry - COPIES_BYTES) & !15
    }

    /// Fills in the map. `None` if an instruction's target is out of reach.
    fn assemble(&mut self, checks: &Checks) -> Option<Vec<Assembly>> {
        self.map = AddressMap::default();
        let window = self.window.0.clone();
        let mut head = Assembly::at(self.entry);
        let landmark_index = window.iter().position(|it| checks.sites.get(&it.ip()).is_some_and(|it| it.is_landmark));
        self.note_arrival(&head, window[0].ip());
        let Some((index, (landmark, probes))) = landmark_index.zip(checks.landmark.as_ref()) else {
            self.emit_copies(&mut head, &window, checks.sites)?;
            head.jump(self.window.range().end);
            return Some(vec![head]);
        };

        // A miss is the hot path. So the trampoline's way out holds the remaining copies, and where the landmark's
        // instruction is the first, the trampoline is laid out to begin exactly where the jump leads.
        let (before, rest) = window.split_at(index);
        self.emit_copies(&mut head, before, checks.sites)?;
        let start = if before.is_empty() { self.trampoline_before_entry() } else { (self.entry + COPIES_BYTES) & !15 };
        let mut missed = 0;
        let trampoline = Trampoline::leaving_by(start, landmark, probes, |code| {
            missed = code.here();
            self.emit_copies(code, rest, checks.sites)?;
            code.jump(self.window.range().end);
            let padding = if before.is_empty() { self.entry.checked_sub(code.here())? } else { 0 };
            Some(code.emit(&vec![INT3; padding as usize]))
        })?;
        self.map.landmark = Some(LandmarkProbe { matched: trampoline.matched, missed });
        if before.is_empty() {
            return Some(vec![trampoline.code]);
        }
        head.jump(trampoline.entry);
        Some(vec![head, trampoline.code])
    }

    /// Emits each instruction after its counter or trap.
    fn emit_copies(&mut self, code: &mut Assembly, instructions: &[Instruction], sites: &Sites) -> Option<()> {
        for instruction in instructions {
            let address = instruction.ip();
            if let Some(passes) = sites.get(&address).and_then(|site| site.passes) {
                if passes > 0 {
                    self.emit_counter(code, passes);
                }
                self.map.traps.push((code.emit(&[INT3]).here(), address));
            }
            self.map.copies.push((code.here(), address));
            self.emit_copy(code, instruction)?;
            self.note_arrival(code, instruction.next_ip());
        }
        Some(())
    }

    /// The code that comes next stands for the program's at `address`.
    fn note_arrival(&mut self, code: &Assembly, address: u64) {
        self.map.exits.push((code.here(), address));
        if self.window.interior().any(|it| it == address) {
            self.map.entries.push((address, code.here()));
        }
    }

    /// Emits code that takes a pass and skips the next byte, unless no pass is left. It touches neither flags nor
    /// stack.
    fn emit_counter(&mut self, code: &mut Assembly, passes: u64) {
        const STORE_RCX: [u8; 3] = [0x48, 0x89, 0x0d];
        const LOAD_RCX: [u8; 3] = [0x48, 0x8b, 0x0d];
        self.passes = passes;
        let (left, spill) = (self.pages().start + LEFT, self.pages().start + SPILL);
        code.relative(&STORE_RCX, spill).relative(&LOAD_RCX, left).emit(&[0xe3, 20]); // jrcxz spent
        code.emit(&[0x48, 0x8d, 0x49, 0xff]).relative(&STORE_RCX, left); // lea rcx, [rcx - 1]
        code.relative(&LOAD_RCX, spill).emit(&[0xeb, 8]); // jmp over
        code.relative(&LOAD_RCX, spill); // spent:
    }

    fn emit_copy(&mut self, code: &mut Assembly, instruction: &Instruction) -> Option<()> {
        if instruction.code() != Code::Call_rel32_64 {
            return code.moved(*instruction).map(drop);
        }
        // The callee must return to the program's own code.
        let target = instruction.near_branch_target();
        if (target.wrapping_sub(code.here()) as i64).unsigned_abs() >= 0x7fff_0000 {
            return None;
        }
        code.relative(&[0xff, 0x35], code.here() + 6 + JUMP as u64); // push [literal]
        self.map.exits.push((code.here(), target));
        code.jump(target).emit(&instruction.next_ip().to_le_bytes());
        Some(())
    }
}

fn write(code: &[Assembly], memory: &Memory) -> Result<()> {
    Ok(code.iter().try_for_each(|piece| memory.force(piece.start, &piece.bytes))?)
}

#[cfg(test)]
mod tests {
    use super::super::sites::Site;
    use super::*;

    const AT: u64 = 0x7000_0000_1000;
    /// `dec rsi; jnz -5; ret`
    const LOOP: [u8; 6] = [0x48, 0xff, 0xce, 0x75, 0xfb, 0xc3];

    fn assembled(entry: u64, sites: &Sites) -> (Detour, Vec<Assembly>) {
        let lanes = vec![cordon_tracee::Lane { register: 31, index: 7, value: 1 }; trampoline::MOST_LANES];
        let probes =
            trampoline::Probes { words: vec![(8, 1); 64], pages: vec![(PAGE, 1); trampoline::MOST_PAGES], lanes };
        let mut detour = Detour::at(entry, &Window::new(&LOOP, AT, true).unwrap());
        let code = detour.assemble(&Checks { sites, landmark: Some((&Landmark::default(), probes)) }).unwrap();
        (detour, code)
    }

    #[test]
    fn a_window_covers_a_jump_with_instructions_that_can_move() {
        let window = Window::new(&LOOP, AT, true).unwrap();
        assert_eq!((window.range(), Vec::from_iter(window.interior())), (AT..AT + 5, vec![AT + 3]));
        assert!(Window::new(&LOOP[..4], AT, true).is_none());
        let (syscall, rep_stosb) = ([0x90, 0x0f, 0x05, 0x90, 0x90], [0x90, 0xf3, 0xaa, 0x90, 0x90]);
        assert!(Window::new(&syscall, AT, false).is_none());
        assert!(Window::new(&rep_stosb, AT, false).is_some() && Window::new(&rep_stosb, AT, true).is_none());
    }

    #[test]
    fn the_jump_leads_straight_to_the_probe_of_a_landmark() {
        let entry = (AT + 5).wrapping_add_signed(i32::from_le_bytes([FAULTING[0]; 4]).into());
        let (detour, code) = assembled(entry, &[(AT, Site { passes: None, is_landmark: true })].into());
        assert_eq!(detour.jump(), [0xe9, 0xf4, 0xf4, 0xf4, 0xf4]);
        let [trampoline] = &code[..] else { panic!("{code:?}") };
        // The probe begins by saving rcx.
        assert!(trampoline.bytes[(entry - trampoline.start) as usize..].starts_with(&[0x48, 0x89, 0x0d]));
        assert!(detour.map.exits.contains(&(entry, AT)));
    }

    #[test]
    fn the_code_fits_wherever_in_a_page_the_entry_is() {
        let (counted, landmark) =
            (Site { passes: Some(5), is_landmark: false }, Site { passes: None, is_landmark: true });
        for offset in [0, 1, 255, 256, 271, 272, PAGE - 1] {
            for sites in [[(AT, counted), (AT + 3, landmark)], [(AT, landmark), (AT + 3, counted)]] {
                let (detour, code) = assembled(AT - (1 << 28) + offset, &sites.into());
                let (pages, last) = (detour.pages(), code.last().unwrap());
                assert!(code[0].start >= pages.start && last.start + trampoline::BYTES <= pages.start + COUNTER);
                assert!(last.bytes.len() as u64 <= trampoline::CODE_BYTES);
                assert!(code.windows(2).all(|pair| pair[0].here() <= pair[1].start));
                assert_eq!((detour.map.entries.len(), detour.map.traps.len(), detour.passes), (1, 1, 5));
            }
        }
    }
}
