//! The places in a process's code that have been sent to stubs.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use cordon_abi::{Args, PAGE};
use cordon_log::schema::{Act, Map};
use cordon_tracee::Memory;
use libc::{MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ};

use crate::Result;
use crate::arch::SYSCALL_BYTES;
use crate::arch::call_site::{CONTEXT_BYTES, Patch, Plan, STUB_BYTES};
use crate::layout::{Layout, overlap, pages};

#[derive(Clone, Debug, Default)]
pub struct Patches {
    /// The call sites that have been looked at, by the address after their `syscall`.
    sites: BTreeMap<u64, Option<u64>>,
    /// For each `syscall` that was moved to a stub, the address after it there and where it came from.
    origins: HashMap<u64, u64>,
    /// The pages of stubs, each with the part that is still free.
    stubs: Vec<Range<u64>>,
    /// No stub goes here.
    reserved: Range<u64>,
}

impl Patches {
    pub fn avoiding(reserved: Range<u64>) -> Self {
        Self { reserved, ..Self::default() }
    }

    /// Whether the `syscall` before `after` has been considered for a patch.
    pub fn knows(&self, after: u64) -> bool {
        self.sites.contains_key(&after)
    }

    /// Forgets the sites in a range that has been unmapped or replaced.
    pub fn forget(&mut self, range: Range<u64>) {
        for site in Vec::from_iter(self.sites.range(range).map(|(site, _)| *site)) {
            if let Some(Some(stub)) = self.sites.remove(&site) {
                self.origins.remove(&stub);
            }
        }
    }

    pub fn has_stubs_in(&self, range: &Range<u64>) -> bool {
        self.stubs.iter().any(|free| overlap(range, &(free.end - PAGE..free.end)))
    }

    /// Where a task must go on that stands just after a `syscall` that has been overwritten.
    pub fn moved(&self, here: u64) -> Option<u64> {
        self.sites.get(&here).copied().flatten()
    }

    /// The reverse of [`Self::moved`], for a task that is about to take a signal. A handler that unwinds the stack, as
    /// for `pthread_cancel`, knows nothing of stubs.
    pub fn origin(&self, here: u64) -> u64 {
        let before_call = || self.origins.get(&here.wrapping_add(SYSCALL_BYTES)).map(|origin| origin - SYSCALL_BYTES);
        self.origins.get(&here).copied().or_else(before_call).unwrap_or(here)
    }
}

/// A stopped process whose code can be patched. All methods run on its tracer's thread, and fail if it has been killed.
pub trait PatchTarget {
    /// What is known of its address space.
    fn parts(&mut self) -> (&mut Patches, &Layout, &Memory);
    /// Injects `mmap`, and returns whether that gave the address that it was asked for. If so, it applies `act`.
    fn map_stubs(&mut self, args: &Args, act: Act) -> Result<bool>;
    /// Writes to its memory, whatever the protection.
    fn write_code(&mut self, address: u64, bytes: Vec<u8>) -> Result<()>;

    /// Sends later syscalls from the instruction before `after` to the agent, if that can be done. `is_occupied` says
    /// whether another task may go on from `after` without [`Patches::moved`] being asked.
    fn patch_site(&mut self, after: u64, number: u32, is_occupied: impl FnOnce() -> bool) -> Result<()> {
        let (_, layout, memory) = self.parts();
        let Some(text) = layout.at(after - SYSCALL_BYTES).filter(|it| it.is_fixed()) else { return Ok(()) };
        let start = text.range.start.max(after.saturating_sub(CONTEXT_BYTES));
        let code = memory.code(start, (text.range.end.min(after + CONTEXT_BYTES) - start) as usize);
        let plan = (code.len() as u64 >= after - start)
            .then(|| Plan::new(&code, start, after - SYSCALL_BYTES, number))
            .flatten();
        if matches!(plan, Some(Plan::After(_))) && is_occupied() {
            return Ok(());
        }
        self.parts().0.sites.insert(after, None);
        let Some(plan) = plan else { return Ok(()) };
        if let Some(moved) = self.divert(after, |stub| plan.at(stub))?.and_then(|patch| patch.resume_at) {
            let (patches, ..) = self.parts();
            patches.sites.insert(after, Some(moved));
            patches.origins.insert(moved, after);
        }
        Ok(())
    }

    /// Finds room for a stub near `site`, and applies the patch that `make` gives for that address, if any.
    fn divert(&mut self, site: u64, make: impl FnOnce(u64) -> Option<Patch>) -> Result<Option<Patch>> {
        let Some(patch) = room_for_stub(self, site)?.and_then(make) else { return Ok(None) };
        self.apply(&patch)?;
        Ok(Some(patch))
    }

    /// The page of the patch's stub must be mapped.
    fn apply(&mut self, patch: &Patch) -> Result<()> {
        [&patch.stub, &patch.jump].into_iter().try_for_each(|code| self.write_code(code.start, code.bytes.clone()))
    }

    /// Maps an empty page for stubs, and returns whether the address was free.
    fn map_stub_page(&mut self, address: u64) -> Result<bool> {
        let protection = (PROT_READ | PROT_EXEC) as u32;
        let flags = (MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE) as u64;
        let act = Act::Map(Map { address, length: PAGE, protection, ..Map::default() });
        self.map_stubs(&[address, PAGE, protection.into(), flags, !0, 0], act)
    }
}

fn room_for_stub(target: &mut (impl PatchTarget + ?Sized), site: u64) -> Result<Option<u64>> {
    let serves = |free: &Range<u64>| free.end - free.start >= STUB_BYTES && free.start.abs_diff(site) < 7 << 28;
    let (patches, layout, _) = target.parts();
    if !patches.stubs.iter().any(serves) {
        let places = layout.room_near(site, PAGE).filter(|place| !patches.reserved.contains(place));
        for address in Vec::from_iter(places.take(4)) {
            if target.map_stub_page(address)? {
                target.parts().0.stubs.push(pages(address, PAGE));
                break;
            }
        }
    }
    let free = target.parts().0.stubs.iter_mut().find(|free| serves(free));
    Ok(free.map(|free| std::mem::replace(free, free.start + STUB_BYTES..free.end).start))
}
