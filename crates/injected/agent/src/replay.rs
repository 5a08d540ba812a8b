//! Answering a call from the ring, which the monitor has filled from the log.

use core::sync::atomic::Ordering::Relaxed;

use cordon_abi::agent::{Piece, Record};
use cordon_abi::input_checksum;

use crate::frame::Frame;
use crate::raw::{Program, control, copy, in_ring, load};
use crate::shapes;

/// Declines when the ring is used up, and when the call is not the recorded one: the monitor then says what differs.
pub fn call(frame: &Frame) -> Option<i64> {
    let start = control().cursor.load(Relaxed);
    if start >= control().head.load(Relaxed) {
        return None;
    }
    let record: Record = load(start.into());
    if record.number != frame.number() || record.registers != frame.checksum() {
        return None;
    }
    let answer = shapes::lookup(record.number, &frame.args)?;
    let (mut at, end) = (u64::from(start) + size_of::<Record>() as u64, start + record.size);
    while at < end.into() {
        let piece: Piece = load(at);
        at += size_of::<Piece>() as u64;
        copy(piece.at, in_ring(at, piece.length.into()), piece.length.into());
        at += u64::from(piece.length).next_multiple_of(8);
    }
    if answer.is_ok_and(|shape| input_checksum(&shape, &frame.args, record.result, &Program) != record.checksum) {
        return None;
    }
    control().cursor.store(end, Relaxed);
    Some(record.result)
}
