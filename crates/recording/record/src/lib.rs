//! The recorder: runs a process tree's real syscalls, and logs all that the tree learns from outside.
//!
//! One thread traces the whole tree. Tasks that share memory take turns, and a task that stops without the turn is
//! parked until it gets it. The turn changes hands, and signals are delivered, only where replay can find the task
//! again: at a syscall, a fault or a landmark.
//!
//! The `driver` owns every subsystem, and decides in which order they see a stop. No subsystem can name the driver.
//! Each is given the `Current` task, and only those other subsystems that its signature lists:
//!
//! | Module | Its job |
//! |---|---|
//! | `schedule` | Who has the turn, and when a task is next looked at |
//! | `preempt` | Stopping a task that makes no syscall, at a landmark |
//! | `signal` | Deferring signals, and logging the entry into their handlers |
//! | `waits` | Going on with syscalls that only tracing has cut short |
//! | `agent` | The code that logs common syscalls inside the program, and its ring |
//! | `notices` | Letting the agent make a file or set its mode, and learning of that without a stop |
//! | `files` | Descriptors, names and sockets, and storing the content of files |
//! | `memory` | Mappings, shared objects, scratch buffers and dirty pages |
//! | `code` | Disarming and emulating the instructions whose results come from the CPU |
//! | `process` | Clone, exec and exit, and the little of ptrace that a program may use |
//! | `vsyscall` | The syscalls that old programs make without a `syscall` instruction |
//! | `pi_locks` | Locks with priority inheritance |
//! | `hidden_writes` | The few arguments for which a syscall writes more than the table says |
//! | `seccomp` | The recorder's filter, and those that it applies in the kernel's stead |
//! | `checkpoint` | Saved states from which replay can start |
//! | `journal` | Events on their way to the log's writer |
//! | `witness` | Holding what the agent logs to what is seen from outside |
//! | `guard` | Telling the guard what happens |
//! | [`lockstep`] | The interface to other variants of the program, which the recorded tree leads |
//!
//! Times are microseconds of `CLOCK_MONOTONIC`, unless a comment says otherwise.

mod agent;
mod checkpoint;
mod code;
mod current;
mod driver;
mod files;
mod guard;
mod hidden_writes;
mod hooks;
mod ids;
mod journal;
pub mod lockstep;
mod memory;
mod next;
mod notices;
mod options;
mod pi_locks;
mod pidfd;
mod preempt;
mod process;
mod run;
mod schedule;
mod seccomp;
mod signal;
mod space;
mod spaces;
mod syscall;
mod task;
mod tasks;
mod vsyscall;
mod waits;
mod warnings;
mod witness;

pub use self::hooks::RecorderHooks;
pub use self::options::Options;
pub use self::run::{Recorded, Unsealed, record};
pub use self::witness::setup::{WitnessSetup, why_no_witnesses};
