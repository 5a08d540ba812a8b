//! The syscalls that the leader makes for all.

use std::os::unix::fs::FileExt;

use cordon_abi::{PAGE, Role, errno, failed, nr, outputs};
use cordon_monitor::Result;
use cordon_monitor::layout::Mapping;
use cordon_record::lockstep::{Contents, Leader, LeaderSyscall, OpenFile};
use libc::{MAP_32BIT, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_SHARED, O_RDWR, PROT_EXEC};

use crate::activity::Mismatch;
use crate::band::{Band, is_outside_bands};
use crate::copies::Copies;
use crate::data_files::DataFiles;
use crate::follower::mapping::Content;
use crate::follower::outcome::{self, LISTED_RANGE, Outcome};
use crate::generators::{self, Generators};
use crate::placement::placed;
use crate::pool::Pool;
use crate::set::FollowerSet;
use crate::source::Source;

/// Places the leader's mappings in its `band` as the followers' are placed in theirs, and warns of those that lockstep
/// does not cover. Returns an errno if the syscall must fail.
pub fn prepare(leader: &mut Leader, syscall: LeaderSyscall, band: &Band, files: &DataFiles) -> Option<i32> {
    let args = placed(syscall.number, leader.registers().args(), leader.layout(), &band.arena);
    leader.state_mut().0.set_args(&args);
    if syscall.number == nr::semctl && args[2] as u8 == libc::GETALL as u8 {
        // Only the kernel knows how much it writes, and what lies beyond is each variant's own.
        leader.warn("semctl with GETALL cannot run in lockstep, so the program was told that it failed");
        return Some(libc::EINVAL);
    }
    let is_copy = syscall.shape.position(Role::Sink).is_some();
    if is_copy && syscall.source.is_some_and(|file| files.own_bytes.of(file.status.id).is_some()) {
        // The leader's pointers would pass uncompared. A program that is told this reads and writes instead.
        return Some(libc::EINVAL);
    }
    if syscall.number == nr::mmap {
        let flags = args[3] as i32;
        let insists = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_32BIT) != 0;
        if insists && is_outside_bands(args[0]) && leader.layout().at(args[0]).is_none() {
            leader.warn("a program has mapped memory at a fixed address, which is the same in each variant");
        }
        let written = syscall.source.filter(|file| flags & MAP_SHARED != 0 && file.access() == O_RDWR);
        if let Some(path) = written.map(OpenFile::path).filter(|path| !path.ends_with(b" (deleted)")) {
            // Shared memory gets a new name each time, and one warning is enough.
            let path = if path.starts_with(b"/dev/shm/") { b"a file in /dev/shm" } else { &path[..] }.escape_ascii();
            leader.warn(&format!("what a program stores to its mapping of {path} is not compared between variants"));
        }
    }
    None
}

/// A syscall that the leader has ended.
pub struct Ended<'a> {
    pub syscall: LeaderSyscall<'a>,
    pub result: i64,
    /// Where in a file it moved data.
    pub offset: Option<u64>,
    pub data_files: &'a mut DataFiles,
}

/// Gives the followers what came of a syscall that all had agreed on. One that is to be restarted leaves them before
/// it.
pub fn share_outcome(
    set: &mut FollowerSet,
    leader: &mut Leader,
    Ended { syscall, result, offset, data_files }: Ended,
    contents: &mut Contents,
    copies: &Copies,
    generators: &mut Generators,
    pool: &mut Pool,
) -> Result<Option<Mismatch>> {
    let memory = leader.memory();
    set.names.follow(syscall.number, syscall.args, result, memory);
    let mut written = Vec::from_iter(generators::output(leader, syscall.number, &syscall.args));
    // What a syscall wrote before it ran into bad memory is as good as unwritten.
    if result != errno::result(errno::EFAULT) {
        outputs(syscall.shape, &syscall.args, syscall.room, Some(result), memory, &mut |_, it| {
            written.push((it.address, memory.read(it)));
        });
    }
    let listing = match syscall.source.zip(offset) {
        Some((file, offset)) if syscall.shape.position(Role::Sink).is_none() && leader.lists_own_mappings(file) => {
            Some(text_around(file, offset, result as u64)?)
        }
        _ => None,
    };

    if let Some((file, offset)) = syscall.sink.zip(offset) {
        let range = offset..offset + result as u64;
        data_files.written(leader, &set.followers, file.status.id, range.clone());
        if let Some((object, differences)) = syscall.object.zip(data_files.own_bytes.of(file.status.id)) {
            copies.restore(object, differences, range)?;
        }
    }
    let differences = syscall.source.and_then(|file| data_files.own_bytes.of(file.status.id));
    let data_file = differences.zip(if syscall.number == nr::mmap { Some(syscall.args[5]) } else { offset });

    let has_mapped = matches!(syscall.number, nr::mmap | nr::shmat) && !failed(result);
    let mapping = if has_mapped { leader.layout().at(result as u64) } else { None };
    if let Some((object, (differences, offset))) = mapping.and_then(Mapping::object).zip(data_file) {
        copies.restore(object, differences, offset..offset + syscall.args[1].next_multiple_of(PAGE))?;
    }
    let source = match syscall.source.zip(mapping) {
        Some((file, it)) if it.object().is_none() => Some(Source::new(file, it.allows(PROT_EXEC), contents)?),
        _ => None,
    };
    let mapped = mapping.map(|mapping| {
        let object = mapping.object().and_then(|object| Some(Content::Object(object, copies.of(object)?)));
        (mapping, object.or(source.as_ref().map(Content::File)).unwrap_or(Content::Zeros))
    });
    let is_code = mapping.is_some_and(|it| it.allows(PROT_EXEC));
    let mismatch = apply(set, &Outcome { args: syscall.args, result, written, listing, data_file, mapped }, pool)?;
    if let Some(source) = source.filter(|_| is_code) {
        generators.wrap(&source, &mut leader.patcher())?;
        set.followers.iter_mut().try_for_each(|follower| generators.wrap(&source, follower))?;
    }
    Ok(mismatch)
}

fn apply(set: &mut FollowerSet, outcome: &Outcome, pool: &mut Pool) -> Result<Option<Mismatch>> {
    let has_failed = failed(outcome.result);
    if !has_failed {
        set.timers.follow(&mut set.followers, outcome)?;
    }
    let unable = set.followers.iter().filter(|it| !outcome::copy_written(it, outcome));
    let unable = Vec::from_iter(unable.map(|it| it.variant));
    let mismatch = set.failure(&unable, "had no memory where it asked for the result of a call");
    if mismatch.is_none() && !errno::restarts(outcome.result) {
        for follower in &mut set.followers {
            let result = if has_failed { outcome.result } else { outcome::repeat_effects(follower, outcome, pool)? };
            follower.complete_syscall(result)?;
        }
    }
    Ok(mismatch)
}

/// What a listing has just before and after a part of it, since a read may end in the midst of an address.
fn text_around(listing: &OpenFile, offset: u64, length: u64) -> Result<[Vec<u8>; 2]> {
    let (file, before) = (listing.reopen()?, offset.min(LISTED_RANGE as u64));
    // Past the listing's end there is no address to complete.
    let read = |offset: u64, length: u64| {
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, offset).map_or(Vec::new(), |()| bytes)
    };
    let first_line: &[u8] = if before == offset { b"\n" } else { b"" };
    Ok([[first_line, &read(offset - before, before)].concat(), read(offset + length, LISTED_RANGE as u64)])
}
