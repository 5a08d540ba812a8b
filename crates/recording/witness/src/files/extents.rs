//! Reading a file at a cost that follows its data, and not its holes.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use cordon_abi::PAGE;
use cordon_monitor::holes::next_data;

pub(super) const PIECE: u64 = 256 << 10;

/// Visits pieces that together have all the data in a range, with their offsets. They start at whole pages if it does.
pub(crate) fn each_piece(
    file: &File,
    range: Range<u64>,
    mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut offset = range.start;
    while offset < range.end
        && let Some(data) = next_data(file, offset)?.filter(|data| *data < range.end)
    {
        let start = offset.max(data - data % PAGE);
        offset = range.end.min(start + PIECE);
        visit(start, &read(file, start..offset)?)?;
    }
    Ok(())
}

/// As much of a range as the file has.
pub(super) fn read(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let (mut bytes, mut done) = (vec![0; range.end.saturating_sub(range.start) as usize], 0);
    while done < bytes.len() {
        match file.read_at(&mut bytes[done..], range.start + done as u64) {
            Ok(0) => break,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            count => done += count?,
        }
    }
    bytes.truncate(done);
    Ok(bytes)
}
