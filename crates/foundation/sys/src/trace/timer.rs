//! A timer that interrupts one thread's blocking calls, which gives `wait` a time limit at no cost for each wait.

use std::io;
use std::ptr::null_mut;
use std::time::Duration;

use crate::check;

/// Interrupts the blocking syscalls of the thread that made it, with a signal that does nothing else.
#[derive(Debug)]
pub struct WakeTimer(libc::timer_t);

// SAFETY: a timer belongs to the process, and the kernel orders the calls on it.
unsafe impl Send for WakeTimer {}
// SAFETY: as above.
unsafe impl Sync for WakeTimer {}

impl WakeTimer {
    pub fn new() -> io::Result<Self> {
        extern "C" fn wake(_: i32) {}
        let signal = libc::SIGRTMIN() + 1;
        // SAFETY: all zeroes is a valid sigaction, sigset_t and sigevent. The handler does nothing, and without
        // SA_RESTART it ends the call that it interrupts.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = wake as extern "C" fn(i32) as usize;
            check(libc::sigaction(signal, &action, null_mut()).into())?;
            libc::sigaddset(&mut action.sa_mask, signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &action.sa_mask, null_mut());

            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = signal;
            event.sigev_notify_thread_id = libc::gettid();
            let mut timer = null_mut();
            check(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer).into())?;
            Ok(Self(timer))
        }
    }

    /// Fires after `first`, and then every `again` unless that is zero. If it fires just before a wait begins, that is
    /// lost.
    pub fn set(&self, first: Duration, again: Duration) {
        self.arm(first.max(Duration::from_micros(1)), again);
    }

    pub fn cancel(&self) {
        self.arm(Duration::ZERO, Duration::ZERO);
    }

    fn arm(&self, first: Duration, again: Duration) {
        let time = |it: Duration| libc::timespec { tv_sec: it.as_secs() as i64, tv_nsec: it.subsec_nanos().into() };
        let times = libc::itimerspec { it_value: time(first), it_interval: time(again) };
        // SAFETY: the timer lives as long as `self`, and the times are valid, so this cannot fail.
        unsafe { libc::timer_settime(self.0, 0, &times, null_mut()) };
    }
}

impl Drop for WakeTimer {
    fn drop(&mut self) {
        // SAFETY: the timer is deleted once.
        unsafe { libc::timer_delete(self.0) };
    }
}
