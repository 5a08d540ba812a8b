//! The answers to gdb's requests. Nothing can be written: the past is as it was.

use std::collections::BTreeMap;
use std::fs::File;

use cordon_replay::debugger::{Traps, Watch};
use gdbstub::common::{Signal, Tid};
use gdbstub::stub::MultiThreadStopReason as Stop;
use gdbstub::target::ext::auxv::AuxvOps;
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::*;
use gdbstub::target::ext::base::reverse_exec::*;
use gdbstub::target::ext::breakpoints::*;
use gdbstub::target::ext::exec_file::ExecFileOps;
use gdbstub::target::ext::host_io::HostIoOps;
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps, outputln};
use gdbstub::target::{Target, TargetError, TargetResult};

use super::registers::{Linux, Packed};
use super::session::{Move, Reason, Session};
use crate::{Error, Result};

/// The CPU has four debug registers, and one may be needed to find the way back to an earlier stop.
const MOST_WATCHES: usize = 3;

pub struct Debuggee {
    pub session: Session,
    breakpoints: Vec<u64>,
    /// Each watched range of gdb's, in the pieces that the CPU can watch.
    watches: Vec<(Watch, WatchKind)>,
    next: Move,
    /// The task that gdb last asked about. It does not say which one is to step backward, but is made to look at that
    /// first.
    selected: u32,
    pub files: BTreeMap<u32, File>,
    pub was_interrupted: bool,
    /// The latest stop was the signal that ended the process.
    has_died: bool,
}

impl Debuggee {
    pub fn new(session: Session) -> Self {
        Self {
            session,
            breakpoints: Vec::new(),
            watches: Vec::new(),
            next: Move::Continue,
            selected: 0,
            files: BTreeMap::new(),
            was_interrupted: false,
            has_died: false,
        }
    }

    /// Makes the move that gdb has asked for.
    pub fn go(&mut self) -> Result<Stop<u64>> {
        let traps = Traps { breakpoints: self.breakpoints.iter().copied().collect(), watches: distinct(&self.watches) };
        let (reason, task) = self.session.go(self.next, &traps)?;
        let tasks = self.session.timeline.view()?.tasks();
        let tid = thread(task.filter(|task| tasks.contains(task)).or(tasks.first().copied()).unwrap_or(0));
        self.selected = tid.get() as u32;
        let is_end = matches!(reason, Reason::End);
        let death = self.session.slice().fatal_signal().filter(|_| is_end && !self.has_died);
        (self.has_died, self.was_interrupted) = (is_end, matches!(reason, Reason::Interrupted));
        let signalled = |signal| Stop::SignalWithThread { tid, signal };
        Ok(match reason {
            Reason::Stepped => signalled(Signal::SIGTRAP),
            Reason::Breakpoint => Stop::SwBreak(tid),
            Reason::Watch(watch_hit) => {
                let kind =
                    self.watches.iter().find(|(it, _)| *it == watch_hit.watch).map_or(WatchKind::Write, |it| it.1);
                Stop::Watch { tid, kind, addr: watch_hit.watch.address }
            }
            Reason::Interrupted => signalled(Signal::SIGINT),
            Reason::Beginning => Stop::ReplayLog { tid: Some(tid), pos: ReplayLogPosition::Begin },
            Reason::End => match death.and_then(stopping_signal) {
                Some(signal) => signalled(signal),
                None => Stop::ReplayLog { tid: Some(tid), pos: ReplayLogPosition::End },
            },
        })
    }
}

fn thread(task: u32) -> Tid {
    Tid::new(task as usize).unwrap_or(Tid::MAX)
}

/// gdb's own number for a signal that may end a process.
fn stopping_signal(number: i32) -> Option<Signal> {
    Some(match number {
        libc::SIGBUS => Signal::SIGBUS,
        libc::SIGUSR1 => Signal::SIGUSR1,
        libc::SIGUSR2 => Signal::SIGUSR2,
        libc::SIGSYS => Signal::SIGSYS,
        libc::SIGXCPU | libc::SIGXFSZ => Signal(number as u8),
        // It passes over an alarm in silence, and takes a trap for its own.
        libc::SIGALRM | libc::SIGTRAP => return None,
        libc::SIGHUP..=libc::SIGTERM => Signal(number as u8),
        _ => return None,
    })
}

/// Aligned pieces that cover a range, or more than can be watched.
fn pieces(mut address: u64, length: u64, kind: WatchKind) -> impl Iterator<Item = (Watch, WatchKind)> {
    let end = address.saturating_add(length);
    let next = move || {
        let length = [8, 4, 2, 1].into_iter().find(|size| address.is_multiple_of(*size) && *size <= end - address)?;
        address += length;
        Some((Watch { address: address - length, length, reads: kind != WatchKind::Write }, kind))
    };
    std::iter::from_fn(next).take(MOST_WATCHES + 1)
}

fn distinct(watches: &[(Watch, WatchKind)]) -> Vec<Watch> {
    let is_first = |(index, (watch, _)): &(usize, &(Watch, _))| watches[..*index].iter().all(|(it, _)| it != watch);
    watches.iter().enumerate().filter(is_first).map(|(_, (watch, _))| *watch).collect()
}

fn remove_one<T: PartialEq>(all: &mut Vec<T>, one: &T) -> bool {
    all.iter().position(|it| it == one).map(|index| all.remove(index)).is_some()
}

/// Declares that the target has some of the protocol's extensions.
macro_rules! supports {
    ($($method:ident: $operations:ty,)*) => {
        $(fn $method(&mut self) -> Option<$operations> {
            Some(self)
        })*
    };
}
pub(super) use supports;

impl Target for Debuggee {
    type Arch = Linux;
    type Error = Error;

    fn base_ops(&mut self) -> BaseOps<'_, Linux, Error> {
        BaseOps::MultiThread(self)
    }

    supports! {
        support_breakpoints: BreakpointsOps<'_, Self>,
        support_auxv: AuxvOps<'_, Self>,
        support_exec_file: ExecFileOps<'_, Self>,
        support_host_io: HostIoOps<'_, Self>,
        support_monitor_cmd: MonitorCmdOps<'_, Self>,
    }
}

impl MultiThreadBase for Debuggee {
    fn read_registers(&mut self, packed: &mut Packed, tid: Tid) -> TargetResult<(), Self> {
        self.selected = tid.get() as u32;
        let view = self.session.timeline.view().map_err(TargetError::Fatal)?;
        let (general, extended) = view.registers(tid.get() as u32).map_err(|_| TargetError::NonFatal)?;
        *packed = Packed::new(&general, &extended);
        Ok(())
    }

    fn write_registers(&mut self, _: &Packed, _: Tid) -> TargetResult<(), Self> {
        Err(TargetError::Errno(libc::EROFS as u8))
    }

    fn read_addrs(&mut self, address: u64, buffer: &mut [u8], tid: Tid) -> TargetResult<usize, Self> {
        self.selected = tid.get() as u32;
        let bytes = self.session.timeline.view().map_err(TargetError::Fatal)?.memory().code(address, buffer.len());
        buffer[..bytes.len()].copy_from_slice(&bytes);
        if bytes.is_empty() { Err(TargetError::Errno(libc::EFAULT as u8)) } else { Ok(bytes.len()) }
    }

    fn write_addrs(&mut self, _: u64, bytes: &[u8], _: Tid) -> TargetResult<(), Self> {
        // gdb writes nothing, to find out how to write.
        if bytes.is_empty() { Ok(()) } else { Err(TargetError::Errno(libc::EROFS as u8)) }
    }

    fn list_active_threads(&mut self, visit: &mut dyn FnMut(Tid)) -> Result<()> {
        for task in self.session.timeline.view()?.tasks() {
            visit(thread(task));
        }
        Ok(())
    }

    supports! { support_resume: MultiThreadResumeOps<'_, Self>, }
}

impl MultiThreadResume for Debuggee {
    fn resume(&mut self) -> Result<()> {
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Result<()> {
        self.next = Move::Continue;
        Ok(())
    }

    /// Which threads run, and which signals they get, is in the recording.
    fn set_resume_action_continue(&mut self, _: Tid, _: Option<Signal>) -> Result<()> {
        Ok(())
    }

    supports! {
        support_single_step: MultiThreadSingleStepOps<'_, Self>,
        support_scheduler_locking: MultiThreadSchedulerLockingOps<'_, Self>,
        support_reverse_step: ReverseStepOps<'_, Tid, Self>,
        support_reverse_cont: ReverseContOps<'_, Tid, Self>,
    }
}

impl MultiThreadSingleStep for Debuggee {
    fn set_resume_action_step(&mut self, tid: Tid, _: Option<Signal>) -> Result<()> {
        self.next = Move::Step { task: tid.get() as u32, alone: false };
        Ok(())
    }
}

impl MultiThreadSchedulerLocking for Debuggee {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<()> {
        if let Move::Step { alone, .. } = &mut self.next {
            *alone = true;
        }
        Ok(())
    }
}

impl ReverseStep<Tid> for Debuggee {
    fn reverse_step(&mut self, _: Tid) -> Result<()> {
        self.next = Move::ReverseStep { task: self.selected };
        Ok(())
    }
}

impl ReverseCont<Tid> for Debuggee {
    fn reverse_cont(&mut self) -> Result<()> {
        self.next = Move::ReverseContinue;
        Ok(())
    }
}

impl Breakpoints for Debuggee {
    supports! {
        support_sw_breakpoint: SwBreakpointOps<'_, Self>,
        support_hw_breakpoint: HwBreakpointOps<'_, Self>,
        support_hw_watchpoint: HwWatchpointOps<'_, Self>,
    }
}

impl SwBreakpoint for Debuggee {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.breakpoints.push(address);
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(remove_one(&mut self.breakpoints, &address))
    }
}

impl HwBreakpoint for Debuggee {
    fn add_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.add_sw_breakpoint(address, kind)
    }

    fn remove_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.remove_sw_breakpoint(address, kind)
    }
}

impl HwWatchpoint for Debuggee {
    fn add_hw_watchpoint(&mut self, address: u64, length: u64, kind: WatchKind) -> TargetResult<bool, Self> {
        let all = Vec::from_iter(self.watches.iter().copied().chain(pieces(address, length, kind)));
        let fits = distinct(&all).len() <= MOST_WATCHES && address.saturating_add(length) < 0x7fff_ffff_f000;
        if fits {
            self.watches = all;
        }
        Ok(fits)
    }

    fn remove_hw_watchpoint(&mut self, address: u64, length: u64, kind: WatchKind) -> TargetResult<bool, Self> {
        Ok(pieces(address, length, kind).all(|piece| remove_one(&mut self.watches, &piece)))
    }
}

impl MonitorCmd for Debuggee {
    fn handle_monitor_cmd(&mut self, command: &[u8], mut out: ConsoleOutput<'_>) -> Result<()> {
        match command.trim_ascii() {
            b"event" => outputln!(out, "Process {}, after event {}.", self.session.slice().pid, self.session.event()),
            _ => outputln!(out, "The only command is `monitor event`, which says where in the recording this is."),
        }
        Ok(())
    }
}
