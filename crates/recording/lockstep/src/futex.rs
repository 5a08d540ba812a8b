//! Where variants may differ in the use of a private futex, which nothing outside their process can see.
//!
//! A helper thread may sleep for a time that is drawn from an address, as jemalloc's does, and be woken early or not
//! according to that. Every variant's thread then sleeps for as long as the leader's. A waiter has to check why it
//! woke, so each still does what it would have done, a little sooner or later.

use cordon_abi::{Args, errno, nr};
use libc::{FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE};

const VALUE: usize = 2;
const TIMEOUT: usize = 3;

fn private_operation(number: u32, args: &Args) -> Option<i32> {
    let operation = args[1] as i32 & !FUTEX_CLOCK_REALTIME;
    (number == nr::futex && operation & FUTEX_PRIVATE_FLAG != 0).then_some(operation & !FUTEX_PRIVATE_FLAG)
}

fn is_wait(number: u32, args: &Args) -> bool {
    matches!(private_operation(number, args), Some(FUTEX_WAIT | FUTEX_WAIT_BITSET))
}

/// The arguments of a syscall that are not compared. A condition variable counts its wakes in the value.
pub fn free_arguments(number: u32, args: &Args) -> &'static [usize] {
    if is_wait(number, args) { &[VALUE, TIMEOUT] } else { &[] }
}

/// Whether a syscall is a wake, which any variant may make alone.
pub fn is_wake(number: u32, args: &Args) -> bool {
    private_operation(number, args) == Some(FUTEX_WAKE)
}

/// The result of a syscall that a follower may make alone: a wake finds nobody, and a limited wait runs out.
pub fn lone_result(number: u32, args: &Args) -> Option<i64> {
    let is_limited = is_wait(number, args) && args[TIMEOUT] != 0;
    if is_limited { Some(errno::result(libc::ETIMEDOUT)) } else { is_wake(number, args).then_some(0) }
}
