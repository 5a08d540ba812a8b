//! The syscalls that open a file for writing, or change it other than by a write.

use std::ops::Range;

use cordon_abi::command::fcntl;
use cordon_abi::nr;
use cordon_log::schema::{Subject, Testimony};
use cordon_monitor::Result;
use cordon_monitor::layout::FileId;
use cordon_tracee::Doing;
use cordon_witness::{Doubt, Files, Findings, Span};
use libc::{FALLOC_FL_COLLAPSE_RANGE, FALLOC_FL_INSERT_RANGE, FALLOC_FL_KEEP_SIZE, O_APPEND, O_EXCL, O_TRUNC};

use crate::current::Current;
use crate::files::inspect::look_up;
use crate::files::names::{open_flags, opens_for_change};
use crate::files::open_file::OpenFile;
use crate::memory::objects::{Key, Objects};
use crate::syscall::Syscall;

/// A change after which a range of a file can no longer be compared with the log's writes.
pub struct Loss {
    pub file: FileId,
    pub range: Range<u64>,
    pub cause: Cause,
}

pub enum Cause {
    Truncation,
    Allocation,
    /// The program is to change it through its memory.
    Mapping,
}

impl Loss {
    /// What a syscall is to do to a file, if it is any such thing.
    pub fn of(current: &Current, syscall: &Syscall) -> Option<Self> {
        let [_, second, third, fourth, ..] = syscall.args;
        let sink = || Some(syscall.files.sink.as_ref()?.status.id);
        let (file, range, cause) = match syscall.number {
            nr::truncate => (syscall.files.named?, second..u64::MAX, Cause::Truncation),
            nr::ftruncate => (sink()?, second..u64::MAX, Cause::Truncation),
            nr::fallocate => {
                let end = match second as i32 & !FALLOC_FL_KEEP_SIZE {
                    0 => third,
                    FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE => u64::MAX,
                    _ => third.saturating_add(fourth),
                };
                (sink()?, third..end, Cause::Allocation)
            }
            nr::mmap if fourth as i32 & libc::MAP_SHARED != 0 => {
                let file = syscall.files.source.as_ref().filter(|file| file.access() == libc::O_RDWR)?;
                (file.status.id, 0..u64::MAX, Cause::Mapping)
            }
            _ if open_flags(syscall, &current.space.memory)? & O_TRUNC != 0 => {
                (syscall.files.named?, 0..u64::MAX, Cause::Truncation)
            }
            _ => return None,
        };
        Some(Self { file, range, cause })
    }
}

/// At the entry of an `fcntl`, prepares for what it lets the program do with a file.
pub fn prepare_fcntl(
    current: &mut Current,
    syscall: &Syscall,
    files: &mut Files,
    findings: &mut Findings,
) -> Result<()> {
    let [fd, command, value, ..] = syscall.args.map(|arg| arg as u32);
    let stops_appending = command == fcntl::F_SETFL && value as i32 & O_APPEND == 0;
    if (stops_appending || command == fcntl::F_SETLEASE && value as i32 == libc::F_WRLCK)
        && let Some(file) = look_up(current, fd)?.filter(|file| files.watches(file.status.id))
    {
        if stops_appending {
            files.expect_overwrites(file.status.id, syscall.began, findings);
        } else {
            files.make_way_for_lease(file.status.id).doing("close a file")?;
        }
    }
    Ok(())
}

/// Follows an `fcntl` that has succeeded.
pub fn finish_fcntl(current: &mut Current, syscall: &Syscall, files: &mut Files) -> Result<()> {
    let [fd, command, value, ..] = syscall.args.map(|arg| arg as u32);
    if command == fcntl::F_SETLEASE
        && value as i32 != libc::F_WRLCK
        && let Some(file) = look_up(current, fd)?
    {
        files.end_lease(file.status.id);
    }
    Ok(())
}

/// The regular file that a syscall has just opened for a change, and the flags that it gave.
pub fn opened_for_change(current: &mut Current, syscall: &Syscall, result: i64) -> Result<Option<(OpenFile, i32)>> {
    let memory = &current.space.memory;
    let Some(flags) = open_flags(syscall, memory).filter(|_| opens_for_change(syscall, memory)) else {
        return Ok(None);
    };
    Ok(look_up(current, result as u32)?.filter(|file| file.status.is_regular()).map(|file| (file, flags)))
}

/// Has a file watched that the current task has just opened for a change.
pub fn watch(
    current: &Current,
    (file, flags): (OpenFile, i32),
    span: Span,
    objects: &Objects,
    files: &mut Files,
    findings: &mut Findings,
) -> Result<()> {
    let id = file.status.id;
    if current.space.descriptors.is_process_memory(file.fd) {
        findings.add(Subject::Calls, Some(Doubt::ProcessMemory), Testimony { pid: span.pid, ..Testimony::default() });
    }
    // A file that is not opened for writing may still be the host's, which can change it.
    let is_writable = flags & libc::O_ACCMODE != libc::O_RDONLY && flags & libc::O_PATH == 0;
    let is_emptied = flags & O_TRUNC != 0 || flags & (O_EXCL | libc::O_CREAT) == O_EXCL | libc::O_CREAT;
    if files.watches(id) {
        if is_emptied {
            files.resize(id, 0, span, findings);
        }
    } else if is_writable && file.keeps_content()? {
        let size = if is_emptied { 0 } else { file.status.size };
        files.add(id, file.as_fd(), size, span, findings).doing("watch a file")?;
        if size != file.status.size {
            files.doubt(id, Doubt::Race);
        }
        if let Some(object) = objects.find(Key::File(id)) {
            files.map(id, object);
        }
    }
    if is_writable && flags & O_APPEND == 0 {
        files.expect_overwrites(id, span.until, findings);
    }
    Ok(())
}
