//! Making cordon's own syscalls fail, or killing it at one.
//!
//! The real binary runs under ptrace, so nothing of this is in the product, and it catches the syscalls that bypass the
//! C library. It follows all of cordon's threads and processes: the caller, the supervisor, and the box's init. It lets
//! go of a task when that executes another program, or when cordon is about to trace it.
//!
//! ```no_run
//! use cordon_testkit::{Errno, Fault, Scene};
//!
//! let trace = Scene::user().cordon_with_faults(["commit", "b"], &[Fault::fail("fsync", Errno::IO).nth(2)]);
//! assert!(trace.has_struck() && trace.output.status != 0);
//! ```

mod fault;
mod injector;
mod sweep;

pub use self::fault::{FIRST_TASK, Fault, Syscall};
pub use self::injector::Trace;
pub(crate) use self::injector::{STOP_THEN_EXEC, run};
pub use self::sweep::sweep;
