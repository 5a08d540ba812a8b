//! Giving a follower what came of a syscall that the leader has made for all.

use cordon_abi::{Args, Memory as _, PAGE, Region, Role, failed, nr};
use cordon_monitor::Result;
use cordon_monitor::arch::RegistersExt;
use cordon_monitor::layout::Mapping;
use libc::{MAP_FIXED_NOREPLACE, MAP_SHARED};

use super::mapping::{self, Content};
use super::process::{Follower, Route};
use crate::band::{Band, Part};
use crate::own_bytes::FileDifferences;
use crate::pool::Pool;
use crate::request::Request;

/// The length of the start of a line of /proc/PID/maps: a new line, two addresses of twelve digits, and a dash.
pub const LISTED_RANGE: usize = 26;

pub struct Outcome<'a> {
    /// The leader's arguments.
    pub args: Args,
    pub result: i64,
    /// What the kernel wrote to the leader's memory, and where.
    pub written: Vec<(u64, Vec<u8>)>,
    /// If that is part of a list of the leader's mappings, what comes just before and after it.
    pub listing: Option<[Vec<u8>; 2]>,
    /// If it has read or mapped a data file, that file's differences, and the offset.
    pub data_file: Option<(&'a FileDifferences, u64)>,
    /// The leader's new mapping.
    pub mapped: Option<(&'a Mapping, Content<'a>)>,
}

/// Notes how the follower's `own` request corresponds to the leader's, with which it agrees.
pub fn pair(follower: &mut Follower, leaders: &Request, own: &Request) -> Result<()> {
    let route = |((role, leaders), (_, own)): (&(Role, Region), &(Role, Region))| Route {
        leaders: Region { length: leaders.length.min(own.length), ..*leaders },
        own: own.address,
        form: if let Role::Out(size) = role { size.form() } else { None },
    };
    follower.thread.routes = leaders.buffers.iter().zip(&own.buffers).map(route).collect();
    follower.image.pointers.pair(&leaders.kept_fields, &own.kept_fields)
}

/// Copies what the kernel wrote for the leader to the follower's buffers. Returns false if one turns out to be bad.
pub fn copy_written(follower: &Follower, outcome: &Outcome) -> bool {
    let mut data_file = outcome.data_file;
    outcome.written.iter().all(|(address, bytes)| {
        let holds = |route: &&Route| (route.leaders.address..route.leaders.end()).contains(address);
        let Some(Route { leaders, own, form }) = follower.thread.routes.iter().find(holds) else { return true };
        let own = own + (address - leaders.address);
        let bytes = &bytes[..bytes.len().min((leaders.end() - address) as usize)];
        match (form, &outcome.listing) {
            (Some(form), _) => {
                let mut bytes = bytes.to_vec();
                follower.image.pointers.translate(*form, &mut bytes);
                follower.write(own, &bytes)
            }
            (None, Some([before, after])) => {
                let mut text = [before, bytes, after].concat();
                translate_listing(&mut text, &follower.image.band);
                follower.write(own, &text[before.len()..][..bytes.len()])
            }
            (None, None) => {
                let Some((file, offset)) = &mut data_file else { return follower.write(own, bytes) };
                let mut bytes = bytes.to_vec();
                file.restore(follower.variant, *offset, &mut bytes);
                *offset += bytes.len() as u64;
                follower.write(own, &bytes)
            }
        }
    })
}

/// Does to the follower what a syscall that succeeded has done to the leader, and returns the follower's own result.
pub fn repeat_effects(follower: &mut Follower, outcome: &Outcome, pool: &mut Pool) -> Result<i64> {
    let Some((number, args)) = follower.syscall() else { return Ok(outcome.result) };
    follower.thread.exit_writes.follow(number, &args);
    match (number, outcome.mapped) {
        (nr::mmap, Some((_, content))) => {
            let result = mapping::map(follower, args, content, pool)?;
            if let Some((file, offset)) =
                outcome.data_file.filter(|_| !failed(result) && matches!(content, Content::File(_)))
            {
                restore_mapped(
                    follower,
                    file,
                    offset,
                    Region { address: result as u64, length: args[1].next_multiple_of(PAGE) },
                )?;
            }
            return Ok(result);
        }
        (nr::munmap | nr::mremap | nr::madvise, _) => return mapping::change(follower, number, &args),
        (nr::shmat, Some((Mapping { range, protection, .. }, content))) => {
            let address = if args[1] == 0 { follower.image.band.place(Part::Segments, range.start) } else { args[1] };
            let flags = (MAP_SHARED | MAP_FIXED_NOREPLACE) as u64;
            let args = [address, range.end - range.start, *protection as u64, flags, 0, 0];
            return mapping::map(follower, args, content, pool);
        }
        (nr::shmdt, _) => {
            for part in follower.image.layout.attachment(args[0]) {
                mapping::change(follower, nr::munmap, &[part.start, part.end - part.start, 0, 0, 0, 0])?;
            }
        }
        (nr::sigaltstack, _) if args[0] != 0 => {
            let [start, flags, size] = [0, 8, 16].map(|offset| follower.memory.number(args[0].wrapping_add(offset), 8));
            let is_disabled = flags as i32 & libc::SS_DISABLE != 0;
            follower.thread.alternate_stack = if is_disabled { 0..0 } else { start..start.saturating_add(size) };
        }
        (nr::arch_prctl, _) => {
            if let Some(own) = follower.registers()?.arch_prctl(args[0] as u32, args[1]) {
                // The leader's value has just been written there, so the address is good.
                follower.write_if_possible(args[1], &own.to_le_bytes());
            }
        }
        _ => {}
    }
    Ok(outcome.result)
}

/// Gives a follower its own bytes where it has just mapped a data file privately, from `start` on.
fn restore_mapped(follower: &Follower, file: &FileDifferences, start: u64, mapped: Region) -> Result<()> {
    for offset in file.offsets(follower.variant, start..start + mapped.length) {
        let address = mapped.address + (offset - start);
        let mut byte = follower.memory.code(address, 1);
        file.restore(follower.variant, offset, &mut byte);
        follower.memory.force(address, &byte)?;
    }
    Ok(())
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
