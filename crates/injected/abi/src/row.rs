//! What a row of the table can say.

use crate::Form;
use crate::errno::ENOSYS;

/// The six argument registers of a call.
pub type Args = [u64; 6];

/// One system call.
#[derive(Debug)]
pub struct Row {
    pub number: u32,
    pub name: &'static str,
    /// The names of the arguments.
    pub params: &'static [&'static str],
    pub support: Support,
}

#[derive(Clone, Copy, Debug)]
pub enum Support {
    Recorded(Shape),
    /// Argument `arg`, under `mask`, picks one of [`COMMANDS`](crate::COMMANDS); any other fails with `otherwise`.
    ByCommand {
        arg: u8,
        mask: u32,
        otherwise: i32,
    },
    Refused(Refusal),
}

/// One meaning of a call such as `ioctl`, whose arguments depend on a command.
#[derive(Debug)]
pub struct Command {
    pub call: u32,
    pub code: u32,
    pub name: &'static str,
    pub support: Result<Shape, Refusal>,
}

/// A call that is never made: the program gets `errno` instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub errno: i32,
    /// `None` if the table does not know the call.
    pub reason: Option<&'static str>,
    /// Common libraries try the call unasked and do without it, or Linux gives the same answer. The user is told of
    /// every other refusal.
    pub is_routine: bool,
}

impl Refusal {
    pub const UNKNOWN: Self = Self::unknown(ENOSYS);

    pub const fn unknown(errno: i32) -> Self {
        Self { errno, reason: None, is_routine: false }
    }

    pub const fn new(errno: i32, reason: &'static str) -> Self {
        Self { errno, reason: Some(reason), is_routine: false }
    }

    pub const fn routine(errno: i32, reason: &'static str) -> Self {
        Self { errno, reason: Some(reason), is_routine: true }
    }

    /// Whether programs try the call for file after file, so that the agent gives the answer too.
    pub const fn is_fast(self) -> bool {
        self.is_routine && self.errno == crate::errno::EOPNOTSUPP
    }
}

/// What a call reads, writes and affects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub roles: [Role; 6],
    pub class: Class,
    pub traits: Traits,
}

impl Shape {
    /// A call that touches no memory.
    pub const PLAIN: Self = Self::new(&[], Class::Input, &[]);

    pub const fn new(given: &[Role], class: Class, traits: &[Traits]) -> Self {
        let mut shape = Self { roles: [Role::Unused; 6], class, traits: Traits(0) };
        let mut index = 0;
        while index < given.len() {
            shape.roles[index] = given[index];
            index += 1;
        }
        index = 0;
        while index < traits.len() {
            shape.traits.0 |= traits[index].0;
            index += 1;
        }
        shape
    }

    pub const fn is(&self, wanted: Traits) -> bool {
        self.traits.0 & wanted.0 != 0
    }

    /// The index of the first argument with this role.
    pub fn position(&self, role: Role) -> Option<usize> {
        self.roles.iter().position(|it| *it == role)
    }

    /// The value of the first argument with this role.
    pub fn arg(&self, role: Role, args: &Args) -> Option<u64> {
        self.position(role).map(|index| args[index])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Learns something, and changes nothing that others can see.
    Input,
    /// Changes something outside the process.
    Effect,
    /// Makes, ends or changes a task.
    Process,
    Signal,
    /// Changes the address space.
    Mapping,
    /// Opens or accepts a flow.
    Connection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traits(u8);

impl Traits {
    /// The agent may make the call without the monitor.
    pub const FAST: Self = Self(1);
    /// May wait for another task, so the caller gives up its turn.
    pub const BLOCKS: Self = Self(2);
    /// Returns a new descriptor.
    pub const OPENS: Self = Self(4);
    /// May fail after writing some of its output.
    pub const PARTIAL: Self = Self(8);
}

/// What the kernel does with one argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Unused,
    /// A number of which it reads the low half, or a count that no sound call makes larger.
    Value,
    Long,
    /// A place in the program's memory, which the kernel keeps, or whose content is of no account here.
    Address,
    /// A descriptor that data is taken from.
    Source,
    /// A descriptor that data is sent to, or whose file is changed.
    Sink,
    /// A position in the file, or -1 for the descriptor's own.
    Offset,
    /// A time limit in milliseconds, which the kernel does not count down when the call is interrupted.
    Millis,
    /// The name of a file.
    Path,
    /// Any other string, or an array of strings that ends in null.
    Text,
    Texts,
    /// The address of a socket, whose size is the next argument.
    Peer,
    /// Read, and no part of the data that the call sends.
    Given(Size),
    /// The data that the call sends.
    In(Size),
    /// Written if the call succeeds.
    Out(Size),
    /// Read, and perhaps written even if the call fails.
    InOut(Size),
    /// A buffer whose size the next argument points to, as for a socket's address. If the call succeeds, that size is
    /// written too.
    OutSized,
    /// The same, for the socket option that the previous two arguments name. Some options have sizes of their own.
    OutOption,
    /// The size of the previous argument, where the kernel says how much it needs even if there is no buffer or the
    /// call fails.
    Length,
    /// A lock with priority inheritance, which the kernel finds by its address and changes while the caller waits.
    Lock,
    /// A length, padding and a pointer, as in `struct ifconf`.
    OutIndirect,
    /// An array of `iovec`, counted by the next argument.
    InVec,
    OutVec,
    /// A `msghdr`.
    InMessage,
    OutMessage,
    /// An array of `mmsghdr`, counted by the next argument.
    InMessages,
    OutMessages,
}

impl Role {
    /// Whether the kernel reads or writes memory through the argument.
    pub const fn is_pointer(self) -> bool {
        use Role::*;
        !matches!(self, Unused | Value | Long | Address | Source | Sink | Offset | Millis)
    }

    /// As much of the argument itself as variants of a program must agree on. Of a pointer, that is whether it is null.
    pub const fn compared(self, arg: u64) -> u64 {
        match self {
            Self::Unused | Self::Address => 0,
            Self::Long | Self::Offset => arg,
            _ if self.is_pointer() => (arg != 0) as u64,
            _ => arg as u32 as u64,
        }
    }
}

/// How long a buffer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Bytes(u16),
    /// The same, where programs set only some of them, or none.
    Loose(u16),
    One(Form),
    /// As many as this argument says.
    Each(u8, Form),
    /// As many as the call returns, and at most this argument.
    EachUpTo(u8, Form),
    /// As many bytes as this argument says.
    Arg(u8),
    /// As many items as this argument says, of this many bytes each.
    Items(u8, u8),
    /// As many bytes as the call returns, and at most this argument.
    UpTo(u8),
    /// As many items as the call returns, and at most this argument, of this many bytes each.
    ItemsUpTo(u8, u8),
    /// A word, then [`Size::Arg`].
    WordAndArg(u8),
    /// A word, then [`Size::UpTo`].
    WordAndUpTo(u8),
    /// As many bits as this argument says, in whole words.
    Bits(u8),
    /// A byte for each page in as many bytes as this argument says.
    Pages(u8),
}

impl Size {
    /// The length in bytes after a call that returned `result`; without one, the most that it can be.
    pub fn bytes(self, args: &Args, result: Option<u64>) -> u64 {
        // Most counts are C ints with stale upper halves, and no call moves more than 2 GiB at once.
        let count = |index: u8| u64::from(args[index as usize] as u32);
        let up_to = |limit: u64| limit.min(result.unwrap_or(1 << 31));
        match self {
            Self::Bytes(bytes) | Self::Loose(bytes) => bytes.into(),
            Self::One(form) => form.size(),
            Self::Each(index, form) => count(index) * form.size(),
            Self::EachUpTo(index, form) => up_to(count(index)) * form.size(),
            Self::WordAndArg(index) => 8 + count(index),
            Self::Arg(index) => count(index),
            Self::Items(index, each) => count(index) * u64::from(each),
            Self::UpTo(index) => up_to(args[index as usize]),
            Self::ItemsUpTo(index, each) => up_to(count(index)) * u64::from(each),
            Self::WordAndUpTo(index) => 8 + up_to(args[index as usize]),
            Self::Bits(index) => count(index).div_ceil(64) * 8,
            Self::Pages(index) => args[index as usize].div_ceil(crate::PAGE),
        }
    }

    /// Whether the call's result says how much was used.
    pub const fn follows_result(self) -> bool {
        matches!(self, Self::UpTo(_) | Self::ItemsUpTo(..) | Self::EachUpTo(..) | Self::WordAndUpTo(_))
    }

    pub const fn form(self) -> Option<Form> {
        match self {
            Self::One(form) | Self::Each(_, form) | Self::EachUpTo(_, form) => Some(form),
            _ => None,
        }
    }
}
