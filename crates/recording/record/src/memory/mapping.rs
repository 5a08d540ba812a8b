//! Syscalls that change the address space. Replay is told the result, in the log's own few actions.

use std::ops::Range;

use cordon_abi::command::madvise;
use cordon_abi::{Args, PAGE, failed, nr};
use cordon_log::schema::{Act, Map};
use cordon_monitor::Result;
use cordon_monitor::layout::{Layout, OWN, effect_of, overlap, pages, replaced_by, span};
use cordon_tracee::procfs;
use libc::{
    EINVAL, ENOMEM, IPC_CREAT, IPC_EXCL, IPC_PRIVATE, MADV_DONTNEED, MAP_ANONYMOUS, MAP_SHARED, O_RDWR, PROT_EXEC,
    PROT_READ, PROT_WRITE, SHM_REMAP,
};
use rustix::io::Errno;

use super::objects::Key;
use super::sharing::Sharing;
use crate::code::{generated, traps};
use crate::current::Current;
use crate::files::contents::Contents;
use crate::files::inspect::look_up;
use crate::files::open_file::OpenFile;
use crate::next::Verdict;
use crate::syscall::Syscall;

/// At a syscall's entry, refuses a change that would harm the recorder, or that the log could not describe.
pub fn prepare(current: &mut Current, syscall: &Syscall) -> Verdict {
    let ([address, length, third, ..], replaced) = (syscall.args, replaced_by(syscall.number, &syscall.args));
    if replaced.iter().any(|range| overlap(range, &OWN) || current.space.patches.has_stubs_in(range)) {
        return Verdict::fail(ENOMEM);
    }
    match syscall.number {
        nr::shmat if third as i32 & SHM_REMAP != 0 => Verdict::fail(EINVAL),
        // The kernel would free the pages when it pleases. Freeing them at once is one of the things that it may do.
        nr::madvise if third as u32 == madvise::MADV_FREE => {
            current.stopped.registers.set_args(&[address, length, MADV_DONTNEED as u64]);
            Verdict::Allow
        }
        // These fail at a hole, but only after changing what comes before it.
        nr::mprotect | nr::madvise if address % PAGE == 0 && has_hole(&current.space.layout, &replaced[0]) => {
            Verdict::fail(ENOMEM)
        }
        _ => Verdict::Allow,
    }
}

fn has_hole(layout: &Layout, range: &Range<u64>) -> bool {
    let mapped = layout.within(range).iter().map(|it| it.range.end - it.range.start).sum::<u64>();
    // The layout does not know how far the stack has grown.
    let next = || layout.iter().find(|it| it.range.end > range.start);
    mapped < range.end - range.start && !next().is_some_and(|it| it.grows_down)
}

/// The file that a syscall is about to map. A mapping of /dev/zero is as good as anonymous, and has none.
pub fn file_to_map(current: &mut Current, syscall: &Syscall) -> Result<Option<OpenFile>> {
    if syscall.number != nr::mmap || syscall.args[3] as i32 & MAP_ANONYMOUS != 0 {
        return Ok(None);
    }
    Ok(look_up(current, syscall.args[4] as u32)?.filter(|file| !file.status.is_zero_device()))
}

/// At the entry of an `mmap` of a regular file, makes that a shared object if the mapping could change it.
pub fn prepare_file(
    current: &mut Current,
    syscall: &mut Syscall,
    file: OpenFile,
    sharing: &mut Sharing,
) -> Result<Verdict> {
    let key = Key::File(file.status.id);
    let can_write = syscall.args[3] as i32 & MAP_SHARED != 0 && file.access() == O_RDWR;
    if can_write && sharing.objects.find(key).is_none() {
        if let cancelled @ Verdict::Cancelled(_) = sharing.join_mappers(current, file.status.id) {
            return Ok(cancelled);
        }
        // It is made before the syscall, so that anyone who maps the file meanwhile finds it.
        sharing.share_file(current, &file)?;
    }
    if let Some(object) = sharing.objects.find(key) {
        sharing.hold(current, object);
    }
    syscall.files.source = Some(file);
    Ok(Verdict::Allow)
}

/// Logs what a syscall that has ended did to the address space.
pub fn finish(current: &mut Current, syscall: &Syscall, result: i64, sharing: &mut Sharing) -> Result<()> {
    let number = syscall.number;
    if failed(result) {
        if number == nr::mmap && !current.space.objects.is_empty() {
            sharing.release_unmapped(current);
        }
        return Ok(());
    }
    let result = result as u64;
    let [address, length, third, _, _, offset] = syscall.args;
    let range = pages(if number == nr::mmap { result } else { address }, length);
    let may_unshare = match number {
        nr::mmap | nr::munmap => current.space.maps_objects_in(&range),
        nr::mremap | nr::shmdt => !current.space.objects.is_empty(),
        _ => false,
    };
    match (number, effect_of(number, &syscall.args, result)) {
        (_, Some(Act::Map(map))) => match &syscall.files.source {
            Some(file) => match sharing.objects.find(Key::File(file.status.id)) {
                Some(object) => sharing.map(current, Map { offset, path: file.path(), ..map }, object),
                None => map_content(current, Map { offset, ..map }, file, sharing.contents)?,
            },
            None if map.shared => {
                let object = sharing.create(current, None, None, map.length)?;
                sharing.map(current, map, object);
            }
            None => current.log_mapping(Act::Map(map)),
        },
        (_, Some(act)) => current.log_mapping(act),
        (nr::brk, _) => move_heap_end(current, result.next_multiple_of(PAGE)),
        (nr::shmget, _) if makes_segment(&syscall.args) => sharing.objects.note_fresh_segment(result as u32),
        (nr::shmat, _) => attach_segment(current, address as u32, result, sharing)?,
        (nr::shmdt, _) => {
            for part in current.space.layout.attachment(address) {
                current.log_mapping(Act::Unmap(span(&part, 0)));
            }
        }
        _ => {}
    }
    if matches!(number, nr::mmap | nr::mprotect) && third as i32 & PROT_EXEC != 0 {
        traps::disarm_files(current, &range, sharing.contents)?;
        generated::watch(current, &range)?;
    }
    if may_unshare {
        sharing.release_unmapped(current);
    }
    Ok(())
}

/// Logs a mapping of a file that nobody is changing.
pub fn map_content(current: &mut Current, map: Map, file: &OpenFile, contents: &mut Contents) -> Result<()> {
    let (address, content) = (map.address, contents.snapshot(file)?);
    current.log_mapping(Act::Map(Map { content: content.hash.0.to_vec(), path: file.path(), ..map }));
    current.space.name_file(address, file.status.id);
    Ok(())
}

fn move_heap_end(current: &mut Current, new: u64) {
    let old = std::mem::replace(&mut current.space.heap_end, new);
    if new > old {
        let protection = (PROT_READ | PROT_WRITE) as u32;
        current.log_mapping(Act::Map(Map { address: old, length: new - old, protection, ..Map::default() }));
    } else if new < old {
        current.log_mapping(Act::Unmap(span(&(new..old), 0)));
    }
}

/// Whether a `shmget` that succeeds cannot have found a segment that was there before.
fn makes_segment(&[key, _, flags, ..]: &Args) -> bool {
    key as i32 == IPC_PRIVATE || flags as i32 & (IPC_CREAT | IPC_EXCL) == IPC_CREAT | IPC_EXCL
}

fn attach_segment(current: &mut Current, id: u32, address: u64, sharing: &mut Sharing) -> Result<()> {
    let areas = procfs::areas(current.tid())?;
    let area = areas.iter().find(|area| area.range.start == address);
    let area = area.ok_or_else(|| procfs::explain(current.tid(), "find an attached segment", Errno::FAULT))?;
    let object = match sharing.objects.find(Key::Segment(id)) {
        Some(object) => object,
        None => sharing.share_segment(current, id, area.range.clone())?,
    };
    let (length, protection) = (area.range.end - address, area.protection as u32);
    sharing.map(current, Map { address, length, protection, shared: true, ..Map::default() }, object);
    Ok(())
}
