//! Calls that change the address space. Replay is told the result, in the log's own few actions.

use std::ops::Range;

use cordon_abi::command::madvise;
use cordon_abi::{PAGE, failed, nr};
use cordon_log::schema::{Act, Map};
use cordon_tracee::Register::Rdx;
use cordon_tracee::procfs;
use libc::*;
use rustix::io::Errno;

use super::calls::{Pending, Verdict};
use super::descriptors::Open;
use super::objects::Key;
use super::step::Step;
use cordon_monitor::Result;
use cordon_monitor::layout::{OWN, effect_of, overlap, pages, replaced_by, span};

impl Step<'_, '_> {
    pub fn prepare_mapping(&mut self, call: &mut Pending) -> Result<Verdict> {
        let ([address, _, third, flags, ..], replaced) = (call.args, replaced_by(call.number, &call.args));
        if replaced.iter().any(|range| overlap(range, &OWN) || self.space.patches.has_stubs_in(range)) {
            return Ok(Verdict::fail(ENOMEM));
        }
        match call.number {
            nr::mmap if flags as i32 & MAP_ANONYMOUS == 0 => return self.prepare_file_mapping(call),
            nr::shmat if third as i32 & SHM_REMAP != 0 => return Ok(Verdict::fail(EINVAL)),
            // The kernel would free the pages when it pleases. Freeing them now is one of the things that it may do.
            nr::madvise if third as u32 == madvise::MADV_FREE => self.stopped.registers[Rdx] = MADV_DONTNEED as u64,
            // These fail at a hole, but only after changing what comes before it.
            nr::mprotect if address % PAGE == 0 && self.has_hole(&replaced[0]) => return Ok(Verdict::fail(ENOMEM)),
            nr::madvise if address % PAGE == 0 && self.has_hole(&replaced[0]) => return Ok(Verdict::fail(ENOMEM)),
            _ => {}
        }
        Ok(Verdict::Go)
    }

    fn has_hole(&self, range: &Range<u64>) -> bool {
        let mapped = self.space.layout.within(range).iter().map(|it| it.range.end - it.range.start).sum::<u64>();
        // The layout does not know how far the stack has grown.
        let next = || self.space.layout.iter().find(|it| it.range.end > range.start);
        mapped < range.end - range.start && !next().is_some_and(|it| it.grows_down)
    }

    fn prepare_file_mapping(&mut self, call: &mut Pending) -> Result<Verdict> {
        let Some(file) = self.look_at(call.args[4] as u32)? else { return Ok(Verdict::Go) };
        if file.status.is_zero_device() {
            return Ok(Verdict::Go);
        }
        if !file.status.is_regular() {
            return Ok(Verdict::fail(ENODEV));
        }
        self.watch_writers(&file.status)?;
        let can_write = call.args[3] as i32 & MAP_SHARED != 0 && file.access() == O_RDWR;
        if can_write && self.run.objects.find(Key::File(file.status.id)).is_none() {
            if let later @ Verdict::Later(_) = self.join_sharers(file.status.id) {
                return Ok(later);
            }
            // Made now, so that anyone who maps the file before this call ends finds it.
            self.share_file(&file)?;
        }
        if let Some(object) = self.run.objects.find(Key::File(file.status.id)) {
            self.hold_object(object);
        }
        call.traffic.source = Some(file);
        Ok(Verdict::Go)
    }

    pub fn conclude_mapping(&mut self, call: &Pending, result: i64) -> Result<()> {
        if failed(result) {
            if call.number == nr::mmap && !self.space.objects.is_empty() {
                self.leave_unmapped_objects();
            }
            return Ok(());
        }
        let result = result as u64;
        let [address, length, third, _, _, offset] = call.args;
        let range = pages(if call.number == nr::mmap { result } else { address }, length);
        let unshares = match call.number {
            nr::mmap | nr::munmap => self.space.maps_objects_in(&range),
            nr::mremap | nr::shmdt => !self.space.objects.is_empty(),
            _ => false,
        };
        match (call.number, effect_of(call.number, &call.args, result)) {
            (_, Some(Act::Map(map))) => match &call.traffic.source {
                Some(file) => match self.run.objects.find(Key::File(file.status.id)) {
                    Some(object) => self.map_object(Map { offset, path: file.path(), ..map }, object),
                    None => self.map_content(Map { offset, ..map }, file)?,
                },
                None if map.shared => {
                    let object = self.share_zeros(None, map.length)?;
                    self.map_object(map, object);
                }
                None => self.act(Act::Map(map)),
            },
            (_, Some(act)) => self.act(act),
            (nr::brk, _) => self.move_heap_end(result.next_multiple_of(PAGE)),
            (nr::shmat, _) => self.attach_segment(address as u32, result)?,
            (nr::shmdt, _) => {
                self.space.layout.attachment(address).iter().for_each(|part| self.act(Act::Unmap(span(part, 0))));
            }
            _ => {}
        }
        if matches!(call.number, nr::mmap | nr::mprotect) && third as i32 & PROT_EXEC != 0 {
            self.disarm_files(&range)?;
            self.watch_generated_code(&range)?;
        }
        if unshares {
            self.leave_unmapped_objects();
        }
        Ok(())
    }

    /// Logs a mapping of a file that nobody is changing.
    pub fn map_content(&mut self, map: Map, file: &Open) -> Result<()> {
        let (address, content) = (map.address, self.run.contents.snapshot(file)?);
        self.act(Act::Map(Map { content: content.hash.0.to_vec(), path: file.path(), ..map }));
        self.space.name_file(address, file.status.id);
        Ok(())
    }

    fn move_heap_end(&mut self, new: u64) {
        let old = std::mem::replace(&mut self.space.heap_end, new);
        if new > old {
            let protection = (PROT_READ | PROT_WRITE) as u32;
            self.act(Act::Map(Map { address: old, length: new - old, protection, ..Map::default() }));
        } else if new < old {
            self.act(Act::Unmap(span(&(new..old), 0)));
        }
    }

    fn attach_segment(&mut self, id: u32, address: u64) -> Result<()> {
        let areas = procfs::areas(self.task.tid)?;
        let area = areas.iter().find(|area| area.range.start == address);
        let area = area.ok_or_else(|| procfs::explain(self.task.tid, "find an attached segment", Errno::FAULT))?;
        let length = area.range.end - address;
        let object = match self.run.objects.find(Key::Segment(id)) {
            Some(object) => object,
            None => self.share_segment(id, area.range.clone())?,
        };
        self.map_object(
            Map { address, length, protection: area.protection as u32, shared: true, ..Map::default() },
            object,
        );
        Ok(())
    }
}
