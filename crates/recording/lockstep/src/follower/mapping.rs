//! Changing a follower's address space, by real syscalls.

use std::fs::File;
use std::ops::Range;

use cordon_abi::{Args, errno, failed, nr};
use cordon_log::schema::{Act, Map};
use cordon_monitor::Result;
use cordon_monitor::arch::disarm::{disarmed, is_xsave};
use cordon_monitor::layout::{Backing, OWN, effect_of, overlap, pages, replaced_by};
use libc::*;

use super::process::Follower;
use crate::placement::placed;
use crate::pool::{FileKey, Pool};
use crate::source::Source;

/// What a new mapping holds.
#[derive(Clone, Copy)]
pub enum Content<'a> {
    Zeros,
    File(&'a Source),
    /// A shared object, with the copies of variants 1 and up.
    Object(u32, &'a [File]),
}

/// Makes a syscall that changes the address space and names no file, and returns its result.
pub fn change(follower: &mut Follower, number: u32, args: &Args) -> Result<i64> {
    if number == nr::brk { move_break(follower, args[0]) } else { inject(follower, number, args, |map| map) }
}

/// Calls `mmap` with another descriptor than the one in `args`. A file is mapped privately, whatever they say.
pub fn map(follower: &mut Follower, mut args: Args, content: Content, pool: &mut Pool) -> Result<i64> {
    let variant = follower.variant;
    let flags = args[3] as i32 & !(MAP_ANONYMOUS | MAP_DENYWRITE);
    let private = flags & !MAP_TYPE | MAP_PRIVATE;
    let (flags, file) = match content {
        Content::Zeros => (private | MAP_ANONYMOUS, None),
        Content::File(source) => (private, Some((FileKey::Source(source.version), &source.file))),
        Content::Object(object, copies) => (flags, Some((FileKey::Copy { object, variant }, &copies[variant - 1]))),
    };
    args[3] = flags as u64;
    if let Some((key, file)) = file {
        let (task, memory) = follower.task()?;
        args[4] = pool.descriptor(key, file, task, memory)?;
    }
    if let Content::File(source) = content
        && !source.sites.is_empty()
    {
        follower.image.sites.insert(source.content, source.sites.clone());
    }
    let offset = args[5];
    inject(follower, nr::mmap, &args, |map| match content {
        Content::Zeros => map,
        Content::File(source) => Map { content: source.content.0.to_vec(), offset, ..map },
        Content::Object(object, _) => Map { object, offset, ..map },
    })
}

/// Makes the syscall and follows its effect. `describe` says what a new mapping holds.
fn inject(follower: &mut Follower, number: u32, args: &Args, describe: impl FnOnce(Map) -> Map) -> Result<i64> {
    let image = &follower.image;
    if replaced_by(number, args).iter().any(|range| overlap(range, &OWN) || image.patches.has_stubs_in(range)) {
        return Ok(errno::result(ENOMEM));
    }
    let mut args = placed(number, *args, &image.layout, &image.band.arena);
    if number == nr::madvise && args[2] as i32 == MADV_FREE {
        // The leader's is changed likewise, so that what is read back does not depend on when the kernel frees the
        // pages.
        args[2] = MADV_DONTNEED as u64;
    }
    let result = follower.inject(number, &args)?;
    let act = match effect_of(number, &args, result as u64).filter(|_| !failed(result)) {
        Some(Act::Map(map)) => Act::Map(describe(map)),
        Some(act) => act,
        None => return Ok(result),
    };
    if let Some(range) = follower.image.layout.apply(&act).filter(|_| !matches!(act, Act::Protect(_))) {
        follower.image.patches.forget(range);
    }
    if matches!(number, nr::mmap | nr::mprotect) && args[2] as i32 & PROT_EXEC != 0 {
        disarm_files(follower, &pages(if number == nr::mmap { result as u64 } else { args[0] }, args[1]))?;
    }
    Ok(result)
}

/// Does the work of `brk`, since the kernel's own heap is not in the follower's band.
fn move_break(follower: &mut Follower, wanted: u64) -> Result<i64> {
    let [old, new] = [follower.image.heap.end, wanted].map(|end| pages(0, end).end);
    let (protection, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE);
    let result = if wanted < follower.image.heap.start {
        errno::result(ENOMEM)
    } else if new > old {
        change(follower, nr::mmap, &[old, new - old, protection as u64, flags as u64, !0, 0])?
    } else if new < old {
        change(follower, nr::munmap, &[new, old - new, 0, 0, 0, 0])?
    } else {
        0
    };
    if !failed(result) {
        follower.image.heap.end = wanted;
    }
    Ok(follower.image.heap.end as i64)
}

/// Disarms the code from files in a range that has just become executable.
fn disarm_files(follower: &Follower, range: &Range<u64>) -> Result<()> {
    for mapping in follower.image.layout.within(range) {
        let Backing::Content(hash) = mapping.backing else { continue };
        let Some(sites) = follower.image.sites.get(&hash) else { continue };
        for address in sites.iter().filter_map(|site| mapping.address_of(*site)) {
            // `xsave` is disarmed in the leader only so that replay finds the same bytes in memory.
            let opcode = follower.memory.code(address, 2);
            if !is_xsave(&opcode) {
                follower.memory.force(address, &[disarmed(&opcode)])?;
            }
        }
    }
    Ok(())
}
