//! Finding a guest's root file system on its disk, as its init does. The host's kernel never sees it.

use std::error::Error as StdError;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use cordon_base::{Diagnostic, Result};
use ext4_view::{Ext4, Ext4Read};

const SECTOR: u64 = 512;
/// Init tries no more.
const MOST_PARTITIONS: u64 = 9;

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
    let number = |at: u64, length: usize| {
        let mut bytes = [0; 8];
        disk.read_exact_at(&mut bytes[..length], at).map_or(0, |()| u64::from_le_bytes(bytes))
    };
    let sectors = if number(SECTOR, 8).to_le_bytes() == *b"EFI PART" {
        let (table, stride) = (number(SECTOR + 72, 8).wrapping_mul(SECTOR), number(SECTOR + 84, 4));
        Vec::from_iter((0..MOST_PARTITIONS).map(|index| number(table.wrapping_add(index * stride + 32), 8)))
    } else {
        Vec::from_iter((0..4).map(|index| number(454 + 16 * index, 4)))
    };
    [0].into_iter().chain(sectors.into_iter().filter(|sector| *sector > 0).map(|sector| sector.saturating_mul(SECTOR)))
}
