//! The first event of a stream that exec has begun.
//!
//! Replay does not exec. The log describes the address space that the kernel built, and replay builds the same.

use std::fs::File;
use std::io;
use std::sync::Arc;

use cordon_abi::agent::{CODE, DATA, MONITOR_CALL, ZONE, ZONE_END};
use cordon_abi::{PAGE, nr};
use cordon_log::Content;
use cordon_log::schema::{Act, Begin, Map};
use cordon_monitor::arch::{CpuModel, RegistersExt, SYSCALL_BYTES};
use cordon_monitor::initial_stack::InitialStack;
use cordon_monitor::{Error, Result, seccomp};
use cordon_sys::seccomp::WITH_NOTIFIER;
use cordon_tracee::procfs::{self, Area, Status};
use cordon_tracee::{CALL_THEN_TRAP, Doing, Stopped, SyscallSite, Tid};
use libc::{MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use super::attributes::{log_directory, log_stack_limit};
use crate::code::traps;
use crate::current::Current;
use crate::files::contents::Contents;
use crate::files::inspect::look_up;
use crate::files::open_file::OpenFile;
use crate::files::outputs::Outputs;
use crate::lockstep::{Leader, Lockstep};
use crate::memory::mapping::map_content;
use crate::notices::board::Board;
use crate::notices::listener;
use crate::seccomp::{outer, program};
use crate::signal::actions::Actions;

/// What it takes to set a new program up for recording.
pub struct Exec<'a> {
    pub contents: &'a mut Contents,
    pub outputs: &'a mut Outputs,
    pub lockstep: &'a mut dyn Lockstep,
    pub cpu: &'a CpuModel,
    /// The agent's stored image, unless the recording is strict.
    pub agent: Option<Content>,
    /// Where the listener is to post its notices, if the run has witnesses.
    pub board: Option<Arc<Mutex<Board>>>,
}

impl Exec<'_> {
    /// Handles the end of an exec that succeeded.
    pub fn begin_stream(&mut self, current: &mut Current) -> Result<()> {
        if !current.stopped.registers.is_64_bit() {
            return Err(Error::Unrecordable("a 32-bit program was started"));
        }
        let (tid, from) = (current.tid(), current.space.exec_from);
        let program = open_program(tid)?;
        let areas = procfs::areas(tid)?;
        let stack = read_stack(current, &areas)?;
        let status = Status::of(tid)?;
        let script = match stack.script() {
            Some(name) => OpenFile::by_name(tid, None, name, true)?.map(|file| file.path()),
            None => None,
        };
        let script = script.filter(|script| *script != program.path()).unwrap_or_default();
        let begin = Begin { from, program: program.path(), argv: stack.argv(), umask: status.umask, script };
        current.event.act(Act::Begin(begin));
        log_stack_limit(current, self.lockstep)?;
        current.mark_at_event();
        self.install_zone(current, from == 0)?;
        if current.guard.is_present() {
            let dirty = current.space.dirty.start(&mut current.stopped, &current.task.pidfd)?.another();
            current.guard.started(&mut current.stopped, dirty);
        }
        self.log_areas(current, &areas, &program)?;

        // The guard may have changed the stack.
        let mut stack = read_stack(current, &areas)?;
        stack.hide(libc::AT_SYSINFO_EHDR);
        if self.cpu.is_baseline() {
            stack.hide(libc::AT_HWCAP2);
        }
        current.patch(stack.address(), stack.to_bytes())?;
        current.log_all_registers()?;
        log_directory(current)?;
        if from == 0 {
            look_up(current, 0)?;
            let files = [look_up(current, 1)?, look_up(current, 2)?];
            *self.outputs = Outputs::new(files.map(|file| file.map(|it| it.status)));
        }
        current.space.heap_end = procfs::initial_break(tid)?;
        current.task.signals.set_mask(current.stopped.signal_mask()?);
        current.task.actions = Actions::after_exec(&status);
        current.space.has_begun = true;
        self.lockstep.program_started(Leader::new(current), &program, &stack, self.contents)?;
        current.space.has_followers = self.lockstep.has_variants();
        Ok(())
    }

    /// Adds cordon's own part of the address space, and in the first process, the traps that all the others inherit.
    fn install_zone(&self, current: &mut Current, is_first: bool) -> Result<()> {
        let site = if is_first { SyscallSite::Unfiltered } else { SyscallSite::Filtered };
        let (stopped, memory) = (&mut current.stopped, &current.space.memory);
        // The first syscall has no instruction of its own yet, so it borrows the program's entry point.
        let entry = stopped.registers.ip();
        let borrowed = memory.code(entry, SYSCALL_BYTES as usize);
        memory.force(entry, &CALL_THEN_TRAP[..SYSCALL_BYTES as usize])?;
        map_zone(stopped, site(entry), ZONE, DATA, PROT_READ | PROT_EXEC)?;
        memory.force(entry, &borrowed)?;
        memory.force(MONITOR_CALL, &CALL_THEN_TRAP)?;
        map_zone(stopped, site(MONITOR_CALL), DATA, ZONE_END, PROT_READ | PROT_WRITE)?;

        if let Some(image) = self.agent {
            current.space.agent.install(memory)?;
            current.event.act(Act::write(CODE, image.whole()));
        }
        if is_first { self.install_filter(current) } else { Ok(()) }
    }

    fn install_filter(&self, current: &mut Current) -> Result<()> {
        outer::install_traps(current)?;
        let filter = program::build(self.agent.is_some(), self.lockstep.has_variants());
        let site = SyscallSite::Unfiltered(MONITOR_CALL);
        let mut install = |flags| seccomp::install(&mut current.stopped, &current.space.memory, site, &filter, flags);
        let Some(board) = self.board.clone() else { return install(0).map(drop) };
        let fd = match install(WITH_NOTIFIER) {
            // A task can have only one listener, and a container's may have come first. All then goes to the recorder.
            Err(Error::Tracee(cordon_tracee::Error::Io(_, cause))) if cause.kind() == io::ErrorKind::ResourceBusy => {
                return install(0).map(drop);
            }
            other => other?,
        };
        let notifier = pidfd_getfd(current.task.pidfd.get()?, fd as i32, PidfdGetfdFlags::empty());
        listener::start(notifier.doing("take a filter's notifications")?, board)?;
        Ok(current
            .stopped
            .checked_syscall(SyscallSite::Filtered(MONITOR_CALL), "close a descriptor", nr::close, &[fd])
            .map(drop)?)
    }

    /// Logs what the kernel has mapped.
    fn log_areas(&mut self, current: &mut Current, areas: &[Area], program: &OpenFile) -> Result<()> {
        let interpreter = open_interpreter(current.tid(), areas, program)?;
        for area in areas {
            let Area { range, protection, offset, .. } = area.clone();
            let length = range.end - range.start;
            let map = Map { address: range.start, length, protection: protection as u32, ..Map::default() };
            let file = interpreter.as_ref().filter(|(inode, _)| *inode == area.inode).map_or(program, |(_, file)| file);
            match (area.name.as_str(), (area.inode != 0).then_some(file)) {
                (_, Some(file)) => {
                    map_content(current, Map { offset, ..map }, file, self.contents)?;
                    if protection & PROT_WRITE != 0 {
                        // The kernel has zeroed what follows the data in its last page.
                        current.log_memory(range.end - PAGE, PAGE);
                    }
                    traps::disarm_files(current, &range, self.contents)?;
                }
                // A program can still find the vDSO through /proc, and finds it empty.
                ("[vdso]", _) => {
                    current.log_mapping(Act::Map(Map { protection: PROT_READ as u32, ..map }));
                    current.space.memory.force(range.start, &vec![0; length as usize])?;
                }
                (name, _) if name.starts_with("[vvar") || name == "[vsyscall]" => {}
                (name, _) => current.log_mapping(Act::Map(Map { grows_down: name == "[stack]", ..map })),
            }
        }
        Ok(())
    }
}

fn open_program(tid: Tid) -> Result<OpenFile> {
    match File::open(procfs::path(tid, "exe")) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !procfs::has_ended(tid)? => {
            Err(Error::Unrecordable("a program was started that you may run but not read"))
        }
        other => OpenFile::new(0, other.map_err(|cause| procfs::explain(tid, "open a program", cause))?),
    }
}

/// Opens the only other file that the kernel maps, if the program has one. Also returns the inode of its areas.
fn open_interpreter(tid: Tid, areas: &[Area], program: &OpenFile) -> Result<Option<(u64, OpenFile)>> {
    let mut files = areas.iter().filter(|area| area.inode != 0);
    let Some((one, other)) = files.next().and_then(|one| Some((one, files.find(|it| it.inode != one.inode)?))) else {
        return Ok(None);
    };
    let area = if procfs::is_mapped_as(&program.reopen()?, one.inode)? { other } else { one };
    if let Some(path) = procfs::mapped_path(tid, area)?
        && let Some(file) = OpenFile::by_name(tid, None, &path, true)?.filter(|file| file.status.is_regular())
        && procfs::is_mapped_as(&file.reopen()?, area.inode)?
    {
        return Ok(Some((area.inode, file)));
    }
    Err(Error::Unrecordable("a program was started whose ELF loader has been deleted or replaced"))
}

fn read_stack(current: &Current, areas: &[Area]) -> Result<InitialStack> {
    let address = current.stopped.registers.sp();
    let top = areas.iter().find(|area| area.range.contains(&address)).map_or(address, |area| area.range.end);
    let stack = InitialStack::parse(address, current.space.memory.bytes(address, top - address));
    Ok(stack.ok_or_else(|| procfs::explain(current.tid(), "read a new stack", Errno::FAULT))?)
}

fn map_zone(task: &mut Stopped, site: SyscallSite, start: u64, end: u64, protection: i32) -> Result<()> {
    let flags = (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE) as u64;
    if task.syscall(site, nr::mmap, &[start, end - start, protection as u64, flags, !0, 0])? as u64 != start {
        return Err(Error::Unrecordable("a program left no room for the recorder at address 0x70000000"));
    }
    Ok(())
}
