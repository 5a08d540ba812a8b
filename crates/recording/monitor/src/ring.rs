//! Reading the records that an agent has made. The program can have written anything in their place.

use cordon_abi::agent::{Piece, Record};

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

fn half(bytes: &mut &[u8]) -> Option<u32> {
    take(bytes).map(u32::from_le_bytes)
}

fn word(bytes: &mut &[u8]) -> Option<u64> {
    take(bytes).map(u64::from_le_bytes)
}

/// The record at the front of `ring`, and the bytes of its pieces.
pub fn next_record<'a>(ring: &mut &'a [u8]) -> Option<(Record, &'a [u8])> {
    let record = Record {
        size: half(ring)?,
        number: half(ring)?,
        registers: half(ring)?,
        checksum: half(ring)?,
        args: [word(ring)?, word(ring)?, word(ring)?, word(ring)?, word(ring)?, word(ring)?],
        result: word(ring)? as i64,
        time: word(ring)?,
        offset: word(ring)?,
    };
    Some((record, ring.split_off(..(record.size as usize).checked_sub(size_of::<Record>())?)?))
}

pub fn next_piece<'a>(pieces: &mut &'a [u8]) -> Option<(Piece, &'a [u8])> {
    let piece = Piece { kind: half(pieces)?, length: half(pieces)?, at: word(pieces)? };
    Some((piece, &pieces.split_off(..(piece.length as usize).next_multiple_of(8))?[..piece.length as usize]))
}
