//! What each variant is doing, in a form that can be compared.

use cordon_record::lockstep::{SyncPoint, TaskIds};
use cordon_tracee::{Memory, Registers, Signal};

use crate::request::Request;

#[derive(Clone, Debug)]
pub enum Activity {
    Syscall(Box<Request>),
    /// It has made a syscall that only reads, and has gone on.
    ReadAhead(Box<Request>),
    /// It has come to the nondeterministic instruction of this name.
    Instruction(&'static str),
    Fault(Signal),
    /// It has come to nothing within the window.
    Computing,
    /// It agreed with the leader, and could then do the same or, for this reason, could not.
    Agreed(Option<&'static str>),
}

impl Activity {
    /// `request` is called if the point is a syscall.
    pub fn at(point: SyncPoint, request: impl FnOnce() -> Request) -> Self {
        match point {
            SyncPoint::Syscall => Self::Syscall(Box::new(request())),
            SyncPoint::Instruction(instruction) => Self::Instruction(instruction.name()),
            SyncPoint::Fault(signal) => Self::Fault(signal),
        }
    }

    /// For the leader, whose registers are those of its stop at `point`.
    pub fn of_leader(point: SyncPoint, registers: &Registers, memory: &Memory) -> Self {
        Self::at(point, || Request::read(registers.syscall_number(), registers.args(), memory))
    }

    pub fn agrees(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Syscall(one), Self::Syscall(other)) | (Self::ReadAhead(one), Self::ReadAhead(other)) => {
                one.agrees(other)
            }
            (Self::Instruction(one), Self::Instruction(other)) => one == other,
            (Self::Fault(one), Self::Fault(other)) => one.number() == other.number(),
            (Self::Computing, Self::Computing) => true,
            (Self::Agreed(one), Self::Agreed(other)) => one == other,
            _ => false,
        }
    }

    pub fn request(&self) -> Option<&Request> {
        if let Self::Syscall(request) | Self::ReadAhead(request) = self { Some(request) } else { None }
    }
}

/// A divergence as it is found, before it has been explained.
#[derive(Debug)]
pub struct Mismatch {
    /// The leader's task that had the turn, unless it has ended.
    pub leader: Option<TaskIds>,
    /// What each variant was doing, the leader first.
    pub activities: Vec<Activity>,
}

#[cfg(test)]
mod tests {
    use cordon_abi::nr;
    use cordon_tracee::Tid;

    use super::*;

    /// A write of `data` by this very process.
    fn write(fd: u64, data: &[u8]) -> Activity {
        let (args, memory) =
            ([fd, data.as_ptr() as u64, data.len() as u64, 0, 0, 0], Memory::of(Tid(std::process::id() as i32)));
        Activity::at(SyncPoint::Syscall, || Request::read(nr::write, args, &memory))
    }

    #[test]
    fn syscalls_agree_by_their_data_and_not_by_its_address() {
        let (one, other) = (b"same".to_vec(), b"same".to_vec());
        assert!(write(1, &one).agrees(&write(1, &other)));
        assert!(!write(1, &one).agrees(&write(2, &one)));
        assert!(!write(1, &one).agrees(&write(1, b"sane")));
    }

    #[test]
    fn different_kinds_of_sync_point_never_agree() {
        let fault = |signal| Activity::Fault(Signal::from_kernel(signal));
        let all = [
            write(1, b"x"),
            fault(libc::SIGSEGV),
            fault(libc::SIGBUS),
            Activity::Instruction("rdtsc"),
            Activity::Computing,
        ];
        for (index, one) in all.iter().enumerate() {
            assert_eq!(Vec::from_iter((0..all.len()).filter(|other| one.agrees(&all[*other]))), [index]);
        }
    }
}
