//! Which changes to an address space are a variant's own, and where its new mappings go.
//!
//! How a variant arranges its private memory is its own business: allocators differ in that from build to build, and
//! from address to address, and nobody outside can tell.

use std::ops::Range;

use cordon_abi::agent::ZONE;
use cordon_abi::{Args, PAGE, nr, row};
use cordon_monitor::layout::{Layout, pages, replaced_by};
use libc::{
    MAP_32BIT, MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_SHARED, MREMAP_DONTUNMAP, MREMAP_FIXED,
    MREMAP_MAYMOVE,
};

const HUGE_PAGE: u64 = 2 << 20;
/// The arena for `MAP_32BIT`.
const LOW_ARENA: Range<u64> = 1 << 30..ZONE;

/// Whether a syscall changes only private memory.
pub fn is_private(number: u32, args: &Args, layout: &Layout) -> bool {
    let has_no_object = |range: &Range<u64>| layout.within(range).iter().all(|mapping| mapping.object().is_none());
    let is_candidate = match number {
        nr::brk | nr::mprotect => return true,
        nr::mmap => args[3] as i32 & (MAP_ANONYMOUS | MAP_SHARED) == MAP_ANONYMOUS,
        nr::madvise => row(number).is_some_and(|row| row.shape(args).is_ok()),
        _ => matches!(number, nr::munmap | nr::mremap),
    };
    is_candidate && replaced_by(number, args).iter().all(has_no_object)
}

/// Whether a syscall makes memory executable.
pub fn makes_executable(number: u32, args: &Args) -> bool {
    matches!(number, nr::mmap | nr::mprotect) && args[2] as i32 & libc::PROT_EXEC != 0
}

/// The arguments by which a syscall that leaves the place to the kernel gets the highest in `arena`.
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
            if moves && let Some(place) = gap(arena, new_length) {
                (args[3], args[4]) = ((flags | MREMAP_FIXED) as u64, place);
            }
        }
        _ => {}
    }
    args
}
