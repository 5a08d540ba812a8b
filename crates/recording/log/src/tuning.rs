//! What makes writing cheaper on a host, and takes system calls that this crate cannot make in safe code.

use std::fs::File;
use std::io;

/// Hooks that only affect speed. Each may be called on any thread.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Runs first on a log's writer thread, to set its scheduling policy.
    pub on_writer_thread: fn(),
    /// Starts writing a file's dirty pages, so that a later sync waits less. That sync reports any failure.
    pub start_writeback: fn(&File),
    /// Returns once a file has no dirty page at an offset, for a length. If it fails, the file's hash is not cached.
    pub wait_for_writeback: fn(&File, u64, u64) -> io::Result<()>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { on_writer_thread: || {}, start_writeback: |_| {}, wait_for_writeback: |file, _, _| file.sync_data() }
    }
}
