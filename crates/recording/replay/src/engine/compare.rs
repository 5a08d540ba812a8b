//! Comparing where a process has stopped with where the log says that it did.

use std::time::Duration;

use cordon_abi::row;
use cordon_log::schema::{Call, Event, Fault, Point};
use cordon_monitor::{Divergence, Error, Result};
use cordon_tracee::Register::Rip;
use cordon_tracee::{Registers, Stop};

use super::process::{Paused, Process};
use super::search::LandmarkSearch;
use crate::limits::budget;

/// An event, and its number in its log.
#[derive(Clone, Copy, Debug)]
pub struct Logged<'a> {
    pub number: u64,
    pub event: &'a Event,
}

/// Fails with a divergence unless `stop` is at the event's point. A system call becomes the task's latest.
pub fn check_arrival(paused: &mut Paused, logged: Logged, stop: Stop, search: &LandmarkSearch) -> Result<()> {
    let registers = &paused.stopped.registers;
    if let Some(what) = mismatch(logged.event, registers, stop) {
        return Err(diverged(&paused.process, logged, what + &search.nearest_miss(logged.event)));
    }
    if stop == Stop::Syscall {
        paused.process.thread()?.call = Some((registers.syscall_number(), registers.args()));
    }
    Ok(())
}

/// Fails with a divergence if the way to an event has taken far longer than the `recorded` time.
pub fn check_budget(
    process: &Process,
    logged: Logged,
    search: &LandmarkSearch,
    spent: Duration,
    recorded: Duration,
) -> Result<()> {
    if spent <= budget(recorded) {
        return Ok(());
    }
    let nearest = search.nearest_miss(logged.event);
    let what = format!("it has not got there after {spent:.0?}, where the recording took {recorded:.0?}{nearest}");
    Err(diverged(process, logged, what))
}

pub fn diverged(process: &Process, Logged { number, event }: Logged, what: String) -> Error {
    Divergence { event: number, pid: process.pid_of(event.task), program: process.program.clone(), what }.into()
}

pub fn syscall_name(number: u32) -> String {
    row(number).map_or_else(|| format!("system call {number}"), |row| row.name.into())
}

/// How a stop differs from an event's point, if it does.
fn mismatch(event: &Event, registers: &Registers, stop: Stop) -> Option<String> {
    let here = registers[Rip];
    let found = || match stop {
        Stop::Signal(signal) => format!("signal {} at {here:#x}", signal.number()),
        _ => format!("a call of {}", syscall_name(registers.syscall_number())),
    };
    let checksum = match (event.point.as_ref()?, stop) {
        (Point::Call(Call { number, args, registers: checksum, .. }), Stop::Syscall)
            if *number == registers.syscall_number() =>
        {
            let params = row(*number).map_or(&[][..], |row| row.params);
            let mut compared = params.iter().zip(args.iter().zip(registers.args()));
            if let Some((param, (recorded, found))) = compared.find(|(_, (recorded, found))| *recorded != found) {
                return Some(format!(
                    "the argument `{param}` of {} is {found:#x}, and was {recorded:#x}",
                    syscall_name(*number)
                ));
            }
            *checksum
        }
        (Point::Fault(Fault { signal, address, registers: checksum }), Stop::Signal(it))
            if (*signal, *address) == (it.number() as u32, here) =>
        {
            *checksum
        }
        (Point::Call(call), _) => {
            return Some(format!("it came to {} instead of a call of {}", found(), syscall_name(call.number)));
        }
        (Point::Fault(Fault { signal, address, .. }), _) => {
            return Some(format!("it came to {} instead of signal {signal} at {address:#x}", found()));
        }
        (Point::Landmark(_), _) => {
            return Some(format!("it came to {} without passing the point where it was interrupted", found()));
        }
    };
    (registers.checksum() != checksum).then(|| format!("its registers differ at {}", found()))
}

#[cfg(test)]
mod tests {
    use cordon_abi::nr;
    use cordon_tracee::Register::{OrigRax, Rbx, Rdi};

    use super::*;

    fn closing(fd: u64) -> Registers {
        let mut registers = Registers::default();
        (registers[OrigRax], registers[Rdi]) = (nr::close.into(), fd);
        registers
    }

    fn difference(point: Point, found: &Registers) -> Option<String> {
        mismatch(&Event { point: Some(point), ..Event::default() }, found, Stop::Syscall)
    }

    #[test]
    fn a_mismatch_names_the_most_specific_thing_that_differs() {
        let call = Call { number: nr::close, args: vec![3], registers: closing(3).checksum(), fast: false };
        let at_call = |found: &Registers| difference(Point::Call(call.clone()), found);
        assert_eq!(at_call(&closing(3)), None);
        assert_eq!(at_call(&closing(4)).unwrap(), "the argument `fd` of close is 0x4, and was 0x3");
        let mut other = closing(3);
        other[Rbx] = 1;
        assert_eq!(at_call(&other).unwrap(), "its registers differ at a call of close");
        other[OrigRax] = nr::dup.into();
        assert_eq!(at_call(&other).unwrap(), "it came to a call of dup instead of a call of close");
    }

    #[test]
    fn a_call_is_neither_a_fault_nor_a_landmark() {
        let fault = Point::Fault(Fault { signal: 11, address: 0x10, registers: 0 });
        assert!(difference(fault, &closing(3)).unwrap().ends_with("instead of signal 11 at 0x10"));
        assert!(difference(Point::Landmark(Box::default()), &closing(3)).unwrap().contains("without passing"));
    }
}
