//! Answering a follower's call with what the leader got for the same one.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use cordon_abi::agent::{Piece, Record, piece};
use cordon_abi::lockstep::fingerprint;
use cordon_abi::{Room, outputs};

use crate::frame::Frame;
use crate::raw::{Program, control, copy, in_ring, load};
use crate::shapes;

/// Declines when the leader's next call is not known yet, or is another.
pub fn call(frame: &Frame) -> Option<i64> {
    let start = control().cursor.load(Relaxed);
    if start >= control().head.load(Acquire) {
        return None;
    }
    let (record, own): (Record, _) = (load(start.into()), &frame.args);
    let shape = shapes::lookup(frame.number(), own)?.as_ref().ok().filter(|_| record.number == frame.number())?;
    let (mut at, end) = (u64::from(start) + size_of::<Record>() as u64, start + record.size);
    if load::<Piece>(at).at != u64::from(fingerprint(record.number, shape, own, &Program)) {
        return None;
    }
    let room = Room::before(shape, own, &Program);
    while at < end.into() {
        let Piece { kind, length, at: theirs } = load(at);
        let bytes = in_ring(at + size_of::<Piece>() as u64, length.into());
        if kind == piece::MEMORY {
            // The ring is the leader's work, so it gets no more room than this variant has offered.
            outputs(shape, own, room, None, &Program, &mut |_, buffer| {
                if own.iter().zip(record.args).any(|pair| pair == (&buffer.address, theirs)) {
                    copy(buffer.address, bytes, buffer.length.min(length.into()));
                }
            });
        }
        at += size_of::<Piece>() as u64 + u64::from(length).next_multiple_of(8);
    }
    control().cursor.store(end, Relaxed);
    Some(record.result)
}
