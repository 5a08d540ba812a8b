//! A guest's physical memory.

use std::fs::File;
use std::io;
use std::ops::Range;

use cordon_sys::shared_bytes::SharedBytes;
use rustix::fs::{SeekFrom, seek};

/// A guest's memory, by physical address. The guest may change it during any call.
pub trait Ram {
    fn size(&self) -> u64;

    /// The ranges of addresses that have memory, in order.
    fn banks(&self) -> Vec<Range<u64>> {
        std::iter::once(0..self.size()).collect()
    }

    /// Returns the parts of the banks that may be other than zeros.
    fn used(&self) -> Vec<Range<u64>> {
        self.banks()
    }

    /// Fills `into` from `address`. It returns `None` if there is no memory there.
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()>;

    fn holds(&self, address: u64, bytes: &[u8]) -> bool {
        let mut found = vec![0; bytes.len()];
        self.read(address, &mut found).is_some() && found == bytes
    }
}

impl Ram for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.get(address as usize..)?.get(..into.len()).map(|bytes| into.copy_from_slice(bytes))
    }
}

/// The file that QEMU's `pc` has as its memory.
pub struct RamFile {
    file: File,
    bytes: SharedBytes,
    /// How much of the file is at address 0. The rest is at [`HIGH`].
    low: u64,
}

const HIGH: u64 = 4 << 30;

impl RamFile {
    pub fn open(file: &File) -> io::Result<Self> {
        // QEMU leaves room for devices below 4 GiB, and takes a whole gibibyte for them if it must take any.
        const TOO_MUCH: u64 = 3584 << 20;
        let bytes = SharedBytes::map(file)?;
        let low = if bytes.size() < TOO_MUCH { bytes.size() } else { 3 << 30 };
        Ok(Self { file: file.try_clone()?, bytes, low })
    }

    fn offset(&self, address: u64) -> Option<u64> {
        if address < self.low { Some(address) } else { Some(address.checked_sub(HIGH)? + self.low) }
    }

    fn addresses(&self, offsets: Range<u64>) -> impl Iterator<Item = Range<u64>> + use<> {
        let high = |offset: u64| offset.saturating_sub(self.low) + HIGH;
        let parts = [offsets.start..offsets.end.min(self.low), high(offsets.start)..high(offsets.end)];
        parts.into_iter().filter(|part| !part.is_empty())
    }
}

impl Ram for RamFile {
    fn size(&self) -> u64 {
        self.bytes.size()
    }

    fn banks(&self) -> Vec<Range<u64>> {
        self.addresses(0..self.size()).collect()
    }

    /// Leaves out the file's holes, since reading one through the mapping would fill it.
    fn used(&self) -> Vec<Range<u64>> {
        let (mut used, mut end) = (Vec::new(), 0);
        loop {
            let start = match seek(&self.file, SeekFrom::Data(end)) {
                Ok(start) => start,
                Err(rustix::io::Errno::NXIO) => return used,
                // With no way to tell the holes, all the rest may be in use.
                Err(_) => return used.into_iter().chain(self.addresses(end..self.size())).collect(),
            };
            end = seek(&self.file, SeekFrom::Hole(start)).unwrap_or(self.size());
            used.extend(self.addresses(start..end));
        }
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.bytes.read(self.offset(address)?, into)
    }

    fn holds(&self, address: u64, bytes: &[u8]) -> bool {
        self.offset(address).is_some_and(|offset| self.bytes.holds(offset, bytes))
    }
}
