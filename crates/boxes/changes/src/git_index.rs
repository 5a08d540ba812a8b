//! Reading git's index, which may be hostile. See gitformat-index(5).

use crate::content::Digest;

/// No larger index is read.
pub const LARGEST_INDEX: u64 = 256 << 20;
pub(crate) const MAGIC: &[u8] = b"DIRC\0\0\0";

const STAT_LENGTH: usize = 40;
const EXTENDED: u8 = 0x40;
const LONGEST_NAME: usize = 4096;

/// One staged file.
pub struct IndexEntry<'a> {
    pub name: &'a [u8],
    pub mode: u32,
    /// The hash of its content.
    pub id: &'a [u8],
    /// When the file was last written, in seconds and nanoseconds, and the low bits of its size, as git last saw them.
    pub modified: (u32, u32),
    pub size: u32,
    flags: &'a [u8],
}

/// An index that has been found well formed.
pub struct GitIndex<'a> {
    bytes: &'a [u8],
    hash_length: usize,
    /// The extension by which a split index names the rest of itself.
    link: &'a [u8],
}

impl<'a> GitIndex<'a> {
    /// An index does not say which hash it uses, but only with one length does it end where it should.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        [20, 32].into_iter().find_map(|hash_length| {
            let mut index = Self { bytes, hash_length, link: &[] };
            let mut rest = bytes.get(index.walk(|_| {})?..bytes.len().checked_sub(hash_length)?)?;
            while !rest.is_empty() {
                let (extension, after) = rest.split_at_checked(8 + number(rest, 4)? as usize)?;
                index.link = if extension.starts_with(b"link") { extension } else { index.link };
                rest = after;
            }
            Some(index)
        })
    }

    pub fn for_each(&self, visit: impl FnMut(IndexEntry)) {
        self.walk(visit).expect("it was walked when it was parsed");
    }

    /// A hash of what is staged, without what git merely caches of the files.
    pub(crate) fn staged(&self) -> Digest {
        let mut hasher = blake3::Hasher::new();
        self.for_each(|IndexEntry { name, mode, id, flags, .. }| {
            hasher.update(&mode.to_be_bytes()).update(id).update(flags).update(name).update(b"\0");
        });
        hasher.update(self.link).finalize().into()
    }

    /// Returns where the entries end.
    fn walk(&self, mut visit: impl FnMut(IndexEntry)) -> Option<usize> {
        let bytes = self.bytes;
        let (version, count) = (number(bytes, 4).filter(|_| bytes.starts_with(MAGIC))?, number(bytes, 8)?);
        let (mut name, mut start) = (Vec::new(), 12);
        for _ in 0..count {
            let flags_at = start + STAT_LENGTH + self.hash_length;
            let mut at = flags_at + if bytes.get(flags_at)? & EXTENDED == 0 { 2 } else { 4 };
            let flags = bytes.get(flags_at..at)?;
            // Version 4 gives how much of the last name to drop, and what to add.
            let dropped = if version == 4 { varint(bytes, &mut at)? } else { name.len() };
            name.truncate(name.len().checked_sub(dropped)?);
            let added = bytes.get(at..)?.split(|&byte| byte == 0).next()?;
            name.extend(Some(added).filter(|added| name.len() + added.len() <= LONGEST_NAME)?);
            at += added.len() + 1;
            let field = |index: usize| number(bytes, start + 4 * index);
            let (id, modified) = (&bytes[start + STAT_LENGTH..flags_at], (field(2)?, field(3)?));
            visit(IndexEntry { name: &name, mode: field(6)?, id, modified, size: field(9)?, flags });
            start = if version == 4 { at } else { start + (at - start).next_multiple_of(8) };
        }
        Some(start)
    }
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value = value.checked_mul(128)? | usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}
