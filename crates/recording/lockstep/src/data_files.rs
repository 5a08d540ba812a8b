//! Structures that a program saves to a file of its own, with whatever its pointers have left in them.
//!
//! A database writes whole structures, with their padding and with pointers that it will not read again, and a checksum
//! of each. It means nothing by those bytes, and the file gets the leader's. Any other difference, and the same one on
//! its way to anything but such a file, is a divergence. That holds too once it has been [read back](crate::own_bytes).

use std::collections::HashSet;
use std::ops::Range;

use cordon_abi::{Role, inputs};
use cordon_monitor::Result;
use cordon_monitor::layout::FileId;
use cordon_record::lockstep::Leader;
use cordon_tracee::Memory;

use crate::band::Band;
use crate::follower::process::Follower;
use crate::own_bytes::{Difference, OwnBytes, differences};
use crate::request::Request;

/// A file that is shorter than a sector is a message rather than a store.
const SHORTEST_FILE: u64 = 512;
/// A longer write is compared strictly.
const LONGEST_WRITE: u64 = 256 << 20;
/// No pointer or checksum makes more bytes in a row differ.
const LONGEST_RUN: usize = 8;
/// This many digits in a row may spell an address.
const ADDRESS_DIGITS: usize = 10;

#[derive(Debug, Default)]
pub struct DataFiles {
    /// The files that have been given part of a pointer.
    with_pointers: HashSet<FileId>,
    pub own_bytes: OwnBytes,
}

impl DataFiles {
    /// Puts the leader's data in a follower's `own` request, if it differs only as saved structures do, and is for a
    /// regular file to which other users have no access. Returns the differences.
    pub fn adopt(
        &mut self,
        leader: &Leader,
        follower: &Follower,
        leaders: &Request,
        own: &mut Request,
    ) -> Result<Vec<(u64, Difference)>> {
        let is_data = |index: usize| matches!(leaders.shape.roles[index], Role::In(_) | Role::InVec);
        let differing = Vec::from_iter(leaders.differences(own));
        let (&[index], Some(fd)) = (&differing[..], leaders.shape.arg(Role::Sink, &leaders.args)) else {
            return Ok(Vec::new());
        };
        if own.number != leaders.number || !is_data(index) {
            return Ok(Vec::new());
        }
        let file = leader.file(fd as u32)?.filter(|it| it.status.is_private_file());
        let Some(file) = file else { return Ok(Vec::new()) };
        let Some((written, others)) = data(leaders, leader.memory()).zip(data(own, &follower.memory)) else {
            return Ok(Vec::new());
        };
        let Some(has_pointer) = compare(&written, &others, &follower.image.band) else { return Ok(Vec::new()) };
        // A checksum may be in another write than the pointer that it covers.
        if file.status.size + written.len() as u64 >= SHORTEST_FILE
            && (has_pointer || self.with_pointers.contains(&file.status.id))
        {
            self.with_pointers.insert(file.status.id);
            own.arguments[index].clone_from(&leaders.arguments[index]);
            leader.warn("a program has left parts of pointers in a private file, where only variant 1's are kept");
            return Ok(differences(&written, &others));
        }
        Ok(Vec::new())
    }

    /// Follows a syscall that has written a `range` of a file for all the `followers`.
    pub fn written(&mut self, leader: &Leader, followers: &[Follower], file: FileId, range: Range<u64>) {
        for follower in followers {
            self.own_bytes.write(file, range.clone(), follower.variant, &follower.thread.differences);
        }
        if self.own_bytes.trim() {
            leader.warn("a program has saved more pointers than cordon keeps, and may send the oldest with no alarm");
        }
    }
}

/// All that a request would write, unless that is too much or cannot be read.
fn data(request: &Request, memory: &Memory) -> Option<Vec<u8>> {
    let (mut bytes, mut length) = (Vec::new(), 0);
    inputs(&request.shape, &request.args, LONGEST_WRITE as i64 + 1, memory, &mut |_, region| {
        bytes.extend(memory.read(region));
        length += region.length;
    });
    (length <= LONGEST_WRITE && bytes.len() as u64 == length).then_some(bytes)
}

/// If the leader's data and that of the follower with this `band` differ only as pointers and checksums do, whether
/// there is part of a pointer among that.
fn compare(leaders: &[u8], own: &[u8], band: &Band) -> Option<bool> {
    (leaders.len() == own.len()).then_some(())?;
    let (mut has_pointer, mut run, mut digits, mut digits_differ) = (false, 0, 0, false);
    let is_alike = |index: usize| leaders.get(index) == own.get(index);
    // The guard's heaps lie a small sum apart, which may carry into the next byte.
    let is_carry = |index: usize| leaders.get(index).map(|byte| byte.wrapping_add(1)) == own.get(index).copied();
    for (index, (&leaders, &own)) in leaders.iter().zip(own).enumerate() {
        let differs = leaders != own;
        run = if differs { run + 1 } else { 0 };
        (digits, digits_differ) =
            if leaders.is_ascii_hexdigit() { (digits + 1, digits_differ || differs) } else { (0, false) };
        if run > LONGEST_RUN || digits >= ADDRESS_DIGITS && digits_differ {
            return None;
        }
        let is_alone = is_alike(index + 1) || own < leaders && is_carry(index + 1) && is_alike(index + 2);
        has_pointer |= run == 1 && is_alone && band.tells_apart(leaders, own);
    }
    Some(has_pointer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pointers_and_checksums_may_differ() {
        let compared = |leaders: &[u8], own: &[u8]| compare(leaders, own, &Band::new(1, 0));
        assert_eq!(compared(b"crc1\0\0\x55\0", b"sum2\0\0\x11\0"), Some(true));
        assert_eq!(compared(b"tea", b"tee"), Some(false));
        assert_eq!(compared(b"\x55\x55", b"\x11\x11"), Some(false));
        assert_eq!(compared(b"\x55 0x55aa01020304", b"\x11 0x11aa01020304"), None);
        assert_eq!(compared(b"\x55 lowercase", b"\x11 UPPERCASE"), None);
        assert_eq!(compared(b"\x55", b"\x11\0"), None);
    }

    #[test]
    fn a_pointer_into_the_guards_heap_is_known_wherever_that_lies() {
        for leaders in (0..32).map(|step| 0x4600_0000_1000_u64 + (step << 36)) {
            let mut band = Band::new(1, 0);
            let own = band.place_guarded_heap(1, leaders);
            assert_eq!(compare(&leaders.to_le_bytes(), &own.to_le_bytes(), &band), Some(true), "{leaders:#x}");
        }
    }
}
