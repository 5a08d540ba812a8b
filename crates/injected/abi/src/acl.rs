//! Access control lists, by which `cp`, `sed -i` and others set a file's mode without calling `chmod`.

use crate::{Args, Memory, nr, path_length};

const NAME: [&[u8; 8]; 3] = [b"system.p", b"osix_acl", b"_access\0"];

/// The tags of a list's entries, which come in this order. A mask, if there is one, stands in for the group.
const OWNER: u64 = 0x01;
const GROUP: u64 = 0x04;
const MASK: u64 = 0x10;
const OTHERS: u64 = 0x20;

/// The permission bits that a call which succeeded gave a file, if it set such a list.
pub fn permissions_set(number: u32, &[_, name, list, size, ..]: &Args, memory: &impl Memory) -> Option<u32> {
    let is_named =
        || (0..).zip(NAME).all(|(index, word)| memory.number(name + 8 * index, 8) == u64::from_le_bytes(*word));
    let sets_list = matches!(number, nr::setxattr | nr::lsetxattr | nr::fsetxattr)
        && (5..=1 << 16).contains(&size)
        && path_length(name, memory) == 23
        && is_named();
    sets_list.then(|| {
        // A version, then for each entry a tag, its rights and an id.
        (0..(size - 4) / 8).map(|index| memory.number(list + 4 + 8 * index, 4)).fold(0, |bits, entry| {
            let shift = match entry & 0xffff {
                OWNER => 6,
                GROUP | MASK => 3,
                OTHERS => 0,
                _ => return bits,
            };
            bits & !(7 << shift) | (entry as u32 >> 16 & 7) << shift
        })
    })
}
