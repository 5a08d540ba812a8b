//! Finding a guest's root file system on its disk, as its init does. The host's kernel never sees it.

use std::error::Error as StdError;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use cordon_base::{Diagnostic, Result};
use ext4_view::{Ext4, Ext4Read};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};

const SECTOR: u64 = 512;
/// Init tries no more.
const MOST_PARTITIONS: u64 = 9;

/// The first sector.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Mbr {
    boot_code: [u8; 446],
    partitions: [MbrEntry; 4],
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct MbrEntry {
    status_and_geometry: [u8; 8],
    first_sector: U32,
    sectors: U32,
}

/// The start of the second sector.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct GptHeader {
    signature: [u8; 8],
    about_the_disk: [u8; 64],
    table_sector: U64,
    entries: U32,
    entry_size: U32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct GptEntry {
    guids: [u8; 32],
    first_sector: U64,
}

struct Partition {
    disk: Rc<File>,
    start: u64,
}

impl Ext4Read for Partition {
    fn read(&mut self, at: u64, into: &mut [u8]) -> std::result::Result<(), Box<dyn StdError + Send + Sync>> {
        Ok(self.disk.read_exact_at(into, self.start.saturating_add(at))?)
    }
}

/// `disk` is a raw image. What the journal has committed counts.
pub fn root_of(disk: File) -> Result<Ext4> {
    let (disk, mut complaint) = (Rc::new(disk), None);
    for start in starts(&disk) {
        match Ext4::load(Box::new(Partition { disk: disk.clone(), start })) {
            Ok(found) if ["/bin", "/usr"].iter().any(|path| found.symlink_metadata(*path).is_ok()) => return Ok(found),
            loaded => complaint = loaded.err().or(complaint),
        }
    }
    let why = complaint.map(|error| format!(": {error}")).unwrap_or_default();
    Err(Diagnostic::new(
        format_args!("the guest's disk has no ext4 root that can be read{why}"),
        "`cordon shell REC --at EVENT` shows its files through the guest's own kernel",
    ))
}

/// The whole disk, and whatever its first sectors give as partitions when read as GPT or as MBR.
fn starts(disk: &File) -> impl Iterator<Item = u64> + use<> {
    let gpt: GptHeader = read(disk, SECTOR);
    let sectors = if gpt.signature == *b"EFI PART" {
        let (table, stride) = (gpt.table_sector.get().wrapping_mul(SECTOR), u64::from(gpt.entry_size));
        let entry = |index: u64| read::<GptEntry>(disk, table.wrapping_add(index * stride));
        Vec::from_iter((0..MOST_PARTITIONS).map(|index| entry(index).first_sector.get()))
    } else {
        Vec::from_iter(read::<Mbr>(disk, 0).partitions.map(|entry| u64::from(entry.first_sector)))
    };
    [0].into_iter().chain(sectors.into_iter().filter(|sector| *sector > 0).map(|sector| sector.saturating_mul(SECTOR)))
}

/// A table may point anywhere, and what cannot be read there counts as zeros, which give no partition.
fn read<T: FromBytes + IntoBytes>(disk: &File, at: u64) -> T {
    let mut value = T::new_zeroed();
    if disk.read_exact_at(value.as_mut_bytes(), at).is_err() {
        value.zero();
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starts_in(fields: &[(u64, &[u8])]) -> Vec<u64> {
        let disk = tempfile::tempfile().unwrap();
        disk.set_len(8 * SECTOR).unwrap();
        for (at, bytes) in fields {
            disk.write_all_at(bytes, *at).unwrap();
        }
        starts(&disk).map(|start| start / SECTOR).collect()
    }

    #[test]
    fn partitions_come_from_a_gpt_if_there_is_one_and_else_from_the_mbr() {
        assert_eq!(starts_in(&[(454, &[7]), (454 + 48, &[9])]), [0, 7, 9]);
        let gpt = |table: &'static [u8]| {
            starts_in(&[(454, &[1]), (512, b"EFI PART"), (584, table), (596, &[128]), (1056, &[40]), (1184, &[50])])
        };
        assert_eq!(gpt(&[2]), [0, 40, 50]);
        assert_eq!(gpt(&[0xff; 7]), [0]);
    }
}
