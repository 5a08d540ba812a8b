//! Giving each follower what came of a call that the leader has made for all.

use std::collections::HashMap;

use cordon_abi::command::arch_prctl::{ARCH_GET_FS, ARCH_GET_GS, ARCH_SET_FS, ARCH_SET_GS};
use cordon_abi::{Args, Form, Memory as _, Region, Role, errno, failed, nr};
use cordon_tracee::Register::{FsBase, GsBase};
use libc::{MAP_FIXED_NOREPLACE, MAP_SHARED};

use super::band::{Band, Part};
use super::company::Company;
use super::follower::Follower;
use super::mapping::Filling;
use super::meeting::Quarrel;
use super::request::{Request, is_token};
use super::troupe::Troupe;
use cordon_monitor::layout::Mapping;
use cordon_monitor::{Error, Result};

const MOST_TOKENS: usize = 1 << 20;
/// The start of a line of /proc/PID/maps: a new line, two addresses of twelve digits, and a dash.
pub const LISTED_RANGE: usize = 26;

/// A follower's own value for each pointer that the leader has given the kernel to keep: handlers, and the data of
/// `epoll` and of timers.
#[derive(Clone, Debug, Default)]
pub struct Tokens(HashMap<u64, u64>);

impl Tokens {
    pub fn own(&self, theirs: u64) -> u64 {
        self.0.get(&theirs).copied().unwrap_or(theirs)
    }

    pub fn theirs(&self, own: u64) -> u64 {
        self.0.iter().find(|(_, it)| **it == own).map_or(own, |(theirs, _)| *theirs)
    }

    pub fn translate(&self, form: Form, bytes: &mut [u8]) {
        for structure in bytes.chunks_exact_mut(form.size() as usize) {
            for offset in form.pointers() {
                let field = structure[*offset..].first_chunk_mut().expect("a form holds its pointers");
                *field = self.own(u64::from_le_bytes(*field)).to_le_bytes();
            }
        }
    }
}

/// One of the leader's buffers, and the address of a follower's.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    theirs: Region,
    own: u64,
    form: Option<Form>,
}

pub struct Outcome<'a> {
    pub args: Args,
    pub result: i64,
    /// What the kernel wrote to the leader's memory, and where.
    pub written: Vec<(u64, Vec<u8>)>,
    /// If that is part of a list of the leader's mappings, what comes just before and after it.
    pub listing: Option<[Vec<u8>; 2]>,
    /// The leader's new mapping.
    pub mapped: Option<(&'a Mapping, Filling<'a>)>,
}

impl Troupe {
    /// After a call that all had agreed on. One that is to be restarted leaves the followers where they stand.
    pub fn conclude(&mut self, outcome: &Outcome, company: &mut Company) -> Result<Option<Quarrel>> {
        if !failed(outcome.result) {
            self.timers.follow(&mut self.followers, outcome)?;
        }
        let unfit = Vec::from_iter(self.followers.iter().filter(|it| !it.take_written(outcome)).map(|it| it.variant));
        if !unfit.is_empty() {
            return Ok(Some(self.unfit(&unfit, "had no memory where it asked for the result of a call")));
        }
        for follower in self.followers.iter_mut().filter(|_| !errno::restarts(outcome.result)) {
            let result =
                if failed(outcome.result) { outcome.result } else { follower.do_likewise(outcome, company)? };
            follower.answer(result)?;
        }
        Ok(None)
    }

    /// After a call that the program's own filter has turned into a signal.
    pub fn skip_call(&mut self, result: i64) -> Result<()> {
        self.followers.iter_mut().filter(|_| self.is_together).try_for_each(|follower| follower.answer(result))
    }
}

impl Follower {
    /// Notes how its request corresponds to the leader's, with which it agrees.
    pub(super) fn pair(&mut self, theirs: &Request, own: &Request) -> Result<()> {
        let route = |((role, theirs), (_, own)): (&(Role, Region), &(Role, Region))| Route {
            theirs: Region { length: theirs.length.min(own.length), ..*theirs },
            own: own.address,
            form: if let Role::Out(size) = role { size.form() } else { None },
        };
        self.thread.routes = theirs.buffers.iter().zip(&own.buffers).map(route).collect();
        let Tokens(tokens) = &mut self.image.tokens;
        for (theirs, own) in theirs.tokens.iter().zip(&own.tokens).filter(|(theirs, _)| is_token(**theirs)) {
            if theirs == own {
                tokens.remove(theirs)
            } else {
                tokens.insert(*theirs, *own)
            };
        }
        let excess = "the program has given the kernel over a million pointers to keep\nrun it without variants";
        if tokens.len() > MOST_TOKENS { Err(Error::Variant(excess.into())) } else { Ok(()) }
    }

    /// Returns false if its own buffer turns out to be bad.
    fn take_written(&self, outcome: &Outcome) -> bool {
        outcome.written.iter().all(|(address, bytes)| {
            let holds = |route: &&Route| (route.theirs.address..route.theirs.end()).contains(address);
            let Some(Route { theirs, own, form }) = self.thread.routes.iter().find(holds) else { return true };
            let (own, bytes) =
                (own + (address - theirs.address), &bytes[..bytes.len().min((theirs.end() - address) as usize)]);
            match (form, &outcome.listing) {
                (Some(form), _) => {
                    let mut bytes = bytes.to_vec();
                    self.image.tokens.translate(*form, &mut bytes);
                    self.write(own, &bytes)
                }
                (None, Some([before, after])) => {
                    let mut text = [before, bytes, after].concat();
                    translate_listing(&mut text, &self.image.band);
                    self.write(own, &text[before.len()..][..bytes.len()])
                }
                (None, None) => self.write(own, bytes),
            }
        })
    }

    /// Does to itself what a call that succeeded has done to the leader, and returns its own result.
    fn do_likewise(&mut self, outcome: &Outcome, company: &mut Company) -> Result<i64> {
        let Some((number, args)) = self.call() else { return Ok(outcome.result) };
        self.thread.parting.follow(number, &args);
        match (number, outcome.mapped) {
            (nr::mmap, Some((_, filling))) => return self.map(args, filling, company),
            (nr::munmap | nr::mremap | nr::madvise, _) => return self.rearrange(number, &args),
            (nr::shmat, Some((Mapping { range, protection, .. }, filling))) => {
                let address = if args[1] == 0 { self.image.band.place(Part::Segments, range.start) } else { args[1] };
                let flags = (MAP_SHARED | MAP_FIXED_NOREPLACE) as u64;
                return self.map([address, range.end - range.start, *protection as u64, flags, 0, 0], filling, company);
            }
            (nr::shmdt, _) => {
                for part in self.image.layout.attachment(args[0]) {
                    self.rearrange(nr::munmap, &[part.start, part.end - part.start, 0, 0, 0, 0])?;
                }
            }
            (nr::sigaltstack, _) if args[0] != 0 => {
                let [start, flags, size] = [0, 8, 16].map(|offset| self.memory.number(args[0].wrapping_add(offset), 8));
                let is_disabled = flags as i32 & libc::SS_DISABLE != 0;
                self.thread.alternate_stack = if is_disabled { 0..0 } else { start..start.saturating_add(size) };
            }
            (nr::arch_prctl, _) => self.use_segment_base(args[0] as u32, args[1])?,
            _ => {}
        }
        Ok(outcome.result)
    }

    fn use_segment_base(&mut self, command: u32, address: u64) -> Result<()> {
        let base = &mut self.registers()?[if matches!(command, ARCH_SET_FS | ARCH_GET_FS) { FsBase } else { GsBase }];
        match (command, *base) {
            (ARCH_SET_FS | ARCH_SET_GS, _) => *base = address,
            // The leader's value has just been written there.
            (ARCH_GET_FS | ARCH_GET_GS, own) => drop(self.write(address, &own.to_le_bytes())),
            _ => {}
        }
        Ok(())
    }
}

/// Puts a follower's addresses in place of the leader's. A C library reads the list to find its own stack.
fn translate_listing(text: &mut [u8], band: &Band) {
    let address = |digits: &[u8]| u64::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok();
    for start in 0..(text.len() + 1).saturating_sub(LISTED_RANGE) {
        let field = &mut text[start..][..LISTED_RANGE];
        if (field[0], field[13]) == (b'\n', b'-')
            && let Some((from, to)) = address(&field[1..13]).zip(address(&field[14..]))
        {
            let own = band.translate(from) % (1 << 47);
            field.copy_from_slice(format!("\n{own:012x}-{:012x}", own + to.wrapping_sub(from) % (1 << 47)).as_bytes());
        }
    }
}
