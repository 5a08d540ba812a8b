//! What Linux keeps, and where.

mod files;
mod modules;
mod patching;
mod sockets;
mod stacks;
mod tasks;

pub use self::files::File;
pub use self::modules::Module;
pub use self::patching::{Site, SiteKind};
pub use self::tasks::{Area, Credentials, Task};
use crate::{Error, Result, View};

/// More entries than any of the kernel's tables has.
const LONGEST_TABLE: u64 = 1 << 20;

impl View<'_> {
    /// The address and the bytes of each of `count` entries, which are `size` bytes apart.
    fn table<const N: usize>(&self, start: u64, count: u64, size: u64) -> Result<Vec<(u64, [u8; N])>> {
        if count > LONGEST_TABLE || !(N as u64..=256).contains(&size) {
            return Err(Error::Malformed("a table"));
        }
        let bytes = self.space.bytes(start..start.saturating_add(count * size))?;
        let entries = bytes.chunks(size as usize).filter_map(<[u8]>::first_chunk).enumerate();
        Ok(entries.map(|(index, entry)| (start + index as u64 * size, *entry)).collect())
    }
}

/// The address that the four bytes at `place` stand for, in a table that gives addresses by their distance.
fn relative(place: u64, bytes: [u8; 4]) -> u64 {
    place.wrapping_add_signed(i32::from_le_bytes(bytes).into())
}
