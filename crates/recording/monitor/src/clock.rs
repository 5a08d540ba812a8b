//! The clock by which events and deadlines are timed.

/// Microseconds of `CLOCK_MONOTONIC`.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}
