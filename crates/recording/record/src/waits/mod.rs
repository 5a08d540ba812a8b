//! Syscalls that end early only because the program is traced.
//!
//! A traced task is woken by a signal that it ignores, and by the recorder's interrupt. A syscall that has done nothing
//! by then is [`repeat`]ed, within what is left of its time [`limit`]. One that has moved some of its data is
//! [`resume`]d: the recorder has the task move the [`remainder`] piece by piece, and logs one syscall.

mod limit;
mod remainder;
pub mod repeat;
pub mod resume;
pub mod state;
