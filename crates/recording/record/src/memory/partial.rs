//! What a syscall did to the address space before it failed.
//!
//! The kernel works through a range one mapping at a time, and undoes nothing. `mprotect` stops at a hole or at a
//! mapping that it may not change, `madvise` stops only at the latter, and a call that replaces memory unmaps it first.

use std::ops::Range;

use cordon_abi::{Args, PAGE, failed, nr};
use cordon_log::schema::{Act, Span};
use cordon_monitor::Result;
use cordon_monitor::layout::{effect_of, pages, replaced_by, span};
use cordon_tracee::procfs::{self, Area};
use libc::{MAP_FIXED, MREMAP_FIXED, PROT_EXEC, PROT_READ, PROT_WRITE};

use crate::current::Current;

/// The actions that do what the failed syscall has done. The task must be at its end.
pub fn effects(current: &mut Current, number: u32, args: &Args) -> Result<Vec<Act>> {
    let [address, length, _, flags, ..] = *args;
    let range = pages(address, length);
    let is_sound = address % PAGE == 0 && range.end != u64::MAX;
    match (number, effect_of(number, args, 0)) {
        (_, Some(Act::Protect(wanted))) if is_sound => protected(current, &range, wanted.value as i32),
        (_, Some(Act::Advise(wanted))) if is_sound => advised(current, &range, wanted.value),
        (nr::mmap, _) if flags as i32 & MAP_FIXED != 0 => unmapped(current, replaced_by(number, args)),
        (nr::mremap, _) if flags as i32 & MREMAP_FIXED != 0 => unmapped(current, replaced_by(number, args)),
        _ => Ok(Vec::new()),
    }
}

/// The parts in `range` of the kernel's mappings, but for those that replay does not have.
fn areas_in(current: &Current, range: &Range<u64>) -> Result<Vec<Area>> {
    let is_replayed = |area: &Area| !current.space.layout.within(&area.range).is_empty();
    let part = |area: Area| Area { range: area.range.start.max(range.start)..area.range.end.min(range.end), ..area };
    let areas = procfs::areas(current.tid())?.into_iter().filter(is_replayed).map(part);
    Ok(areas.filter(|area| !area.range.is_empty()).collect())
}

fn protected(current: &Current, range: &Range<u64>, wanted: i32) -> Result<Vec<Act>> {
    let wanted = wanted & (PROT_READ | PROT_WRITE | PROT_EXEC);
    let changed = areas_in(current, range)?.into_iter().filter(|area| area.protection == wanted);
    Ok(changed.map(|area| Act::Protect(span(&area.range, wanted as u64))).collect())
}

/// Advice that is taken twice changes nothing more, so giving it again shows how far the kernel got.
fn advised(current: &mut Current, range: &Range<u64>, advice: u32) -> Result<Vec<Act>> {
    let mut acts = Vec::new();
    for area in areas_in(current, range)? {
        let part @ Span { address, length, .. } = span(&area.range, advice.into());
        if failed(current.try_inject(nr::madvise, &[address, length, advice.into()])?) {
            break;
        }
        acts.push(Act::Advise(part));
    }
    Ok(acts)
}

fn unmapped(current: &Current, ranges: [Range<u64>; 2]) -> Result<Vec<Act>> {
    let (areas, mut acts) = (procfs::areas(current.tid())?, Vec::new());
    for range in ranges {
        let starts = [0].into_iter().chain(areas.iter().map(|area| area.range.end));
        let ends = areas.iter().map(|area| area.range.start).chain([u64::MAX]);
        let holes = starts.zip(ends).map(|(start, end)| start.max(range.start)..end.min(range.end));
        let lost = holes.flat_map(|hole| current.space.layout.within(&hole));
        acts.extend(lost.map(|mapping| Act::Unmap(span(&mapping.range, 0))));
    }
    Ok(acts)
}
