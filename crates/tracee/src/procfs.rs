//! What /proc says of a task.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

use crate::{Doing, Error, Result, Tid, signal_bit};

pub fn path(tid: Tid, name: &str) -> PathBuf {
    format!("/proc/{tid}/{name}").into()
}

pub fn open(tid: Tid, name: &str, options: &OpenOptions) -> Result<File> {
    match options.open(path(tid, name)) {
        Err(_) if has_ended(tid) => Err(Error::Gone),
        other => other.doing("look at a process in /proc"),
    }
}

fn text(tid: Tid, name: &str) -> Result<String> {
    let mut bytes = Vec::with_capacity(8192);
    open(tid, name, File::options().read(true))?.take(u64::MAX).read_to_end(&mut bytes).doing("read /proc")?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The fields of `stat` after the task's name, which is the program's to choose.
fn stat_fields(tid: Tid) -> Vec<String> {
    let stat = std::fs::read(path(tid, "stat")).unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(") ").map(|(_, fields)| fields.split(' ').map(str::to_owned).collect()).unwrap_or_default()
}

/// Whether the task has let go of its memory for good.
pub fn has_ended(tid: Tid) -> bool {
    matches!(stat_fields(tid).first().map(String::as_str), None | Some("Z" | "X"))
}

/// How much processor time the task's process has used.
pub fn processor_time(tid: Tid) -> std::time::Duration {
    let ticks: u64 = stat_fields(tid).iter().skip(11).take(2).filter_map(|field| field.parse::<u64>().ok()).sum();
    std::time::Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

/// The device number of the task's controlling terminal, or 0.
pub fn terminal(tid: Tid) -> u64 {
    stat_fields(tid).get(4).and_then(|field| field.parse().ok()).unwrap_or(0)
}

pub fn last_processor(tid: Tid) -> Option<usize> {
    stat_fields(tid).get(36)?.parse().ok()
}

/// Where the heap starts.
pub fn initial_break(tid: Tid) -> Result<u64> {
    stat_fields(tid).get(44).and_then(|field| field.parse().ok()).ok_or(Error::Gone)
}

/// The soft limit on the size of the stack.
pub fn stack_limit(tid: Tid) -> Result<u64> {
    let limits = text(tid, "limits")?;
    let line = limits.lines().find_map(|line| line.strip_prefix("Max stack size")).ok_or(Error::Gone)?;
    Ok(line.split_whitespace().next().and_then(|limit| limit.parse().ok()).unwrap_or(u64::MAX))
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    /// The process, as the tracer sees it.
    pub process: i32,
    /// The process and the thread, as they see themselves.
    pub inner_pid: u32,
    pub inner_tid: u32,
    pub umask: u32,
    pub seccomp_filters: u32,
    ignored: u64,
    caught: u64,
    pending: u64,
    blocked: u64,
}

impl Status {
    pub fn of(tid: Tid) -> Result<Self> {
        let mut status = Self::default();
        for (name, value) in text(tid, "status")?.lines().filter_map(|line| line.split_once(':')) {
            let last = || value.split_whitespace().next_back().unwrap_or_default();
            match name {
                "Tgid" => status.process = last().parse().unwrap_or(0),
                "NStgid" => status.inner_pid = last().parse().unwrap_or(0),
                "NSpid" => status.inner_tid = last().parse().unwrap_or(0),
                "Umask" => status.umask = u32::from_str_radix(last(), 8).unwrap_or(0),
                "Seccomp_filters" => status.seccomp_filters = last().parse().unwrap_or(0),
                "SigIgn" => status.ignored = u64::from_str_radix(last(), 16).unwrap_or(0),
                "SigCgt" => status.caught = u64::from_str_radix(last(), 16).unwrap_or(0),
                "SigPnd" | "ShdPnd" => status.pending |= u64::from_str_radix(last(), 16).unwrap_or(0),
                "SigBlk" => status.blocked = u64::from_str_radix(last(), 16).unwrap_or(0),
                _ => {}
            }
        }
        if status.inner_tid == 0 { Err(Error::Gone) } else { Ok(status) }
    }

    pub fn catches(&self, signal: i32) -> bool {
        self.caught & signal_bit(signal) != 0
    }

    /// The signals that are pending, and that the task does not block.
    pub fn due(&self) -> impl Iterator<Item = i32> {
        (1..=64).filter(|signal| self.pending & !self.blocked & signal_bit(*signal) != 0)
    }

    /// Whether the signal has no effect, by the program's choice or by default.
    pub fn ignores(&self, signal: i32) -> bool {
        let by_default = matches!(signal, libc::SIGCHLD | libc::SIGURG | libc::SIGWINCH | libc::SIGCONT);
        self.ignored & signal_bit(signal) != 0 || by_default && !self.catches(signal)
    }
}

/// A line of `maps`.
#[derive(Clone, Debug)]
pub struct Area {
    pub range: Range<u64>,
    pub protection: i32,
    pub offset: u64,
    pub inode: u64,
    /// Lossy, and the program's to choose: for telling `[stack]` from `[vdso]`, not for opening.
    pub name: String,
}

pub fn areas(tid: Tid) -> Result<Vec<Area>> {
    let areas: Option<Vec<Area>> = text(tid, "maps")?.lines().map(parse_area).collect();
    match areas {
        Some(areas) if areas.is_empty() => Err(Error::Gone),
        areas => areas.ok_or(io::ErrorKind::InvalidData).doing("read a process's mappings"),
    }
}

fn parse_area(line: &str) -> Option<Area> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let rights = fields.next()?.bytes().zip([libc::PROT_READ, libc::PROT_WRITE, libc::PROT_EXEC]);
    Some(Area {
        range: hex(start)?..hex(end)?,
        protection: rights.filter(|(letter, _)| *letter != b'-').map(|(_, right)| right).sum(),
        offset: hex(fields.next()?)?,
        inode: fields.nth(1)?.parse().ok()?,
        name: fields.next().unwrap_or_default().trim_start().to_owned(),
    })
}
