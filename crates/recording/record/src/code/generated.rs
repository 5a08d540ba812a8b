//! Disarming generated code.
//!
//! No table says where such code starts, so its memory is kept from being executable until the program jumps there.
//! Memory that is writable too is then flipped between the two rights for its first faults: the code that asks the CPU
//! what it can do is among the first that a compiler generates. Replay meets the same faults.

use std::ops::Range;

use cordon_abi::{PAGE, nr};
use cordon_log::schema::Act;
use cordon_monitor::Result;
use cordon_monitor::arch::{LONGEST, RegistersExt, disarm};
use cordon_monitor::layout::{Backing, overlap, pages, span};
use libc::{PROT_EXEC, PROT_WRITE};

use super::traps::disarm_site;
use super::watches::{Watch, WatchIndex};
use crate::current::Current;
use crate::next::{Next, Verdict};
use crate::syscall::Syscall;

/// How much code on each side of the entry is followed.
const REACH: u64 = 1 << 15;
/// More than this is watched without being searched first.
const MOST_SEARCHED: u64 = 1 << 20;

/// Starts to watch the anonymous memory in a range that has just become executable.
pub fn watch(current: &mut Current, range: &Range<u64>) -> Result<()> {
    // Followers' generated code is never disarmed, so a leader's is only if that is needed for replay.
    if !current.is_logged() || current.space.watches.are_spent() {
        return Ok(());
    }
    for mapping in current.space.layout.within(range) {
        if mapping.backing != Backing::Zeros || mapping.grows_down || !mapping.allows(PROT_EXEC) {
            continue;
        }
        let Range { start, end } = mapping.range;
        let suspects = if mapping.allows(PROT_WRITE) || end - start > MOST_SEARCHED {
            vec![mapping.range]
        } else {
            let code = current.space.memory.code(start, (end - start) as usize);
            let mut found = Vec::from_iter(disarm::candidates(&code).map(|at| at as u64 / PAGE));
            found.dedup();
            found.into_iter().map(|page| pages(start + page * PAGE, PAGE)).collect()
        };
        for range in suspects {
            apply(current, Watch::new(range, mapping.protection))?;
        }
    }
    Ok(())
}

/// Handles a fault that a watch has caused.
pub fn watch_faulted(current: &mut Current, index: WatchIndex) -> Result<()> {
    let (watch, was_jump) = current.space.watches.flip(index);
    if was_jump {
        // An instruction may straddle either end of the range.
        let ip = current.ip();
        let start = watch.range.start.max(ip.saturating_sub(REACH)).min(ip);
        let end = watch.range.end.min(ip + REACH) + LONGEST as u64;
        let code = current.space.memory.code(start, (end - start) as usize);
        let entries = disarm::plausible(&code, start).chain([ip]).collect();
        for site in disarm::reachable(&code, start, entries) {
            disarm_site(current, site)?;
        }
    }
    current.stopped.registers.set_resume_flag(false);
    current.log_registers();
    apply(current, watch)
}

/// Ends each watch that a syscall could notice.
pub fn prepare(current: &mut Current, syscall: &Syscall) -> Result<Verdict> {
    let remaps = match syscall.number {
        nr::mmap => syscall.args[3] as i32 & libc::MAP_FIXED != 0,
        other => matches!(other, nr::munmap | nr::mprotect | nr::mremap),
    };
    let ended = current.space.watches.end(|watch| {
        if remaps {
            return overlap(&watch.range, &pages(syscall.args[0], syscall.args[1]));
        }
        watch.withholds(PROT_WRITE) && syscall.buffers.overlap(&watch.range)
    });
    if ended.is_empty() {
        return Ok(Verdict::Allow);
    }
    current.rewind_syscall();
    for watch in ended {
        apply(current, watch)?;
    }
    Ok(Verdict::Cancelled(Next::Proceed))
}

fn apply(current: &mut Current, watch: Watch) -> Result<()> {
    let span = span(&watch.range, current.task.granted(watch.protection()) as u64);
    current.inject("protect generated code", nr::mprotect, &[span.address, span.length, span.value.into()])?;
    current.log_mapping(Act::Protect(span));
    current.space.watches.insert(watch);
    Ok(())
}
