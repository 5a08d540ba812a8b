//! Safe wrappers over raw Linux, and the only unsafe code on the host side.

#![allow(unsafe_code)]

pub mod bpf;
pub mod btrfs;
pub mod channel;
pub mod command;
pub mod cpus;
pub mod descriptor;
pub mod exec;
pub mod fd_budget;
pub mod file_handle;
pub mod fork_server;
pub mod lease;
pub mod mount_table;
pub mod netns;
pub mod own_files;
pub mod packet_ring;
pub mod proc_net;
pub mod process;
pub mod scm_rights;
pub mod sealed;
pub mod seccomp;
pub mod setup;
pub mod shared_bytes;
pub mod signals;
pub mod socket;
pub mod trace;
pub mod tree;
pub mod writeback;

/// Turns a C library call's -1 into its error.
fn check(result: libc::c_long) -> std::io::Result<usize> {
    usize::try_from(result).map_err(|_| std::io::Error::last_os_error())
}
