//! Recording under a filter that cordon itself is under, as in a container.
//!
//! A refusal outranks a tracer, so the recorder would not hear of a syscall that such a filter fails, and replay would
//! meet one that is not in the log. A trap outranks both. So the syscalls that containers refuse are trapped, and made
//! again under the recorder's eyes.

use cordon_abi::agent::{DATA, MONITOR_CALL, ZONE};
use cordon_abi::{ROWS, Support, nr};
use cordon_monitor::Result;
use cordon_monitor::arch::{RegistersExt, SYSCALL_BYTES};
use cordon_monitor::seccomp::{filter_arguments, only_native_syscalls};
use cordon_sys::bpf::{IP_LOW, NUMBER, and, argument, if_equal, jump, load, ret};
use cordon_sys::seccomp::Instruction;
use cordon_tracee::procfs::Status;
use cordon_tracee::{Stop, SyscallSite};
use libc::{AF_INET, AF_INET6, AF_UNIX, BPF_JGT, SECCOMP_RET_ALLOW, SECCOMP_RET_TRAP, SIGSYS};

use crate::current::Current;
use crate::signal::kernel;
use crate::task::Remade;

/// What the filter gives as the errno of its SIGSYS.
const TAG: u16 = 0xc0d0;

/// The older syscalls that can be recorded, and that containers refuse or allow only with some arguments.
const OFTEN_REFUSED: [u32; 19] = [
    nr::ptrace,
    nr::personality,
    nr::ustat,
    nr::adjtimex,
    nr::chroot,
    nr::sethostname,
    nr::setdomainname,
    nr::clock_settime,
    nr::mbind,
    nr::set_mempolicy,
    nr::get_mempolicy,
    nr::migrate_pages,
    nr::unshare,
    nr::move_pages,
    nr::name_to_handle_at,
    nr::clock_adjtime,
    nr::process_vm_readv,
    nr::kcmp,
    nr::sched_setattr,
];

/// Traps those syscalls in the first process, if it is under a filter. The recorder's own must not be installed yet.
pub fn install_traps(current: &mut Current) -> Result<()> {
    if Status::of(current.tid())?.seccomp_filters > 0 {
        let args = filter_arguments(&current.space.memory, &traps(), 0)?;
        let site = SyscallSite::Unfiltered(MONITOR_CALL);
        current.stopped.checked_syscall(site, "install a seccomp filter", nr::seccomp, &args)?;
    }
    Ok(())
}

fn traps() -> Vec<Instruction> {
    let (allow, trap) = ([ret(SECCOMP_RET_ALLOW)], [ret(SECCOMP_RET_TRAP | u32::from(TAG))]);
    // The agent logs whatever its own syscalls return.
    let in_zone = [&[load(IP_LOW), and(!(DATA - ZONE - 1) as u32)][..], &if_equal(ZONE as u32, &allow)].concat();
    let mut program = [only_native_syscalls(SECCOMP_RET_ALLOW), if_equal(0, &in_zone), vec![load(NUMBER)]].concat();

    // A profile is a list of what to allow, so it refuses any syscall that is newer than it is.
    program.extend([jump(BPF_JGT, nr::rseq, 0, 1), trap[0]]);
    let refused = ROWS.iter().filter(|row| row.number <= nr::rseq && matches!(row.support, Support::Refused(_)));
    program.extend(refused.map(|row| row.number).chain(OFTEN_REFUSED).flat_map(|number| if_equal(number, &trap)));

    let families = [AF_UNIX, AF_INET, AF_INET6].map(|family| if_equal(family as u32, &allow)).concat();
    program.extend(if_equal(nr::socket, &[&[load(argument(0))][..], &families, &trap].concat()));
    program.extend(allow);
    program
}

/// Turns the stop for one of those traps into the entry of its syscall, and gives back any other. It must see
/// every stop first.
pub fn untrap(current: &mut Current, stop: Stop) -> Result<Stop> {
    if let Some(Remade::Displaced { ip }) = current.task.remade.take_if(|it| matches!(it, Remade::Displaced { .. })) {
        current.stopped.registers.set_ip(ip);
    }
    let mut trapped = current.stopped.registers;
    let number = trapped.syscall_number();
    // A program can send itself such a signal, but a trap leaves the syscall's number in place of a result.
    let is_unmade = trapped.is_in_syscall() && trapped.result() as u32 == number;
    if !is_unmade || !matches!(stop, Stop::Signal(signal) if signal.seccomp_trap() == Some((TAG, number))) {
        return Ok(stop);
    }
    kernel::undo_trap(current, SIGSYS)?;
    current.stopped.registers.aim_at_syscall(MONITOR_CALL, number);
    let approach = current.stopped.run_to_syscall(0)?;
    current.task.remade =
        Some(approach.refusal.map_or(Remade::Allowed { number }, |result| Remade::Refused { number, result }));
    trapped.replace_syscall(number, &[]);
    current.stopped.registers = trapped;
    Ok(Stop::Seccomp)
}

/// The result of the syscall that the task is entering, if the outer filter has refused it.
pub fn take_refusal(current: &mut Current, entered: u32) -> Option<i64> {
    match current.task.remade.take_if(|it| matches!(it, Remade::Refused { .. }))? {
        Remade::Refused { number, result } if number == entered => Some(result),
        _ => None,
    }
}

/// Keeps a syscall that is about to go into the kernel from being trapped again, as the filters are asked once more.
pub fn displace(current: &mut Current, entered: u32) {
    if current.task.remade.take() == Some(Remade::Allowed { number: entered }) {
        current.task.remade = Some(Remade::Displaced { ip: current.ip() });
        current.stopped.registers.set_ip(MONITOR_CALL + SYSCALL_BYTES);
    }
}
