//! The recorder's interface to lockstep.
//!
//! The recorded process tree is the *leader*. Each of its address spaces may have *followers*: other variants of the
//! program, whose syscalls never reach the kernel. The recorder knows them only through the trait [`Lockstep`], and
//! that knows the recorder only through two views: [`Leader`] during a task's stop, and [`Leaders`] between stops.

pub(crate) mod courtesy;
mod interface;
mod leader;
mod leaders;
mod messages;

pub use self::interface::{Lockstep, NoLockstep};
pub use self::leader::{Contention, Leader};
pub use self::leaders::Leaders;
pub use self::messages::{Approval, Interruption, LeaderSyscall, ObjectChange, OpenHandler, Rendezvous, SyncPoint};
pub use crate::files::contents::Contents;
pub use crate::files::open_file::{FileStatus, OpenFile, read_at};
pub use crate::ids::{Stream, TaskIds};
pub use crate::schedule::scheduler::STOP_GRACE;
