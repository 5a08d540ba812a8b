//! What an investigator must be told of the host's files, to follow the names that syscalls use once the box has gone.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use cordon_abi::{Memory as _, Name, PAGE, names, nr};
use cordon_log::schema::{Event, Fact, FileKind};
use cordon_monitor::Result;
use cordon_tracee::Memory;
use libc::{AT_SYMLINK_FOLLOW, O_ACCMODE, O_CREAT, O_RDONLY, O_TRUNC};

use super::contents::Contents;
use super::inspect::look_up;
use super::links::{changes_only_directory, followed_part, links_in};
use super::open_file::OpenFile;
use crate::current::Current;
use crate::journal::Journal;
use crate::syscall::Syscall;
use crate::warnings::Warnings;

/// The most files that are stored of a directory that is renamed, and how many go in one event.
const MOST_MOVED: usize = 1 << 20;
const FILES_PER_EVENT: usize = 256;

/// The flags of a syscall, if it is an open.
pub fn open_flags(syscall: &Syscall, memory: &Memory) -> Option<i32> {
    match syscall.number {
        nr::open => Some(syscall.args[1] as i32),
        nr::openat => Some(syscall.args[2] as i32),
        nr::openat2 => Some(memory.number(syscall.args[2], 4) as i32),
        nr::creat => Some(libc::O_WRONLY | O_CREAT | O_TRUNC),
        _ => None,
    }
}

pub fn opens_for_change(syscall: &Syscall, memory: &Memory) -> bool {
    open_flags(syscall, memory).is_some_and(|flags| flags & O_ACCMODE != O_RDONLY || flags & (O_CREAT | O_TRUNC) != 0)
}

/// Notes the files that a syscall is about to change or give another name, and the links on the way to them. Returns
/// the first of those files.
pub fn note_names(
    current: &mut Current,
    syscall: &Syscall,
    contents: &mut Contents,
    journal: &mut Journal,
) -> Result<Option<OpenFile>> {
    let renames = matches!(syscall.number, nr::rename | nr::renameat | nr::renameat2);
    let follows = match syscall.number {
        nr::linkat => syscall.args[4] as i32 & AT_SYMLINK_FOLLOW != 0,
        nr::link | nr::lchown | nr::mknod | nr::mknodat => false,
        nr::truncate | nr::chmod | nr::fchmodat | nr::fchmodat2 | nr::chown | nr::fchownat => true,
        _ if renames || changes_only_directory(syscall.number) => false,
        _ if opens_for_change(syscall, &current.space.memory) => true,
        _ => return Ok(None),
    };
    let mut first = None;
    for Name { directory, address } in names(syscall.number, &syscall.args) {
        let name = PathBuf::from(OsString::from_vec(current.space.memory.string(address, PAGE as usize)));
        if let Some(fd) = directory {
            look_up(current, fd)?;
        }
        if let Some(path) = followed_part(&name, follows) {
            for link in links_in(current.tid(), directory, path, contents.run_began())? {
                current.note(Fact::Original(link));
            }
        }
        if changes_only_directory(syscall.number) {
            continue;
        }
        let Some(file) = OpenFile::by_name(current.tid(), directory, &name, follows)? else { continue };
        if let Some(original) = contents.original(&file)? {
            current.note(Fact::Original(original));
        }
        if renames && file.status.kind() == FileKind::Directory {
            note_tree(&file, syscall.began, contents, journal, current.warnings)?;
        }
        first.get_or_insert(file);
    }
    Ok(first)
}

/// Notes all that is in a directory, since nothing else says so once it has moved. The notes go in events of their own,
/// at a `time` before the syscall.
fn note_tree(
    directory: &OpenFile,
    time: u64,
    contents: &mut Contents,
    journal: &mut Journal,
    warnings: &Warnings,
) -> Result<()> {
    let mut ahead = directory.entries()?;
    let (mut notes, mut seen) = (Vec::new(), 0);
    while let Some(path) = ahead.pop() {
        contents.check_wanted()?;
        if let Some(file) = directory.beneath(&path)? {
            ahead.extend(file.entries()?.into_iter().map(|name| path.join(name)));
            notes.extend(contents.original(&file)?.map(|it| Fact::Original(it).into()));
        }
        seen += 1;
        if seen == MOST_MOVED {
            warnings.warn(&format!("only {MOST_MOVED} files of a folder that was renamed are recorded"));
            ahead.clear();
        }
        if notes.len() == FILES_PER_EVENT || ahead.is_empty() && !notes.is_empty() {
            journal.push(Event { time, notes: std::mem::take(&mut notes), ..Event::default() });
        }
    }
    Ok(())
}
