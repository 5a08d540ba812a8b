//! Variants of a program that act as one.
//!
//! The *leader* is the real process tree, in the box and under the recorder. Each of its address spaces has a set of
//! *followers*: processes in an empty box, laid out in other *bands* of addresses, whose syscalls never reach the
//! kernel. There are three kinds of syscall:
//!
//! | Kind | It | So |
//! |---|---|---|
//! | private | changes only private memory | each variant makes it by itself, whenever it likes |
//! | read-ahead | only reads, and does not block | the leader's agent makes it, and the followers are fed the result |
//! | common | is any other | all come to a *rendezvous*, their requests must agree, and the leader makes it |
//!
//! From a rendezvous until one of them moves, the variants are *in sync*. That is when the turn changes hands, and when
//! signals are best delivered. A signal that cannot wait for that gets an *asynchronous* handler: see `signals`.
//!
//! The recorder calls the [`Engine`], through its trait `Lockstep`, and the engine passes each call to one of `exec`,
//! `rendezvous`, `syscall`, `signals`, `preempt` and `supervise`. Those work on one address space's `set`.
//!
//! Times are microseconds, unless a comment says otherwise.

mod activity;
mod affinity;
mod band;
mod copies;
mod cpu_times;
mod data_files;
mod deadline;
mod divergence;
mod engine;
mod exec;
mod executable;
mod feed;
mod follower;
mod futex;
mod generators;
mod handlers;
mod options;
mod own_bytes;
mod pacing;
mod placement;
mod pointers;
mod pool;
mod preempt;
mod recalls;
mod rendezvous;
mod request;
mod set;
mod signals;
mod source;
mod supervise;
mod sync;
mod syscall;
mod temporary_names;
mod timers;

pub use self::band::MOST_VARIANTS;
pub use self::divergence::{Difference, Divergence, Variant};
pub use self::engine::Engine;
pub use self::options::{Options, Rules, Signals};
