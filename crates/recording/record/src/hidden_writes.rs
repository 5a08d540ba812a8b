//! Syscalls that, for a few values of their arguments, write memory which their rows in the table do not describe.

use cordon_abi::socket::{HiddenWrite, hidden_write};
use cordon_abi::{Memory as _, failed, nr};
use libc::{EINVAL, ENOPROTOOPT};

use crate::current::Current;
use crate::next::Verdict;
use crate::syscall::Syscall;

const UNSEEN: &str = "the kernel would write memory unseen";
/// With this flag the kernel may store a node's number beside the futex.
const FUTEX2_NUMA: u64 = 4;
/// The size of `struct futex_waitv`, the offset of its flags, and the most that one syscall takes.
const WAITER: u64 = 24;
const WAITER_FLAGS: u64 = 16;
const MOST_WAITERS: u64 = 128;

/// At a syscall's entry, refuses those that cannot be followed, as a kernel that lacks them does.
pub fn prepare(current: &Current, Syscall { number, args, .. }: &Syscall) -> Verdict {
    if let Some(HiddenWrite::Elsewhere(option)) = hidden_write(*number, args) {
        return Verdict::refuse(current.warnings, &format!("the socket option {option}"), UNSEEN, ENOPROTOOPT);
    }
    let any_waiter = |count: u64| {
        let flags = |index| current.space.memory.number(args[0].wrapping_add(index * WAITER + WAITER_FLAGS), 4);
        (0..count.min(MOST_WAITERS)).any(|index| flags(index) & FUTEX2_NUMA != 0)
    };
    let names_node = match *number {
        nr::futex_wake | nr::futex_wait => args[3] & FUTEX2_NUMA != 0,
        nr::futex_waitv => any_waiter((args[1] as u32).into()),
        nr::futex_requeue => any_waiter(2),
        _ => false,
    };
    if names_node {
        Verdict::refuse(current.warnings, "a futex with FUTEX2_NUMA", UNSEEN, EINVAL)
    } else {
        Verdict::Allow
    }
}

/// Logs what a syscall that has ended wrote into its own input.
pub fn finish(current: &mut Current, syscall: &Syscall, result: i64) {
    if let Some(HiddenWrite::Into(region)) = hidden_write(syscall.number, &syscall.args).filter(|_| !failed(result)) {
        current.log_memory(region.address, region.length);
    }
}
