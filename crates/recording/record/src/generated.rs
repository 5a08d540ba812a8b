//! Disarming generated code.
//!
//! No table says where such code starts, so its memory is kept from being executable until the program jumps there. Memory
//! that is writable too is then flipped between the two rights for its first faults: the code that asks the processor
//! what it can do is among the first that a compiler generates. Replay meets the same faults.

use std::ops::Range;

use cordon_abi::{PAGE, nr};
use cordon_log::schema::Act;
use cordon_tracee::Register::{Flags, Rip};
use cordon_tracee::{Registers, Signal};
use libc::{PROT_EXEC, PROT_WRITE};

use super::calls::{Pending, Verdict};
use super::step::{Next, Step};
use cordon_monitor::Result;
use cordon_monitor::arch::{LONGEST, disarm};
use cordon_monitor::layout::{Backing, overlap, pages, span};

const FAULTS_FOR_A_RANGE: u32 = 50;
const FAULTS_FOR_A_SPACE: u32 = 400;
/// How much code on each side of the entry is followed.
const REACH: u64 = 1 << 15;
/// More than this is watched without being searched first.
const MOST_SEARCHED: u64 = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct Watches {
    ranges: Vec<Watch>,
    faults: u32,
}

#[derive(Clone, Debug)]
struct Watch {
    range: Range<u64>,
    /// The protection that the program asked for.
    wanted: i32,
    /// The right that it does not have for now.
    withheld: i32,
    faults: u32,
}

impl Watches {
    /// The watch that caused a fault of the instruction at `here`, if one did.
    pub fn behind(&self, signal: &Signal, here: u64) -> Option<usize> {
        const SEGV_ACCERR: i32 = 2;
        let is_refusal = signal.number() == libc::SIGSEGV && signal.code() == SEGV_ACCERR;
        let index = self.ranges.iter().position(|watch| is_refusal && watch.range.contains(&signal.address()))?;
        let fetching = signal.address().wrapping_sub(here) < LONGEST as u64;
        (self.ranges[index].withheld != PROT_EXEC || fetching).then_some(index)
    }
}

impl Step<'_, '_> {
    /// Starts to watch the anonymous memory in a range that has just become executable.
    pub fn watch_generated_code(&mut self, range: &Range<u64>) -> Result<()> {
        // Followers' generated code is never disarmed, so a leader's is only if that is needed for replay.
        if !self.run.journal.is_kept() {
            return Ok(());
        }
        for mapping in self.space.layout.within(range) {
            if mapping.backing != Backing::Zeros || mapping.grows_down || !mapping.allows(PROT_EXEC) {
                continue;
            }
            let Range { start, end } = mapping.range;
            let suspects = match mapping.allows(PROT_WRITE) {
                _ if self.space.watches.faults >= FAULTS_FOR_A_SPACE => Vec::new(),
                false if end - start <= MOST_SEARCHED => {
                    let code = self.space.memory.code(start, (end - start) as usize);
                    let mut found = Vec::from_iter(disarm::candidates(&code).map(|at| at as u64 / PAGE));
                    found.dedup();
                    found.into_iter().map(|page| pages(start + page * PAGE, PAGE)).collect()
                }
                _ => vec![mapping.range],
            };
            for range in suspects {
                self.withhold(Watch { range, wanted: mapping.protection, withheld: PROT_EXEC, faults: 0 })?;
            }
        }
        Ok(())
    }

    /// Handles a fault that the watch with this index caused.
    pub fn flip_generated_code(&mut self, index: usize) -> Result<()> {
        let (watches, here) = (&mut self.space.watches, self.stopped.registers[Rip]);
        let mut watch = watches.ranges.swap_remove(index);
        watch.faults += 1;
        watches.faults += 1;
        let spent = watch.faults >= FAULTS_FOR_A_RANGE || watches.faults >= FAULTS_FOR_A_SPACE;
        if watch.withheld == PROT_EXEC {
            // An instruction may straddle either end of the range.
            let start = watch.range.start.max(here.saturating_sub(REACH)).min(here);
            let end = watch.range.end.min(here + REACH) + LONGEST as u64;
            let code = self.space.memory.code(start, (end - start) as usize);
            let entries = disarm::plausible(&code, start).chain([here]).collect();
            for site in disarm::reachable(&code, start, entries) {
                self.patch(site, vec![disarm::DISARMED])?;
            }
        }
        watch.withheld = if spent { 0 } else { (PROT_EXEC | PROT_WRITE) & !watch.withheld & watch.wanted };
        self.stopped.registers[Flags] &= !Registers::RESUME_FLAG;
        self.log_registers();
        self.withhold(watch)
    }

    /// Ends each watch that a call could notice.
    pub fn prepare_generated_code(&mut self, call: &mut Pending) -> Result<Verdict> {
        let remaps = match call.number {
            nr::mmap => call.args[3] as i32 & libc::MAP_FIXED != 0,
            other => matches!(other, nr::munmap | nr::mprotect | nr::mremap),
        };
        let noticed = |watch: &mut Watch| match remaps {
            true => overlap(&watch.range, &pages(call.args[0], call.args[1])),
            false => {
                let buffers = call.shape.roles.iter().zip(call.args).filter(|(role, _)| role.is_pointer());
                watch.withheld == PROT_WRITE && buffers.into_iter().any(|(_, arg)| watch.range.contains(&arg))
            }
        };
        let ended: Vec<Watch> = self.space.watches.ranges.extract_if(.., noticed).collect();
        if ended.is_empty() {
            return Ok(Verdict::Go);
        }
        self.back_off();
        for watch in ended {
            self.space.watches.faults += 1;
            self.withhold(Watch { withheld: 0, ..watch })?;
        }
        Ok(Verdict::Later(Next::Proceed))
    }

    fn withhold(&mut self, watch: Watch) -> Result<()> {
        let span = span(&watch.range, (watch.wanted & !watch.withheld) as u64);
        self.inject("protect generated code", nr::mprotect, &[span.address, span.length, span.value.into()])?;
        self.act(Act::Protect(span));
        self.space.watches.ranges.extend(Some(watch).filter(|watch| watch.withheld != 0));
        Ok(())
    }
}
