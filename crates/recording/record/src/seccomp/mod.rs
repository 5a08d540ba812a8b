//! Seccomp: the [`program`] that sends syscalls to the recorder, and the [`filters`] that the recorder applies in the
//! kernel's stead, by [`emulate`]. A container has an [`outer`] filter too.

pub mod emulate;
pub mod filters;
pub mod outer;
pub mod program;
