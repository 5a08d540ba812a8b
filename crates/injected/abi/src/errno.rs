//! The error numbers that the table and the agent use, and the kernel's own, which only a tracer sees.

pub const EPERM: i32 = 1;
pub const ENOENT: i32 = 2;
pub const EINTR: i32 = 4;
pub const EIO: i32 = 5;
pub const EFAULT: i32 = 14;
pub const EEXIST: i32 = 17;
pub const EXDEV: i32 = 18;
pub const EINVAL: i32 = 22;
pub const ENOTTY: i32 = 25;
pub const ENOSPC: i32 = 28;
pub const ENOSYS: i32 = 38;
pub const EOVERFLOW: i32 = 75;
pub const EOPNOTSUPP: i32 = 95;

/// Restart the call, unless a handler without `SA_RESTART` runs.
pub const ERESTARTSYS: i32 = 512;
/// Restart the call whatever happens.
pub const ERESTARTNOINTR: i32 = 513;
/// Restart the call, unless a handler runs.
pub const ERESTARTNOHAND: i32 = 514;
/// Go on with `restart_syscall`, unless a handler runs.
pub const ERESTART_RESTARTBLOCK: i32 = 516;

/// The raw result of a call that fails with `errno`.
pub const fn result(errno: i32) -> i64 {
    -(errno as i64)
}

/// Whether a raw result tells the kernel to start the call again.
pub const fn restarts(raw: i64) -> bool {
    raw == result(ERESTARTSYS)
        || raw == result(ERESTARTNOINTR)
        || raw == result(ERESTARTNOHAND)
        || raw == result(ERESTART_RESTARTBLOCK)
}

/// Whether a raw result says that a call was cut short before it had done anything.
pub const fn is_interruption(raw: i64) -> bool {
    restarts(raw) || raw == result(EINTR)
}
