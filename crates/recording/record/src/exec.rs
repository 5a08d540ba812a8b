//! Exec, which ends a task in one stream and begins another.
//!
//! Replay does not exec. The log describes the address space that the kernel built, and replay builds the same.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::rc::Rc;

use cordon_abi::agent::{CODE, DATA, MONITOR_CALL, ZONE, ZONE_END};
use cordon_abi::{PAGE, Shape, nr};
use cordon_log::schema::{Act, Begin, Map};
use cordon_sys::file_handle::same_inode;
use cordon_tracee::Register::{Cs, Rip, Rsp};
use cordon_tracee::procfs::{self, Area, Status};
use cordon_tracee::{CALL_THEN_TRAP, Registers, Stopped, SyscallSite, Tid, Until};
use libc::{MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::actions::Actions;
use super::calls::Pending;
use super::descriptors::Open;
use super::space::Space;
use super::step::{Next, Step};
use super::task::Task;
use super::{Recorder, Stream, agent, filter};
use crate::filters::Filters;
use cordon_monitor::initial_stack::InitialStack;
use cordon_monitor::{Error, Result, now};

impl Recorder<'_> {
    pub fn adopt_first(&mut self, stopped: Stopped) -> Result<()> {
        let filters = Filters::new(self.surroundings.seccomp_filter());
        self.adopt(stopped, filters, 0)
    }

    /// The task that was `former` has a new program, and the id of its process's first thread.
    pub fn executed(&mut self, stopped: Stopped, former: Tid) -> Result<()> {
        if former != stopped.tid() {
            self.retire(stopped.tid(), Some(0));
        }
        let old = self.retire(former, None).ok_or(cordon_tracee::Error::Gone)?;
        self.adopt(stopped, old.filters, old.stream)
    }

    fn adopt(&mut self, stopped: Stopped, filters: Filters, from: Stream) -> Result<()> {
        let (tid, stream) = (stopped.tid(), self.new_stream());
        let mut task = Task::new(tid, stream, filters)?;
        // The kernel has yet to return from the call.
        task.call = Some(Pending::new(nr::execve, [from.into(), 0, 0, 0, 0, 0], Shape::PLAIN));
        self.turns.add(task.member(), None, now());
        self.turns.of(stream).holders.push(tid);
        self.spaces.insert(stream, Space::new(stream, tid));
        self.tasks.insert(tid, task);
        Ok(stopped.resume(Until::Syscall)?)
    }
}

impl Step<'_, '_> {
    /// At the end of an exec that succeeded.
    pub fn begin_image(&mut self, exec: &Pending) -> Result<Next> {
        if self.stopped.registers[Cs] != Registers::LONG_MODE {
            return Err(Error::Unrecordable("a 32-bit program was started"));
        }
        let (tid, from) = (self.task.tid, exec.args[0] as Stream);
        let program = match File::open(procfs::path(tid, "exe")) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !procfs::has_ended(tid)? => {
                return Err(Error::Unrecordable("a program was started that you may run but not read"));
            }
            other => Open::new(0, other.map_err(|cause| procfs::explain(tid, "open a program", cause))?)?,
        };
        let areas = procfs::areas(tid)?;
        let start = self.start(&areas)?;
        let (status, argv) = (Status::of(tid)?, start.argv());
        let script = start.script().map_or(Ok(None), |name| self.open_named(None, name, true))?.map(|file| file.path());
        let script = script.filter(|script| *script != program.path()).unwrap_or_default();
        self.event.act(Act::Begin(Begin { from, program: program.path(), argv, umask: status.umask, script }));
        self.log_stack_limit()?;
        self.settle_here();
        self.furnish(from == 0)?;
        self.tell_of_start()?;
        self.log_areas(&areas, &program)?;

        let mut start = self.start(&areas)?;
        start.hide(libc::AT_SYSINFO_EHDR);
        if self.run.processor.is_baseline() {
            start.hide(libc::AT_HWCAP2);
        }
        self.patch(start.address(), start.to_bytes())?;
        self.log_all_registers()?;
        self.note_directory()?;
        if from == 0 {
            self.find_outputs()?;
        }
        self.space.heap_end = procfs::initial_break(tid)?;
        self.task.signal_mask = self.stopped.signal_mask()?;
        self.task.actions = Rc::new(RefCell::new(Actions::after_exec(&status)));
        self.space.begun = true;
        self.begin_followers(&program, &start, from == 0)?;
        Ok(Next::Proceed)
    }

    fn start(&self, areas: &[Area]) -> Result<InitialStack> {
        let address = self.stopped.registers[Rsp];
        let top = areas.iter().find(|area| area.range.contains(&address)).map_or(address, |area| area.range.end);
        Ok(InitialStack::parse(address, self.space.memory.bytes(address, top - address))
            .ok_or_else(|| procfs::explain(self.task.tid, "read a new stack", rustix::io::Errno::FAULT))?)
    }

    /// Adds cordon's own part of the address space, and in the first process, the traps that all the others inherit.
    fn furnish(&mut self, is_first: bool) -> Result<()> {
        let gate = if is_first { SyscallSite::Unfiltered } else { SyscallSite::Filtered };
        let flags = (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE) as u64;
        let map = |stopped: &mut Stopped, at, start: u64, end: u64, protection: i32| match stopped.syscall(
            gate(at),
            nr::mmap,
            &[start, end - start, protection as u64, flags, !0, 0],
        )? {
            placed if placed as u64 == start => Ok(()),
            _ => Err(Error::Unrecordable("a program left no room for the recorder at address 0x70000000")),
        };
        // The first call has no instruction of its own yet, so it borrows the program's entry point.
        let entry = self.stopped.registers[Rip];
        let borrowed = self.space.memory.code(entry, 2);
        self.space.memory.force(entry, &CALL_THEN_TRAP[..2])?;
        map(&mut self.stopped, entry, ZONE, DATA, PROT_READ | PROT_EXEC)?;
        self.space.memory.force(entry, &borrowed)?;
        self.space.memory.force(MONITOR_CALL, &CALL_THEN_TRAP)?;
        map(&mut self.stopped, MONITOR_CALL, DATA, ZONE_END, PROT_READ | PROT_WRITE)?;

        if let Some(image) = self.run.agent {
            self.space.memory.force(CODE, agent::IMAGE)?;
            self.event.act(Act::write(CODE, image.whole()));
            self.space.agent.present = true;
        }
        if is_first {
            let program = filter::program(self.run.agent.is_some(), self.run.company.is_some());
            cordon_monitor::seccomp::install(&mut self.stopped, &self.space.memory, gate(MONITOR_CALL), &program)?;
        }
        Ok(())
    }

    fn log_areas(&mut self, areas: &[Area], program: &Open) -> Result<()> {
        // The only other file that the kernel maps is the program's interpreter.
        let other = areas.iter().find(|area| area.inode != 0 && !same_inode(area.inode, program.status.id.inode));
        let interpreter = other.map_or(Ok(None), |area| self.open_named(None, area.name.as_ref(), true))?;
        let interpreter = interpreter.filter(|file| file.status.is_regular());
        let files = Vec::from_iter([program].into_iter().chain(&interpreter));
        for area in areas {
            let Area { range, protection, offset, .. } = area.clone();
            let length = range.end - range.start;
            let mut map = Map { address: range.start, length, protection: protection as u32, ..Map::default() };
            match (area.name.as_str(), files.iter().find(|file| same_inode(file.status.id.inode, area.inode))) {
                (_, Some(file)) => {
                    self.map_content(Map { offset, ..map }, file)?;
                    if protection & PROT_WRITE != 0 {
                        // The kernel has zeroed what follows the data in its last page.
                        self.log_memory(range.end - PAGE, PAGE);
                    }
                    self.disarm_files(&range)?;
                }
                // A program can still find the vDSO through /proc, but without its header will not use it.
                ("[vdso]", _) => {
                    self.act(Act::Map(Map { length: PAGE, protection: PROT_READ as u32, ..map }));
                    self.space.memory.force(range.start, &[0; PAGE as usize])?;
                }
                (name, _) if name.starts_with("[vvar") || name == "[vsyscall]" => {}
                (name, _) => {
                    map.grows_down = name == "[stack]";
                    self.act(Act::Map(map));
                    if area.inode != 0 {
                        // A file that has no name any more.
                        self.event.act(Act::write(range.start, self.space.memory.code(range.start, length as usize)));
                    }
                }
            }
        }
        Ok(())
    }
}
