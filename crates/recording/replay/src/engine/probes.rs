//! What is put in a task's way while it runs, and taken out again before anyone else looks at it.

use std::ops::Range;

use cordon_abi::PAGE;
use cordon_log::schema::Landmark;
use cordon_monitor::arch::{JUMP, JUMP_WINDOW_BYTES, trampoline};
use cordon_monitor::layout::{OWN, overlap};
use cordon_monitor::{Result, landmark};
use cordon_tracee::Register::Rip;
use cordon_tracee::{Lane, Memory, Registers, Watch};

use super::detour::{AddressMap, Checks, Detour, INT3, LandmarkProbe, USER_END, Window};
use super::process::{Paused, Process};
use super::resources::Resources;
use super::rewind::RestorePoint;
use super::sites::{self, Code, CodeKind, DebugRegisters, Method, Policy, Site, Sites};

/// Copying more pages than this takes longer than a fork.
const MOST_PAGES_COPIED: usize = 512;

/// A landmark, and what to compare in the process besides what it suggests.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub landmark: &'a Landmark,
    /// Addresses and checksums.
    pub pages: &'a [(u64, u32)],
    pub lanes: &'a [Lane],
    /// An address and a value.
    pub word: Option<(u64, u64)>,
}

/// Bytes of the program's code that have been replaced.
#[derive(Debug)]
struct Patch {
    address: u64,
    original: Vec<u8>,
    bytes: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Probes {
    pub registers: DebugRegisters,
    sites: Sites,
    patches: Vec<Patch>,
    detours: Vec<Detour>,
    /// There is one if a patch is guarded.
    restore_point: Option<RestorePoint>,
}

impl Probes {
    /// Also sets the debug registers. A site that is not mapped is left out.
    pub fn insert(
        paused: &mut Paused,
        resources: &mut Resources,
        sites: Sites,
        watches: &[Watch],
        target: Option<Target>,
        policy: Policy,
    ) -> Result<Self> {
        let mut probes = Self { registers: DebugRegisters::watching(watches), sites, ..Self::default() };
        if !probes.sites.is_empty() {
            probes.insert_at_sites(paused, resources, target, policy)?;
        }
        paused.set_breakpoints(probes.registers.all())?;
        Ok(probes)
    }

    /// No probe but the same guards, for a run that has been rewound.
    pub fn only_guards(paused: &mut Paused, registers: DebugRegisters) -> Result<Self> {
        paused.set_breakpoints(registers.all())?;
        Ok(Self { registers, ..Self::default() })
    }

    fn insert_at_sites(
        &mut self,
        paused: &mut Paused,
        resources: &mut Resources,
        target: Option<Target>,
        policy: Policy,
    ) -> Result<()> {
        let mut all = Vec::new();
        for (&address, &site) in self.sites.iter().filter(|(it, site)| can_probe(&paused.process, **it, **site)) {
            let (code, window) = examine(&paused.process, address, site, target, policy);
            all.push((address, site, code, window));
        }
        // Detours go first: their guards need debug registers most, and they serve every site that they overwrite.
        all.sort_by_key(|(_, site, ..)| !site.wants_detour());

        if all.iter().any(|(_, site, code, _)| policy.choose(*site, code, &self.registers) == Method::GuardedDetour) {
            let is_cheap = |it: &Target| !policy.is_steered || it.landmark.pages.len() <= MOST_PAGES_COPIED;
            self.restore_point = Some(match target.filter(is_cheap) {
                Some(target) => RestorePoint::of_pages(paused, target.landmark)?,
                None => RestorePoint::of_fork(paused, resources)?,
            });
        }
        for (address, site, code, window) in all {
            if self.detours.iter().any(|detour| detour.window.range().contains(&address)) {
                continue;
            }
            let mut method = policy.choose(site, &code, &self.registers);
            if let (Method::Detour | Method::GuardedDetour, Some(window)) = (method, &window)
                && !self.insert_detour(paused, window, method == Method::GuardedDetour, target)?
            {
                method = sites::trap(site, &code, &self.registers);
            }
            match (method, code.window) {
                (Method::AwaitCode, Some(window)) => self.registers.guard(&window),
                (Method::HardwareBreakpoint, _) => self.registers.break_at(address),
                (Method::Int3, _) => self.insert_int3(&paused.process.memory, address),
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns false if there is no room for one.
    fn insert_detour(
        &mut self,
        paused: &mut Paused,
        window: &Window,
        is_guarded: bool,
        target: Option<Target>,
    ) -> Result<bool> {
        let range = window.range();
        let spare = self.registers.free() - if is_guarded { self.registers.needed_to_guard(&range) } else { 0 };
        let Some(detour) = Detour::map(paused, window, &checks(&self.sites, target), spare)? else { return Ok(false) };
        if is_guarded {
            self.registers.guard(&range);
        }
        if detour.needs_breakpoints {
            for address in window.interior() {
                self.registers.break_at(address);
            }
        }
        let memory = &paused.process.memory;
        let patch = Patch { address: range.start, original: memory.code(range.start, JUMP), bytes: detour.jump() };
        memory.force(patch.address, &patch.bytes)?;
        self.patches.push(patch);
        self.detours.push(detour);
        Ok(true)
    }

    fn insert_int3(&mut self, memory: &Memory, address: u64) {
        let original = memory.code(address, 1);
        if !original.is_empty() && memory.try_force(address, &[INT3]) {
            self.patches.push(Patch { address, original, bytes: vec![INT3] });
        }
    }

    /// Takes out all but the debug registers, which the next run sets anyway. Returns how many passes were counted.
    pub fn remove(mut self, paused: &mut Paused) -> Result<u64> {
        self.unpatch(&paused.process.memory)?;
        self.detours.into_iter().map(|detour| detour.unmap(paused)).sum()
    }

    /// The way back to before the probes, if the program can have touched a patch.
    pub fn take_restore_point(&mut self) -> Option<RestorePoint> {
        self.restore_point.take()
    }

    /// Forgets each patch that the program has written over, which only an unguarded one goes on from.
    fn unpatch(&mut self, memory: &Memory) -> Result<()> {
        self.patches.retain(|patch| memory.code(patch.address, patch.bytes.len()) == patch.bytes);
        Ok(self.patches.iter().try_for_each(|patch| memory.force(patch.address, &patch.original))?)
    }

    /// Calls `look` while the landmark's pages hold no patch.
    pub fn hidden<T>(&mut self, landmark: &Landmark, memory: &Memory, look: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_patched = |(page, _): (u64, u32)| {
            let page = page..page.saturating_add(PAGE);
            self.patches.iter().any(|it| overlap(&page, &(it.address..it.address + it.bytes.len() as u64)))
        };
        if self.patches.is_empty() || !landmark::pages(landmark).any(is_patched) {
            return look();
        }
        self.unpatch(memory)?;
        let seen = look()?;
        self.patches.iter().try_for_each(|patch| memory.force(patch.address, &patch.bytes))?;
        Ok(seen)
    }

    /// Has the landmark's detour, if it has one, compare what `target` says. The task must not be in that probe.
    pub fn retarget(&mut self, target: Option<Target>, memory: &Memory) -> Result<()> {
        match self.detours.iter_mut().find(|detour| detour.map.landmark.is_some()) {
            Some(detour) => detour.reassemble(&checks(&self.sites, target), memory),
            None => Ok(()),
        }
    }

    pub fn site(&self, address: u64) -> Option<Site> {
        self.sites.get(&address).copied()
    }

    pub fn landmark_probe(&self) -> Option<LandmarkProbe> {
        self.detours.iter().find_map(|detour| detour.map.landmark)
    }

    /// The site that a task has stopped for, if the `int3` just before `address` is a probe's.
    pub fn trapped_site(&self, address: u64) -> Option<u64> {
        let is_int3 = |patch: &&Patch| patch.address + 1 == address && patch.bytes == [INT3];
        self.patches.iter().find(is_int3).map(|patch| patch.address).or_else(|| self.translate(address, |it| &it.traps))
    }

    /// If the task is at an instruction that a jump has overwritten, sends it to the copy and returns true.
    pub fn enter(&self, registers: &mut Registers) -> bool {
        let Some(copy) = self.translate(registers[Rip], |map| &map.entries) else { return false };
        registers[Rip] = copy;
        true
    }

    /// Brings the task back to the program's own code. Returns false if it is in the midst of a probe.
    pub fn leave(&self, registers: &mut Registers) -> bool {
        registers[Rip] = self.translate(registers[Rip], |map| &map.exits).unwrap_or(registers[Rip]);
        !self.detours.iter().any(|detour| detour.pages().contains(&registers[Rip]))
    }

    /// After a fault in the copy of an instruction, points at the instruction.
    pub fn attribute_fault(&self, registers: &mut Registers) {
        registers[Rip] = self.translate(registers[Rip], |map| &map.copies).unwrap_or(registers[Rip]);
    }

    fn translate(&self, address: u64, table: fn(&AddressMap) -> &Vec<(u64, u64)>) -> Option<u64> {
        self.detours.iter().flat_map(|detour| table(&detour.map)).find(|(from, _)| *from == address).map(|(_, to)| *to)
    }
}

fn can_probe(process: &Process, address: u64, site: Site) -> bool {
    address < USER_END && !OWN.contains(&address) && (site.is_landmark || !splits_call_patch(process, address))
}

/// Whether the recorder has put a jump to a stub over a `syscall` and the instruction after it, which is at `address`.
fn splits_call_patch(process: &Process, address: u64) -> bool {
    let [0xe9, distance @ ..] = &process.memory.code(address.wrapping_sub(2), JUMP)[..] else { return false };
    let distance = distance.try_into().map_or(0, i32::from_le_bytes);
    process.layout.at(address.wrapping_add(3).wrapping_add_signed(distance.into())).is_some_and(|it| it.has_stubs)
}

fn examine(
    process: &Process,
    address: u64,
    site: Site,
    target: Option<Target>,
    policy: Policy,
) -> (Code, Option<Window>) {
    let (mut window, mut is_absent) = (None, false);
    if site.wants_detour() {
        let present = process.memory.code(address, JUMP_WINDOW_BYTES);
        // A task matches the landmark only with the landmark's code in place, whatever is there to begin with.
        let wanted = target.filter(|_| site.passes.is_none()).map_or(&present, |target| &target.landmark.code);
        window = Window::new(wanted, address, policy.is_steered);
        is_absent =
            window.as_ref().is_some_and(|it| !present.starts_with(&wanted[..(it.range().end - address) as usize]));
    }
    let range = window.as_ref().map(Window::range);
    let kind = code_kind(process, range.as_ref().unwrap_or(&(address..address + 1)));
    (Code { kind, window: range, is_absent }, window)
}

/// How many debug registers a debugger's detour over this window takes.
pub fn guards_for(process: &Process, window: &Window) -> usize {
    match code_kind(process, &window.range()) {
        CodeKind::Generated => DebugRegisters::default().needed_to_guard(&window.range()),
        CodeKind::Fixed | CodeKind::Shared => 0,
    }
}

fn code_kind(process: &Process, range: &Range<u64>) -> CodeKind {
    let mappings = process.layout.within(range);
    if mappings.iter().any(|it| it.shared && it.object().is_some()) {
        CodeKind::Shared
    } else if mappings.iter().all(|it| it.is_fixed() || it.has_stubs) {
        CodeKind::Fixed
    } else {
        CodeKind::Generated
    }
}

/// A landmark's probe must not read a patch, which would never match, nor a guarded word, which would fire the guard.
fn checks<'a>(sites: &'a Sites, target: Option<Target<'a>>) -> Checks<'a> {
    let is_clear = |start: u64, length: u64| {
        let near = |site: &u64| site & !7..site.saturating_add(JUMP_WINDOW_BYTES as u64 + 7) & !7;
        !sites.keys().any(|site| overlap(&near(site), &(start..start.saturating_add(length))))
    };
    let landmark = target.map(|Target { landmark, pages, lanes, word }| {
        let words = landmark.words.as_chunks().0.iter().map(|[address, value]| (*address, *value));
        let words = words.filter(|(address, _)| is_clear(*address, 8)).chain(word).collect();
        let can_sum = is_x86_feature_detected!("sse4.2");
        let pages = pages.iter().copied().filter(|(page, _)| can_sum && is_clear(*page, PAGE)).collect();
        (landmark, trampoline::Probes { words, pages, lanes: lanes.to_vec() })
    });
    Checks { sites, landmark }
}
