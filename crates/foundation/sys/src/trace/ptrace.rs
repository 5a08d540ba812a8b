//! ptrace requests and waiting. A tracee belongs to the thread that seized it.

use std::io;
use std::ptr::null_mut;

use libc::{c_uint, c_void, pid_t};

use crate::check;

/// `struct user_regs_struct`.
pub type General = [u64; 27];
/// `siginfo_t`.
pub type SignalInfo = [u8; 128];

const NT_X86_XSTATE: usize = 0x202;

/// How far a resumed task runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Until {
    /// A signal or an event, such as the verdict of a seccomp filter.
    Event = libc::PTRACE_CONT,
    /// Also the start or the end of a system call.
    Syscall = libc::PTRACE_SYSCALL,
    /// Also the start of a system call, which the kernel then skips.
    SkippedCall = libc::PTRACE_SYSEMU,
    NextInstruction = libc::PTRACE_SINGLESTEP,
    /// Whichever of those two comes first.
    NextInstructionOrSkippedCall = libc::PTRACE_SYSEMU_SINGLESTEP,
    /// The task stays in its job-control stop, and reports when that ends.
    Continued = libc::PTRACE_LISTEN,
}

/// # Safety
///
/// If the request reads or writes through `data`, that must point to as much as it uses.
unsafe fn request(request: c_uint, tid: pid_t, address: usize, data: *mut c_void) -> io::Result<()> {
    // SAFETY: passed on to the caller.
    check(unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, data) }).map(drop)
}

/// For requests that take `data` as a number.
fn command(code: c_uint, tid: pid_t, address: usize, data: u64) -> io::Result<()> {
    // SAFETY: this module calls it only with requests that dereference nothing.
    unsafe { request(code, tid, address, data as *mut c_void) }
}

pub fn seize(tid: pid_t, options: i32) -> io::Result<()> {
    command(libc::PTRACE_SEIZE, tid, 0, options as u64)
}

/// Lets go of a stopped task, which then takes `signal` unless that is 0.
pub fn detach(tid: pid_t, signal: i32) -> io::Result<()> {
    command(libc::PTRACE_DETACH, tid, 0, signal as u64)
}

pub fn interrupt(tid: pid_t) -> io::Result<()> {
    command(libc::PTRACE_INTERRUPT, tid, 0, 0)
}

pub fn resume(tid: pid_t, until: Until, signal: i32) -> io::Result<()> {
    command(until as c_uint, tid, 0, signal as u64)
}

pub fn general(tid: pid_t) -> io::Result<General> {
    let mut registers = [0; 27];
    // SAFETY: the kernel writes one user_regs_struct.
    unsafe { request(libc::PTRACE_GETREGS, tid, 0, registers.as_mut_ptr().cast()) }.map(|()| registers)
}

pub fn set_general(tid: pid_t, registers: &General) -> io::Result<()> {
    // SAFETY: the kernel reads one user_regs_struct.
    unsafe { request(libc::PTRACE_SETREGS, tid, 0, registers.as_ptr().cast_mut().cast()) }
}

/// The task's XSAVE area, in this CPU's standard layout.
pub fn xsave(tid: pid_t) -> io::Result<Vec<u8>> {
    let mut area = vec![0; super::cpu::xsave_bytes()];
    let mut vector = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
    // SAFETY: the kernel writes at most `iov_len` bytes, and updates `vector`.
    unsafe { request(libc::PTRACE_GETREGSET, tid, NT_X86_XSTATE, (&raw mut vector).cast()) }?;
    area.truncate(vector.iov_len);
    Ok(area)
}

pub fn set_xsave(tid: pid_t, area: &[u8]) -> io::Result<()> {
    let mut vector = libc::iovec { iov_base: area.as_ptr().cast_mut().cast(), iov_len: area.len() };
    // SAFETY: the kernel reads at most `iov_len` bytes, and updates `vector`.
    unsafe { request(libc::PTRACE_SETREGSET, tid, NT_X86_XSTATE, (&raw mut vector).cast()) }
}

pub fn signal_info(tid: pid_t) -> io::Result<SignalInfo> {
    let mut info = [0; 128];
    // SAFETY: the kernel writes one siginfo_t.
    unsafe { request(libc::PTRACE_GETSIGINFO, tid, 0, info.as_mut_ptr().cast()) }.map(|()| info)
}

/// Where signals wait for a thread.
#[derive(Clone, Copy, Debug)]
pub enum Queue {
    Thread = 0,
    Process = 1,
}

pub fn pending_signal(tid: pid_t, queue: Queue, place: u64) -> io::Result<Option<SignalInfo>> {
    let which = libc::ptrace_peeksiginfo_args { off: place, flags: queue as u32, nr: 1 };
    let mut info = [0; 128];
    // SAFETY: the kernel reads the arguments, and writes at most the one siginfo_t that they ask for.
    let count =
        unsafe { libc::syscall(libc::SYS_ptrace, libc::PTRACE_PEEKSIGINFO, tid, &raw const which, &raw mut info) };
    check(count).map(|count| (count == 1).then_some(info))
}

pub fn set_signal_info(tid: pid_t, info: &SignalInfo) -> io::Result<()> {
    // SAFETY: the kernel reads one siginfo_t.
    unsafe { request(libc::PTRACE_SETSIGINFO, tid, 0, info.as_ptr().cast_mut().cast()) }
}

pub fn signal_mask(tid: pid_t) -> io::Result<u64> {
    let mut mask = 0u64;
    // SAFETY: the kernel writes the eight bytes that it is told of.
    unsafe { request(libc::PTRACE_GETSIGMASK, tid, 8, (&raw mut mask).cast()) }.map(|()| mask)
}

pub fn set_signal_mask(tid: pid_t, mut mask: u64) -> io::Result<()> {
    // SAFETY: the kernel reads the eight bytes that it is told of.
    unsafe { request(libc::PTRACE_SETSIGMASK, tid, 8, (&raw mut mask).cast()) }
}

pub fn event_message(tid: pid_t) -> io::Result<u64> {
    let mut message = 0u64;
    // SAFETY: the kernel writes one word.
    unsafe { request(libc::PTRACE_GETEVENTMSG, tid, 0, (&raw mut message).cast()) }.map(|()| message)
}

fn debug_register_offset(index: usize) -> usize {
    std::mem::offset_of!(libc::user, u_debugreg) + 8 * index
}

pub fn debug_register(tid: pid_t, index: usize) -> io::Result<u64> {
    let mut value = 0u64;
    // SAFETY: the raw request writes one word.
    unsafe { request(libc::PTRACE_PEEKUSER, tid, debug_register_offset(index), (&raw mut value).cast()) }
        .map(|()| value)
}

pub fn set_debug_register(tid: pid_t, index: usize, value: u64) -> io::Result<()> {
    command(libc::PTRACE_POKEUSER, tid, debug_register_offset(index), value)
}

/// The next change in one of this thread's tracees or children, or in `tid` alone, with its raw status.
///
/// Gives `None` if a signal came first or, without `block`, if nothing has changed.
pub fn wait(tid: Option<pid_t>, block: bool) -> io::Result<Option<(pid_t, i32)>> {
    let flags = libc::__WALL | libc::__WNOTHREAD | if block { 0 } else { libc::WNOHANG };
    let mut status = 0;
    // SAFETY: the kernel writes one int.
    match check(unsafe { libc::wait4(tid.unwrap_or(-1), &mut status, flags, null_mut()) }.into()) {
        Ok(0) => Ok(None),
        Ok(tid) => Ok(Some((tid as pid_t, status))),
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(None),
        Err(error) => Err(error),
    }
}

/// Sends a signal to one thread.
pub fn signal_thread(tid: pid_t, signal: i32) -> io::Result<()> {
    // SAFETY: takes no pointer. A tracee's id is not reused before its tracer has reaped it.
    check(unsafe { libc::syscall(libc::SYS_tkill, tid, signal) }).map(drop)
}
