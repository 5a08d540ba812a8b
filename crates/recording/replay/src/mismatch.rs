//! Comparing where a process has stopped with where the log says that it did.

use cordon_abi::row;
use cordon_log::schema::{Call, Event, Fault, Point};
use cordon_tracee::Register::Rip;
use cordon_tracee::{Registers, Stop};

pub fn name(number: u32) -> String {
    row(number).map_or_else(|| format!("system call {number}"), |row| row.name.into())
}

/// How a stop differs from an event's point, if it does.
pub fn mismatch(event: &Event, registers: &Registers, stop: Stop) -> Option<String> {
    let here = registers[Rip];
    let found = || match stop {
        Stop::Signal(signal) => format!("signal {} at {here:#x}", signal.number()),
        _ => format!("a call of {}", name(registers.syscall_number())),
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
                    name(*number)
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
            return Some(format!("it came to {} instead of a call of {}", found(), name(call.number)));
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
