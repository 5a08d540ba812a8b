//! Machines, with the real QEMU and the default guest.

mod run;
