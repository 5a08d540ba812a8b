//! Deciding how to catch a task at an instruction. This file touches no process.
//!
//! A patch is fast and needs no debug register, but the program can read it or write over it. So a patch in code that
//! may be touched is *guarded*: debug registers watch its words, and a run that touches one is
//! [rewound](super::rewind).

use std::collections::BTreeMap;
use std::ops::Range;

use cordon_tracee::{Breakpoint, Watch};

use super::traps::{Counter, Steering};

/// An instruction that matters to a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Site {
    /// The task stops here, once it has gone past this many times.
    pub passes: Option<u64>,
    /// The task stops here if its state looks like the landmark's.
    pub is_landmark: bool,
}

impl Site {
    pub const STOP: Self = Self { passes: Some(0), is_landmark: false };

    /// Whether the task may pass here many times without stopping, which only a detour makes fast.
    pub fn wants_detour(self) -> bool {
        self.passes != Some(0)
    }
}

pub type Sites = BTreeMap<u64, Site>;

/// `landmark` is the address of the landmark's instruction.
pub fn sites(steering: Option<&Steering>, landmark: Option<u64>) -> Sites {
    let mut sites = Sites::new();
    if let Some(steering) = steering {
        sites.extend(steering.traps.breakpoints.iter().map(|address| (*address, Site::STOP)));
        if let Some(Counter { address, count, limit }) = steering.counter {
            sites.entry(address).or_insert(Site { passes: Some(limit.saturating_sub(count + 1)), ..Site::default() });
        }
    }
    if let Some(address) = landmark {
        sites.entry(address).or_default().is_landmark = true;
    }
    sites
}

/// The aligned words that hold some bytes of code. Guarding each takes a debug register.
fn guard_words(code: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
    (code.start & !7..code.end).step_by(8)
}

/// What the debug registers are to hold. The user's watches come first, so that their indices are their bits in DR6.
#[derive(Debug, Default)]
pub struct DebugRegisters(Vec<Breakpoint>);

impl DebugRegisters {
    pub fn watching(watches: &[Watch]) -> Self {
        Self(watches.iter().map(|watch| Breakpoint::Watch(*watch)).collect())
    }

    pub fn all(&self) -> &[Breakpoint] {
        &self.0
    }

    pub fn free(&self) -> usize {
        Breakpoint::MOST.saturating_sub(self.0.len())
    }

    /// How many more it takes to guard some code.
    pub fn needed_to_guard(&self, code: &Range<u64>) -> usize {
        guard_words(code).filter(|word| !self.0.contains(&Breakpoint::Access(*word))).count()
    }

    /// There must be room.
    pub fn guard(&mut self, code: &Range<u64>) {
        for guard in guard_words(code).map(Breakpoint::Access) {
            if !self.0.contains(&guard) {
                self.0.push(guard);
            }
        }
    }

    /// There must be room.
    pub fn break_at(&mut self, address: u64) {
        self.0.push(Breakpoint::Execute(address));
    }

    /// The bits in DR6 of the user's watches.
    pub fn watch_bits(&self) -> u8 {
        self.bits(|it| matches!(it, Breakpoint::Watch(_)))
    }

    /// The bits in DR6 of the guards.
    pub fn guard_bits(&self) -> u8 {
        self.bits(|it| matches!(it, Breakpoint::Access(_)))
    }

    /// The same guards, and nothing else.
    pub fn only_guards(&self) -> Self {
        Self(self.0.iter().copied().filter(|it| matches!(it, Breakpoint::Access(_))).collect())
    }

    fn bits(&self, is_wanted: impl Fn(&Breakpoint) -> bool) -> u8 {
        self.0.iter().enumerate().filter(|(_, it)| is_wanted(it)).map(|(index, _)| 1 << index).sum()
    }
}

/// Who can change the code at a site while the task runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeKind {
    /// It is a file's, and read-only.
    Fixed,
    /// The program may have generated it, and may read or rewrite it.
    Generated,
    /// It can change through another mapping, where a patch would show too.
    Shared,
}

/// The code at a site.
#[derive(Clone, Debug)]
pub struct Code {
    pub kind: CodeKind,
    /// The instructions that a jump would overwrite, if they can be moved.
    pub window: Option<Range<u64>>,
    /// The site is only the landmark's, and the landmark's code is not there.
    pub is_absent: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// A debugger's run stops too often to pay for a restore point each time, so it guards only generated code. It must
    /// also be able to single-step whatever it moves.
    pub is_steered: bool,
    /// A guard has fired, and the task has come to no site since. Accesses to code come in bursts, and each would cost
    /// a rewind, so nothing is patched for the time being.
    pub avoids_patches: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Detour,
    GuardedDetour,
    /// Only guards, to see the landmark's code arrive.
    AwaitCode,
    HardwareBreakpoint,
    Int3,
}

impl Policy {
    pub fn choose(self, site: Site, code: &Code, registers: &DebugRegisters) -> Method {
        let can_detour = site.wants_detour() && code.kind != CodeKind::Shared;
        let Some(window) = code.window.as_ref().filter(|_| can_detour) else { return trap(site, code, registers) };
        let can_guard = registers.needed_to_guard(window) <= registers.free();
        if self.avoids_patches && registers.free() > 0 {
            Method::HardwareBreakpoint
        } else if code.is_absent {
            if can_guard { Method::AwaitCode } else { trap(site, code, registers) }
        } else if can_guard && (code.kind == CodeKind::Generated || !self.is_steered) {
            Method::GuardedDetour
        } else {
            Method::Detour
        }
    }
}

/// The method for a site that has no detour, and so stops the task at each visit.
pub fn trap(site: Site, code: &Code, registers: &DebugRegisters) -> Method {
    // Setting a debug register takes longer than writing a byte, but a miss of the landmark can go on from one at once.
    let prefers_hardware = code.kind != CodeKind::Fixed || site.passes.is_none();
    if prefers_hardware && registers.free() > 0 { Method::HardwareBreakpoint } else { Method::Int3 }
}

#[cfg(test)]
mod tests {
    use super::super::traps::Traps;
    use super::CodeKind::*;
    use super::Method::*;
    use super::*;

    const LANDMARK: Site = Site { passes: None, is_landmark: true };
    const COUNTED: Site = Site { passes: Some(99), is_landmark: false };
    const PLAYBACK: Policy = Policy { is_steered: false, avoids_patches: false };
    const DEBUGGER: Policy = Policy { is_steered: true, avoids_patches: false };

    /// Its window is in two words.
    fn code(kind: CodeKind) -> Code {
        Code { kind, window: Some(0x1006..0x100b), is_absent: false }
    }

    fn with_watches(count: usize) -> DebugRegisters {
        DebugRegisters::watching(&vec![Watch { address: 8, length: 8, reads: false }; count])
    }

    #[test]
    fn generated_code_is_guarded_under_both_drivers_and_fixed_code_only_in_playback() {
        let free = with_watches(0);
        assert_eq!(PLAYBACK.choose(LANDMARK, &code(Fixed), &free), GuardedDetour);
        assert_eq!(DEBUGGER.choose(LANDMARK, &code(Fixed), &free), Detour);
        assert_eq!(DEBUGGER.choose(COUNTED, &code(Generated), &with_watches(2)), GuardedDetour);
        assert_eq!(DEBUGGER.choose(COUNTED, &code(Generated), &with_watches(3)), Detour);
    }

    #[test]
    fn a_breakpoint_is_a_patch_only_in_fixed_code_or_when_no_register_is_left() {
        assert_eq!(DEBUGGER.choose(Site::STOP, &code(Fixed), &with_watches(0)), Int3);
        assert_eq!(DEBUGGER.choose(Site::STOP, &code(Generated), &with_watches(3)), HardwareBreakpoint);
        assert_eq!(DEBUGGER.choose(Site::STOP, &code(Generated), &with_watches(4)), Int3);
    }

    #[test]
    fn code_that_is_shared_absent_immovable_or_just_touched_is_not_patched() {
        let (free, absent) = (with_watches(0), Code { is_absent: true, ..code(Generated) });
        assert_eq!(PLAYBACK.choose(LANDMARK, &code(Shared), &free), HardwareBreakpoint);
        assert_eq!(PLAYBACK.choose(LANDMARK, &absent, &free), AwaitCode);
        assert_eq!(DEBUGGER.choose(LANDMARK, &absent, &with_watches(3)), HardwareBreakpoint);
        assert_eq!(PLAYBACK.choose(LANDMARK, &Code { window: None, ..code(Fixed) }, &free), HardwareBreakpoint);
        let wary = Policy { avoids_patches: true, ..PLAYBACK };
        assert_eq!(wary.choose(LANDMARK, &code(Generated), &free), HardwareBreakpoint);
    }

    #[test]
    fn guards_of_one_word_share_a_register() {
        let mut registers = with_watches(1);
        registers.guard(&(0x1006..0x100b));
        assert_eq!(registers.needed_to_guard(&(0x100b..0x1010)), 0);
        registers.guard(&(0x100b..0x1010));
        registers.break_at(0x2000);
        assert_eq!((registers.watch_bits(), registers.guard_bits(), registers.free()), (0b0001, 0b0110, 0));
        assert_eq!(registers.only_guards().guard_bits(), 0b11);
    }

    #[test]
    fn a_breakpoint_overrides_a_counter_and_a_landmark_joins_either() {
        let traps = Traps { breakpoints: [1].into(), ..Traps::default() };
        let counting = |address| Steering {
            traps: &traps,
            step: false,
            counter: Some(Counter { address, count: 3, limit: 10 }),
            deadline: None,
        };
        assert_eq!(sites(Some(&counting(1)), Some(2)), [(1, Site::STOP), (2, LANDMARK)].into());
        assert_eq!(sites(Some(&counting(2)), Some(2))[&2], Site { passes: Some(6), is_landmark: true });
    }
}
