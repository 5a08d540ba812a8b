//! Calls that change an address space.
//!
//! How a variant arranges its private memory is its own business: allocators differ in that from build to build, and
//! from address to address, and nobody outside can tell.

use std::ops::Range;

use cordon_abi::agent::ZONE;
use cordon_abi::errno::result as error;
use cordon_abi::{Args, PAGE, failed, nr, row};
use cordon_log::schema::{Act, Map};
use libc::*;

use super::company::{Company, Passed, Source};
use super::copies::Copies;
use super::follower::Follower;
use cordon_monitor::Result;
use cordon_monitor::arch::disarm::DISARMED;
use cordon_monitor::layout::{Backing, Layout, OWN, effect_of, overlap, pages, replaced_by};

const HUGE_PAGE: u64 = 2 << 20;
/// For `MAP_32BIT`.
const LOW_ARENA: Range<u64> = 1 << 30..ZONE;

/// Whether a call changes only private memory.
pub fn is_own(number: u32, args: &Args, layout: &Layout) -> bool {
    let is_private = |range: &Range<u64>| layout.within(range).iter().all(|mapping| mapping.object().is_none());
    let is_candidate = match number {
        nr::brk | nr::mprotect => return true,
        nr::mmap => args[3] as i32 & (MAP_ANONYMOUS | MAP_SHARED) == MAP_ANONYMOUS,
        nr::madvise => row(number).is_some_and(|row| row.shape(args).is_ok()),
        _ => matches!(number, nr::munmap | nr::mremap),
    };
    is_candidate && replaced_by(number, args).iter().all(is_private)
}

/// The arguments by which a call that leaves the place to the kernel gets the highest in `arena`.
pub fn placed(number: u32, mut args: Args, layout: &Layout, arena: &Range<u64>) -> Args {
    let ([address, length, new_length, ..], flags) = (args, args[3] as i32);
    let gap = |arena: &Range<u64>, length: u64| {
        let length = pages(0, length).end;
        layout.gap(arena, length, if length.is_multiple_of(HUGE_PAGE) { HUGE_PAGE } else { PAGE })
    };
    match number {
        nr::mmap if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == 0 => {
            let (arena, hint) = (if flags & MAP_32BIT == 0 { arena } else { &LOW_ARENA }, pages(address, length));
            if hint.start < arena.start || hint.end > arena.end || !layout.within(&hint).is_empty() {
                args[0] = gap(arena, length).unwrap_or(0);
            }
        }
        nr::mremap if flags & (MREMAP_MAYMOVE | MREMAP_FIXED) == MREMAP_MAYMOVE => {
            let growth = pages(address, length).end..pages(address, new_length).end;
            let moves = flags & MREMAP_DONTUNMAP != 0 || !layout.within(&growth).is_empty();
            if let Some(place) = moves.then(|| gap(arena, new_length)).flatten() {
                (args[3], args[4]) = ((flags | MREMAP_FIXED) as u64, place);
            }
        }
        _ => {}
    }
    args
}

/// What a new mapping holds.
#[derive(Clone, Copy)]
pub enum Filling<'a> {
    Zeros,
    File(&'a Source),
    Object(u32, &'a Copies),
}

impl Follower {
    /// Makes a call that changes its address space, and names no file.
    pub(super) fn rearrange(&mut self, number: u32, args: &Args) -> Result<i64> {
        if number == nr::brk { self.move_break(args[0]) } else { self.change(number, args, |map| map) }
    }

    /// `describe` says what a new mapping holds.
    fn change(&mut self, number: u32, args: &Args, describe: impl FnOnce(Map) -> Map) -> Result<i64> {
        let is_cordons = |range: &Range<u64>| overlap(range, &OWN) || self.image.patches.has_stubs_in(range);
        if replaced_by(number, args).iter().any(is_cordons) {
            return Ok(error(ENOMEM));
        }
        let mut args = placed(number, *args, &self.image.layout, &self.image.band.arena);
        if number == nr::madvise && args[2] as i32 == MADV_FREE {
            // As in the leader, so that what is read back there does not depend on the kernel's mood.
            args[2] = MADV_DONTNEED as u64;
        }
        let result = self.inject(number, &args)?;
        let act = match effect_of(number, &args, result as u64).filter(|_| !failed(result)) {
            Some(Act::Map(map)) => Act::Map(describe(map)),
            Some(act) => act,
            None => return Ok(result),
        };
        if let Some(range) = self.image.layout.apply(&act).filter(|_| !matches!(act, Act::Protect(_))) {
            self.image.patches.forget(range);
        }
        if matches!(number, nr::mmap | nr::mprotect) && args[2] as i32 & PROT_EXEC != 0 {
            self.disarm_files(&pages(if number == nr::mmap { result as u64 } else { args[0] }, args[1]))?;
        }
        Ok(result)
    }

    fn move_break(&mut self, wanted: u64) -> Result<i64> {
        let [old, new] = [self.image.heap.end, wanted].map(|end| pages(0, end).end);
        let (protection, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE);
        let result = match new {
            _ if wanted < self.image.heap.start => error(ENOMEM),
            _ if new > old => self.rearrange(nr::mmap, &[old, new - old, protection as u64, flags as u64, !0, 0])?,
            _ if new < old => self.rearrange(nr::munmap, &[new, old - new, 0, 0, 0, 0])?,
            _ => 0,
        };
        if !failed(result) {
            self.image.heap.end = wanted;
        }
        Ok(self.image.heap.end as i64)
    }

    /// Calls `mmap`, with another descriptor than the one in `args`. A file is mapped privately, whatever they say.
    pub(super) fn map(&mut self, mut args: Args, filling: Filling, company: &mut Company) -> Result<i64> {
        let flags = args[3] as i32 & !(MAP_ANONYMOUS | MAP_DENYWRITE);
        let private = flags & !MAP_TYPE | MAP_PRIVATE;
        let (flags, passed) = match filling {
            Filling::Zeros => (private | MAP_ANONYMOUS, None),
            Filling::File(source) => (private, Some((Passed::File(source.version), &source.file))),
            Filling::Object(id, copies) => (flags, Some((Passed::Copy(id, self.variant), copies.of(self.variant)))),
        };
        args[3] = flags as u64;
        if let Some((key, file)) = passed {
            let (task, memory) = self.task()?;
            args[4] = company.courier.find(&key).map_or_else(|| company.courier.pass(key, file, task, memory), Ok)?;
        }
        if let Filling::File(source) = filling
            && !source.sites.is_empty()
        {
            self.image.sites.insert(source.content, source.sites.clone());
        }
        let offset = args[5];
        self.change(nr::mmap, &args, |map| match filling {
            Filling::Zeros => map,
            Filling::File(source) => Map { content: source.content.0.to_vec(), offset, ..map },
            Filling::Object(object, _) => Map { object, offset, ..map },
        })
    }

    /// Disarms the code from files in a range that has just become executable.
    fn disarm_files(&self, range: &Range<u64>) -> Result<()> {
        for mapping in self.image.layout.within(range) {
            let Backing::Content(hash) = mapping.backing else { continue };
            let sites = self.image.sites.get(&hash).into_iter().flat_map(|sites| sites.iter());
            let addresses = sites.filter_map(|site| site.checked_sub(mapping.offset)?.checked_add(mapping.range.start));
            addresses.filter(|address| mapping.range.contains(address)).try_for_each(|site| self.disarm(site))?;
        }
        Ok(())
    }

    /// `xsave` is left alone: it is disarmed only so that replay finds the same bytes in memory.
    fn disarm(&self, site: u64) -> Result<()> {
        const XSAVE: [u8; 2] = [0x0f, 0xae];
        if self.memory.code(site, XSAVE.len()) == XSAVE { Ok(()) } else { Ok(self.memory.force(site, &[DISARMED])?) }
    }
}
