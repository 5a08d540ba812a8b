//! What the heap's checks need of a program's memory, in a box or in a machine.

use std::ops::Range;

use cordon_tracee::Result;
use zerocopy::{FromBytes, IntoBytes};

use crate::Subject;

/// A source of a heap's pages. The methods mean what [`Subject`]'s do, and an error fails the audit.
pub trait Pages {
    fn word(&self, address: u64) -> Option<u64>;
    fn read<T: FromBytes + IntoBytes + Clone>(&self, address: u64, count: u64) -> Result<Vec<T>>;
    fn read_each(&self, ranges: impl IntoIterator<Item = Range<u64>>, visit: impl FnMut(u64, &[u64])) -> Result<()>;
    fn written_in_slabs(&mut self, range: Range<u64>) -> Result<Vec<Range<u64>>>;
    /// These pages count as written until they are dismissed.
    fn written_in_cells(&mut self, range: Range<u64>) -> Result<Vec<Range<u64>>>;
    fn dismiss(&mut self, within: Range<u64>, pages: &[Range<u64>]) -> Result<()>;
}

impl Pages for Subject<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        self.memory.word(address)
    }

    fn read<T: FromBytes + IntoBytes + Clone>(&self, address: u64, count: u64) -> Result<Vec<T>> {
        Subject::read(self, address, count)
    }

    fn read_each(&self, ranges: impl IntoIterator<Item = Range<u64>>, visit: impl FnMut(u64, &[u64])) -> Result<()> {
        Subject::read_each(self, ranges, visit)
    }

    fn written_in_slabs(&mut self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        self.written_in_dense(range)
    }

    fn written_in_cells(&mut self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        self.find(range, |dirty, tid, range| {
            dirty.allow_for_moves(range.clone()).and_then(|()| dirty.glance(tid, range))
        })
    }

    fn dismiss(&mut self, within: Range<u64>, pages: &[Range<u64>]) -> Result<()> {
        Subject::dismiss(self, within, pages)
    }
}
