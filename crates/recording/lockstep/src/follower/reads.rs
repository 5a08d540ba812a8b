//! Giving a follower the results of the leader's read-ahead, where its own agent has not.

use cordon_abi::agent::{Piece, Record, piece};
use cordon_abi::lockstep::{fingerprint, is_optional};
use cordon_abi::{Room, nr, outputs};
use cordon_monitor::Result;
use cordon_monitor::random::random_word;
use cordon_monitor::ring::next_piece;
use rustix::time::{ClockId, clock_gettime};

use super::process::Follower;
use crate::feed::LeaderRecord;
use crate::futex;
use crate::request::{Request, shape_of};
use crate::temporary_names::TemporaryNames;

/// If the follower stands at the leader's next syscall in `records`, gives it the result. Optional syscalls that only
/// one of them makes are passed over.
pub fn catch_up(follower: &mut Follower, records: &[u8], names: &TemporaryNames) -> Result<()> {
    while follower.is_waiting() {
        let Some(next) = LeaderRecord::at(follower.feed.cursor(), records) else { break };
        let Record { number, args, result, size, .. } = next.record;
        let is_same = copy_outputs(follower, next, names);
        if !is_same && !is_optional(number, &args) {
            if !complete_if_optional(follower)? {
                complete_if_futex(follower)?;
            }
            break;
        }
        follower.feed.move_to(follower.feed.cursor() + size as usize);
        if is_same {
            follower.complete_syscall(result)?;
        }
    }
    Ok(())
}

/// Returns false if the follower does not stand at the same syscall, or has no room for the outputs.
fn copy_outputs(follower: &Follower, leaders: LeaderRecord, names: &TemporaryNames) -> bool {
    let LeaderRecord { record, mut pieces, .. } = leaders;
    let Some((number, args)) = follower.syscall().filter(|(number, _)| *number == record.number) else { return false };
    let (shape, memory) = (shape_of(number, &args), &follower.memory);
    let is_same_but_for_names = || {
        let (leaders, mut own) = (Request::recorded(&leaders), Request::read(number, args, memory));
        let is_same = own.agrees(&leaders);
        names.translate(&leaders, &mut own);
        // A record does not tell all that its fingerprint does, so requests that are the same anyway differ elsewhere.
        !is_same && own.agrees(&leaders)
    };
    let mut is_same =
        u64::from(fingerprint(number, &shape, &args, memory)) == leaders.fingerprint || is_same_but_for_names();
    let room = Room::before(&shape, &args, memory);
    while is_same && let Some((Piece { kind, at, .. }, bytes)) = next_piece(&mut pieces) {
        // The ring is the leader's work, so it gets no more room than this variant has offered.
        outputs(&shape, &args, room, None, memory, &mut |_, buffer| {
            if kind == piece::MEMORY && args.iter().zip(record.args).any(|pair| pair == (&buffer.address, at)) {
                is_same &= follower.write(buffer.address, &bytes[..bytes.len().min(buffer.length as usize)]);
            }
        });
    }
    is_same
}

/// Ends a syscall that the leader is not making, if it is one that a variant may make alone. Returns whether it did.
pub fn complete_if_optional(follower: &mut Follower) -> Result<bool> {
    let Some((number, args)) = follower.syscall().filter(|(number, args)| is_optional(*number, args)) else {
        return Ok(false);
    };
    let (address, words, result) = if number == nr::getrandom {
        (args[0], vec![random_word()?], 8)
    } else {
        let time = clock_gettime(ClockId::MonotonicCoarse);
        (args[1], vec![time.tv_sec as u64, time.tv_nsec as u64], 0)
    };
    let is_written = follower.write(address, &Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes)));
    if is_written {
        follower.complete_syscall(result)?;
    }
    Ok(is_written)
}

/// The same for a futex. Call it only once the leader has gone another way, so that no wait is cut short needlessly.
pub fn complete_if_futex(follower: &mut Follower) -> Result<bool> {
    let result = follower.syscall().and_then(|(number, args)| futex::lone_result(number, &args));
    result.map_or(Ok(false), |result| follower.complete_syscall(result).map(|()| true))
}
