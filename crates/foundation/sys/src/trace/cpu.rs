//! Asking the CPU about itself, and the kernel about time on it.

use std::arch::x86_64::{__cpuid_count, _rdtsc};
use std::sync::OnceLock;

/// Executes `cpuid`, and returns eax, ebx, ecx and edx.
pub fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    #[allow(unused_unsafe, reason = "it is unsafe in older compilers")]
    // SAFETY: every x86-64 CPU has cpuid.
    let answer = unsafe { __cpuid_count(leaf, subleaf) };
    [answer.eax, answer.ebx, answer.ecx, answer.edx]
}

pub fn time_stamp() -> u64 {
    // SAFETY: every x86-64 CPU has rdtsc.
    unsafe { _rdtsc() }
}

/// The size of an XSAVE area with every component that the kernel has enabled.
pub fn xsave_bytes() -> usize {
    // In a virtual machine cpuid takes tens of microseconds.
    static BYTES: OnceLock<usize> = OnceLock::new();
    *BYTES.get_or_init(|| (cpuid(0xd, 0)[1] as usize).max(576).next_multiple_of(8))
}

/// How much CPU time a process has used, more finely than /proc says. Zero if it has gone.
pub fn process_cpu_time(process: libc::pid_t) -> std::time::Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only the variable that it is given.
    let is_known =
        unsafe { libc::clock_getcpuclockid(process, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0 };
    if !is_known {
        return std::time::Duration::ZERO;
    }
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Asks that this thread run in short slices, so that it gets a busy CPU as soon as it wakes. Its share stays the
/// same. Kernels before 6.12 ignore this.
pub fn ask_for_short_slices() {
    const SHORTEST: u64 = 100_000;
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: the structure is plain numbers, and the kernel reads and writes at most its size.
    unsafe {
        let mut now: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut now, size, 0) == 0 {
            libc::syscall(libc::SYS_sched_setattr, 0, &libc::sched_attr { sched_runtime: SHORTEST, ..now }, 0);
        }
    }
}
