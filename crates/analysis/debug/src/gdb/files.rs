//! The recorded program and its libraries, which gdb asks for by name. It gets no other file.
//!
//! The log has each mapped file's resolved path, but gdb uses the names that the loader did, links and all. So those
//! are looked up where gdb found them: in the process's memory.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use cordon_replay::debugger::View;
use gdbstub::common::Pid;
use gdbstub::target::ext::auxv::Auxv;
use gdbstub::target::ext::exec_file::ExecFile;
use gdbstub::target::ext::host_io::*;
use gdbstub::target::{TargetError, TargetResult};
use libc::{AT_BASE, AT_PHDR, AT_PHNUM, PT_DYNAMIC, PT_INTERP, PT_PHDR};

use super::target::{Debuggee, supports};

const DT_DEBUG: u64 = 21;
const SEGMENT_BYTES: u64 = 56;
/// The most entries that are followed in any table or list.
const MOST_ENTRIES: usize = 4096;

fn open(view: View, name: &[u8]) -> Option<File> {
    let regions = view.regions().ok()?;
    let resolved = regions.iter().find(|region| region.path == name).map(|region| region.range.start);
    let has_name = |address: u64| view.memory().string(address, name.len() + 1) == name;
    let interpreter = || segment(view, PT_INTERP).filter(|it| has_name(*it)).and_then(|_| auxiliary(view, AT_BASE));
    let library = || libraries(view).find(|(name, _)| has_name(*name)).map(|(_, dynamic)| dynamic);
    view.file_at(resolved.or_else(interpreter).or_else(library)?)
}

fn auxiliary(view: View, kind: u64) -> Option<u64> {
    let words = view.auxv().as_chunks().0;
    words.chunks_exact(2).find(|entry| entry[0] == kind.to_le_bytes()).map(|entry| u64::from_le_bytes(entry[1]))
}

/// The address of one of the program's segments.
fn segment(view: View, kind: u32) -> Option<u64> {
    let (table, count) = (auxiliary(view, AT_PHDR)?, auxiliary(view, AT_PHNUM)?);
    let linked_at = |kind: u32| {
        let mut entries = (0..count).take(MOST_ENTRIES).map(|index| table.wrapping_add(index * SEGMENT_BYTES));
        let entry = entries.find(|entry| view.memory().word(*entry).is_some_and(|word| word as u32 == kind))?;
        view.memory().word(entry.wrapping_add(16))
    };
    Some(linked_at(kind)?.wrapping_add(table).wrapping_sub(linked_at(PT_PHDR)?))
}

/// For each entry of the loader's list, the addresses of its name and of its dynamic section.
fn libraries(view: View<'_>) -> impl Iterator<Item = (u64, u64)> {
    let field = move |address: u64, index: u64| view.memory().word(address.wrapping_add(8 * index));
    let list = segment(view, PT_DYNAMIC).and_then(|dynamic| {
        let mut tags = (0..MOST_ENTRIES as u64).map_while(|index| field(dynamic, 2 * index).filter(|tag| *tag != 0));
        let index = tags.position(|tag| tag == DT_DEBUG)? as u64;
        field(field(dynamic, 2 * index + 1)?, 1)
    });
    let entries = std::iter::successors(list, move |entry| field(*entry, 3)).take(MOST_ENTRIES);
    entries.filter_map(move |entry| field(entry, 1).zip(field(entry, 2)))
}

/// Copies as much of `whole`, from `offset` on, as is wanted and fits.
fn copy_part(whole: &[u8], offset: u64, length: usize, buffer: &mut [u8]) -> usize {
    let rest = whole.get(offset as usize..).unwrap_or_default();
    let count = rest.len().min(length).min(buffer.len());
    buffer[..count].copy_from_slice(&rest[..count]);
    count
}

impl Auxv for Debuggee {
    fn get_auxv(&self, offset: u64, length: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(copy_part(self.session.timeline.view().map_err(TargetError::Fatal)?.auxv(), offset, length, buffer))
    }
}

impl ExecFile for Debuggee {
    fn get_exec_file(
        &self,
        _: Option<Pid>,
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(copy_part(self.session.timeline.view().map_err(TargetError::Fatal)?.program(), offset, length, buffer))
    }
}

impl Debuggee {
    fn file(&self, fd: u32) -> HostIoResult<&File, Self> {
        self.files.get(&fd).ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }
}

impl HostIo for Debuggee {
    supports! {
        support_open: HostIoOpenOps<'_, Self>,
        support_close: HostIoCloseOps<'_, Self>,
        support_pread: HostIoPreadOps<'_, Self>,
        support_fstat: HostIoFstatOps<'_, Self>,
    }
}

impl HostIoOpen for Debuggee {
    fn open(&mut self, name: &[u8], _: HostIoOpenFlags, _: HostIoOpenMode) -> HostIoResult<u32, Self> {
        let file = open(self.session.timeline.view().map_err(HostIoError::Fatal)?, name);
        let fd = self.files.last_key_value().map_or(0, |(last, _)| last + 1);
        self.files.insert(fd, file.ok_or(HostIoError::Errno(HostIoErrno::ENOENT))?);
        Ok(fd)
    }
}

impl HostIoClose for Debuggee {
    fn close(&mut self, fd: u32) -> HostIoResult<(), Self> {
        self.files.remove(&fd).map(drop).ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }
}

impl HostIoPread for Debuggee {
    fn pread(&mut self, fd: u32, count: usize, offset: u64, buffer: &mut [u8]) -> HostIoResult<usize, Self> {
        let count = count.min(buffer.len());
        Ok(self.file(fd)?.read_at(&mut buffer[..count], offset)?)
    }
}

impl HostIoFstat for Debuggee {
    fn fstat(&mut self, fd: u32) -> HostIoResult<HostIoStat, Self> {
        let metadata = self.file(fd)?.metadata()?;
        Ok(HostIoStat {
            st_dev: 0,
            st_ino: metadata.ino() as u32,
            st_mode: HostIoOpenMode::S_IFREG | HostIoOpenMode::S_IRUSR,
            st_nlink: 1,
            st_uid: 0,
            st_gid: 0,
            st_rdev: 0,
            st_size: metadata.len(),
            st_blksize: metadata.blksize(),
            st_blocks: metadata.blocks(),
            st_atime: 0,
            st_mtime: 0,
            st_ctime: 0,
        })
    }
}
