//! Syscalls that change the address space. Replay is told the result, in the log's own few actions.

use std::ops::Range;

use cordon_abi::command::madvise;
use cordon_abi::{Args, PAGE, failed, nr, row};
use cordon_log::schema::{Act, FileKind, Map};
use cordon_monitor::Result;
use cordon_monitor::layout::{Backing, OWN, effect_of, overlap, pages, replaced_by, span};
use cordon_tracee::procfs;
use libc::{
    EINVAL, ENODEV, ENOMEM, IPC_CREAT, IPC_EXCL, IPC_PRIVATE, MADV_DONTNEED, MADV_WIPEONFORK, O_RDWR, SHM_REMAP,
};
use libc::{MAP_ANONYMOUS, MAP_DROPPABLE, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, MAP_TYPE};
use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use rustix::io::Errno;

use super::objects::Key;
use super::partial;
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
        let what =
            format!("{} of a range that includes cordon's own pages", row(syscall.number).map_or("", |it| it.name));
        return Verdict::refuse(current.warnings, &what, "the recorder needs them", ENOMEM);
    }
    match syscall.number {
        nr::shmat if third as i32 & SHM_REMAP != 0 => {
            Verdict::refuse(current.warnings, "shmat with SHM_REMAP", "it could replace cordon's own pages", EINVAL)
        }
        // The kernel would free the pages when it pleases. Freeing them at once is one of the things that it may do,
        // and so is freeing none before it comes to pages that are not anonymous.
        nr::madvise if third as u32 == madvise::MADV_FREE => {
            if current.space.layout.within(&replaced[0]).iter().any(|it| it.backing != Backing::Zeros) {
                return Verdict::fail(EINVAL);
            }
            current.stopped.registers.set_args(&[address, length, MADV_DONTNEED as u64]);
            Verdict::Allow
        }
        _ => Verdict::Allow,
    }
}

/// The file that a syscall is about to map. A mapping of /dev/zero is as good as anonymous, and has none.
pub fn file_to_map(current: &mut Current, syscall: &Syscall) -> Result<Option<OpenFile>> {
    if syscall.number != nr::mmap || syscall.args[3] as i32 & MAP_ANONYMOUS != 0 {
        return Ok(None);
    }
    Ok(look_up(current, syscall.args[4] as u32)?.filter(|file| !file.status.is_zero_device()))
}

/// Refuses to map any file but a regular one.
pub fn check_file(current: &Current, file: &OpenFile) -> Verdict {
    match file.status.kind() {
        FileKind::Regular => Verdict::Allow,
        // Linux maps neither.
        FileKind::Directory | FileKind::Pipe => Verdict::fail(ENODEV),
        _ => Verdict::refuse(current.warnings, "mmap of a device or socket", "its memory could change unseen", ENODEV),
    }
}

/// At the entry of an `mmap` of a regular file, makes that a shared object if the mapping could change it.
pub fn prepare_file(
    current: &mut Current,
    syscall: &mut Syscall,
    file: OpenFile,
    sharing: &mut Sharing,
) -> Result<Verdict> {
    let key = Key::File(file.status.id);
    // Each follower needs its own copy of a file in which the variants may come to differ.
    let may_differ = current.space.has_followers && file.status.is_private_file();
    let needs_object = syscall.args[3] as i32 & MAP_SHARED != 0 && (file.access() == O_RDWR || may_differ);
    if needs_object && sharing.objects.find(key).is_none() {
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
    let (number, mut args) = (syscall.number, syscall.args);
    if matches!(number, nr::mmap | nr::mprotect) {
        args[2] = current.task.granted(args[2] as i32) as u64;
    }
    if failed(result) {
        for act in partial::effects(current, number, &args)? {
            log_change(current, act, sharing.contents)?;
        }
        if matches!(number, nr::mmap | nr::mremap) && !current.space.objects.is_empty() {
            sharing.release_unmapped(current);
        }
        return Ok(());
    }
    let result = result as u64;
    let [address, length, third, flags, _, offset] = args;
    let range = pages(if number == nr::mmap { result } else { address }, length);
    let may_unshare = match number {
        nr::mmap | nr::munmap => current.space.maps_objects_in(&range),
        nr::mremap | nr::shmdt => !current.space.objects.is_empty(),
        _ => false,
    };
    match (number, effect_of(number, &args, result)) {
        (_, Some(Act::Map(map))) => match &syscall.files.source {
            Some(file) => match sharing.objects.find(Key::File(file.status.id)) {
                Some(object) => {
                    sharing.map(current, Map { offset, path: file.path(), ..map }, object);
                    sharing.log_overhang(current, object, result);
                }
                None => map_content(current, Map { offset, ..map }, file, sharing.contents)?,
            },
            None if map.shared => {
                let has_offset = flags as i32 & MAP_ANONYMOUS == 0 && offset != 0 && is_shared_zeros(current, result)?;
                let offset = if has_offset { offset } else { 0 };
                let object = sharing.create(current, None, None, map.length)?;
                sharing.map(current, Map { offset, ..map }, object);
            }
            None if flags as i32 & MAP_TYPE == MAP_DROPPABLE => keep_droppable(current, map)?,
            None => current.log_mapping(Act::Map(map)),
        },
        (_, Some(act)) => log_change(current, act, sharing.contents)?,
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
    if number == nr::mmap && third as i32 & PROT_EXEC != 0 {
        disarm(current, &range, sharing.contents)?;
    }
    if may_unshare {
        sharing.release_unmapped(current);
    }
    Ok(())
}

/// Whether the kernel has made shared memory for the mapping of /dev/zero at `address`. It then keeps the offset, though
/// that memory is only as long as the mapping. Some kernels make none for a descriptor that cannot write.
fn is_shared_zeros(current: &Current, address: u64) -> Result<bool> {
    let areas = procfs::areas(current.tid())?;
    Ok(areas.iter().any(|area| area.range.contains(&address) && area.name.ends_with(" (deleted)")))
}

/// Logs a change to what is mapped already, and disarms any code that it brings.
fn log_change(current: &mut Current, act: Act, contents: &mut Contents) -> Result<()> {
    current.log_mapping(act.clone());
    match act {
        Act::Protect(it) if it.value as i32 & PROT_EXEC != 0 => {
            disarm(current, &pages(it.address, it.length), contents)
        }
        // A file's code comes back as it was.
        Act::Advise(it) if it.value as i32 == MADV_DONTNEED => {
            traps::disarm_files(current, &pages(it.address, it.length), contents)
        }
        _ => Ok(()),
    }
}

fn disarm(current: &mut Current, range: &Range<u64>, contents: &mut Contents) -> Result<()> {
    traps::disarm_files(current, range, contents)?;
    generated::watch(current, range)
}

/// Replaces new memory that the kernel could drop at any time with some that it keeps, and that a fork wipes likewise.
fn keep_droppable(current: &mut Current, map: Map) -> Result<()> {
    const ACTION: &str = "replace droppable memory";
    let Map { address, length, protection, .. } = map;
    let flags = (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED) as u64;
    current.inject(ACTION, nr::mmap, &[address, length, protection.into(), flags, !0, 0])?;
    current.inject(ACTION, nr::madvise, &[address, length, MADV_WIPEONFORK as u64])?;
    current.log_mapping(Act::Map(map));
    current.log_mapping(Act::Advise(span(&pages(address, length), MADV_WIPEONFORK as u64)));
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
        let protection = current.task.granted(PROT_READ | PROT_WRITE) as u32;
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
