//! Letting the agent make a file or set its mode, and learning of that without a stop.
//!
//! A seccomp notification costs a fraction of the two stops of a traced syscall, but tells nothing of the result, and
//! the kernel reads the arguments again afterwards. So the [`listener`] lets a syscall go on only while nothing can
//! change what it means, and leaves a [`Notice`](board::Notice) on the [`board`]. The file itself then shows the result.

pub mod board;
pub mod listener;
