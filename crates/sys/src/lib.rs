//! Safe wrappers over raw Linux, and the only unsafe code on the host side.

#![allow(unsafe_code)]

pub mod file_handle;
pub mod own_files;
