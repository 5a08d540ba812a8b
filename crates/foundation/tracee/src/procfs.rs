//! What /proc says of a task.
//!
//! `status` and `maps` are parsed here and not by `procfs_core`. They are read at each signal, fork and audit, where
//! its table of every line would be felt, and it rejects either file if a name in it is not UTF-8.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cordon_sys::file_handle::same_inode;
use cordon_sys::shared_bytes::SharedBytes;
use procfs_core::FromRead;
use procfs_core::process::{Limit, LimitValue, Limits, Stat};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::process::test_kill_process;

use crate::{Doing, Error, Result, Tid, if_alive, is_shortage, signal_bit};

pub fn path(tid: Tid, name: &str) -> PathBuf {
    format!("/proc/{tid}/{name}").into()
}

/// The error for a failure to look at a task: [`Error::Gone`] only if the kernel confirms that it has no memory left.
///
/// The failure alone does not tell. A task that is ending gives ENOENT, EACCES or an empty file, and so can a live one.
pub fn explain(tid: Tid, action: &'static str, cause: impl Into<io::Error>) -> Error {
    match stat(tid).map(|stat| stat.vsize) {
        Ok(0) | Err(Error::Gone) => Error::Gone,
        _ => Error::Io(action, cause.into()),
    }
}

pub fn open(tid: Tid, name: &str, options: &OpenOptions) -> Result<File> {
    options.open(path(tid, name)).map_err(|cause| explain(tid, "look at a process in /proc", cause))
}

pub fn read(tid: Tid, name: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8192);
    open(tid, name, File::options().read(true))?.take(u64::MAX).read_to_end(&mut bytes).doing("read /proc")?;
    Ok(bytes)
}

pub fn text(tid: Tid, name: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&read(tid, name)?).into_owned())
}

/// Where one of the task's links leads. `None` for a descriptor that is not open, or a path that is too long to tell.
pub fn link(tid: Tid, name: &str) -> Result<Option<PathBuf>> {
    match std::fs::read_link(path(tid, name)) {
        Ok(target) => Ok(Some(target)),
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::ENOENT | libc::ENAMETOOLONG)) => Ok(None),
        Err(cause) => Err(explain(tid, "read a process's link in /proc", cause)),
    }
}

/// Opens a path in the task's view of the files, for looking and not for reading. The inner error is the file system's
/// answer about that path.
pub fn resolve(tid: Tid, name: &Path, follow: bool, how: ResolveFlags) -> Result<rustix::io::Result<File>> {
    const ACTION: &str = "look for a file in the box";
    const MAX_ATTEMPTS: usize = 10_000;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(path(tid, "root"), flags, Mode::empty()).map_err(|it| explain(tid, ACTION, it))?;
    let flags = if follow { flags } else { flags | OFlags::NOFOLLOW };
    for _ in 0..MAX_ATTEMPTS {
        match openat2(&root, name, flags, Mode::empty(), how | ResolveFlags::IN_ROOT) {
            // The kernel gives up on a `..` if anything on the host is renamed meanwhile.
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(cause) if is_shortage(&cause.into()) => return Err(cause).doing(ACTION),
            answer => return Ok(answer.map(File::from)),
        }
    }
    Err(Errno::AGAIN).doing(ACTION)
}

/// Reads the task's `stat`. The name in it is the program's to choose, so the parser takes it as bytes, up to the last
/// `)`.
fn stat(tid: Tid) -> Result<Stat> {
    const ACTION: &str = "read a task's state in /proc";
    let bytes = match std::fs::read(path(tid, "stat")) {
        // /proc may be mounted so as to hide a task that is there.
        Err(_) if test_kill_process(tid.as_pid()) == Err(Errno::SRCH) => return Err(Error::Gone),
        other => other.doing(ACTION)?,
    };
    Stat::from_read(&bytes[..]).map_err(io::Error::other).doing(ACTION)
}

/// Returns whether the task has let go of its memory for good.
pub fn has_ended(tid: Tid) -> Result<bool> {
    Ok(if_alive(stat(tid))?.is_none_or(|stat| matches!(stat.state, 'Z' | 'X')))
}

/// Returns whether the task waits in the kernel for something that may never come.
pub fn is_asleep(tid: Tid) -> Result<bool> {
    Ok(stat(tid)?.state == 'S')
}

/// Returns whether the task is running, or waits only for a processor or a disk.
pub fn is_busy(tid: Tid) -> Result<bool> {
    Ok(if_alive(stat(tid))?.is_some_and(|stat| matches!(stat.state, 'R' | 'D')))
}

/// Returns how much CPU time the task's process has used.
pub fn cpu_time(tid: Tid) -> Result<Duration> {
    let stat = stat(tid)?;
    Ok(Duration::from_millis((stat.utime + stat.stime) * 1000 / rustix::param::clock_ticks_per_second()))
}

/// Returns the device number of the task's controlling terminal, or 0.
pub fn terminal(tid: Tid) -> Result<u64> {
    // The kernel prints it with a sign.
    Ok(u64::from(stat(tid)?.tty_nr as u32))
}

/// Returns the CPU on which the task last ran.
pub fn last_cpu(tid: Tid) -> Result<usize> {
    let cpu = stat(tid)?.processor.and_then(|cpu| usize::try_from(cpu).ok());
    cpu.ok_or(io::ErrorKind::InvalidData).doing("find a task's CPU")
}

/// Returns where the heap starts.
pub fn initial_break(tid: Tid) -> Result<u64> {
    // The kernel shows 0 to a reader that may not know.
    let address = stat(tid)?.start_brk.filter(|address| *address != 0);
    address.ok_or_else(|| explain(tid, "find a process's heap", Errno::ACCESS))
}

/// Returns the soft limit on the size of the stack.
pub fn stack_limit(tid: Tid) -> Result<u64> {
    soft_limit(tid, |limits| limits.max_stack_size)
}

/// Returns the soft limit on the size of the address space.
pub fn address_space_limit(tid: Tid) -> Result<u64> {
    soft_limit(tid, |limits| limits.max_address_space)
}

fn soft_limit(tid: Tid, which: impl FnOnce(Limits) -> Limit) -> Result<u64> {
    let limits = Limits::from_read(&read(tid, "limits")?[..]);
    let limits = limits.map_err(|cause| explain(tid, "read a process's limits", io::Error::other(cause)))?;
    Ok(match which(limits).soft_limit {
        LimitValue::Unlimited => u64::MAX,
        LimitValue::Value(bytes) => bytes,
    })
}

/// The few lines of `status` that a tracer needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    /// The process, as the tracer sees it.
    pub process: i32,
    /// The process and the thread, as the box sees them.
    pub inner_pid: u32,
    pub inner_tid: u32,
    pub inner_group: u32,
    /// The thread as it sees itself, which differs in a PID namespace that the box has made.
    pub own_tid: u32,
    pub umask: u32,
    pub seccomp_filters: u32,
    ignored: u64,
    caught: u64,
    pending: u64,
    blocked: u64,
}

impl Status {
    pub fn of(tid: Tid) -> Result<Self> {
        let status = Self::parse(&text(tid, "status")?);
        status.ok_or_else(|| explain(tid, "read a task's status", io::ErrorKind::InvalidData))
    }

    fn parse(text: &str) -> Option<Self> {
        let mut status = Self::default();
        for (name, value) in text.lines().filter_map(|line| line.split_once(':')) {
            let last = || value.split_whitespace().next_back();
            // The first id is the tracer's, and each further one that of a namespace within.
            let in_box = || value.split_whitespace().take(2).last();
            let signals = || u64::from_str_radix(last()?, 16).ok();
            match name {
                "Tgid" => status.process = last()?.parse().ok()?,
                "NStgid" => status.inner_pid = in_box()?.parse().ok()?,
                "NSpid" => (status.inner_tid, status.own_tid) = (in_box()?.parse().ok()?, last()?.parse().ok()?),
                "NSpgid" => status.inner_group = in_box()?.parse().ok()?,
                "Umask" => status.umask = u32::from_str_radix(last()?, 8).ok()?,
                "Seccomp_filters" => status.seccomp_filters = last()?.parse().ok()?,
                "SigIgn" => status.ignored = signals()?,
                "SigCgt" => status.caught = signals()?,
                "SigPnd" | "ShdPnd" => status.pending |= signals()?,
                "SigBlk" => status.blocked = signals()?,
                _ => {}
            }
        }
        // A task that is being reaped has no ids.
        (status.process != 0 && status.inner_tid != 0).then_some(status)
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
    let areas = areas.filter(|areas| !areas.is_empty());
    areas.ok_or_else(|| explain(tid, "read a process's mappings", io::ErrorKind::InvalidData))
}

/// The path of the file that `area` maps, exactly.
pub fn mapped_path(tid: Tid, area: &Area) -> Result<Option<PathBuf>> {
    link(tid, &format!("map_files/{:x}-{:x}", area.range.start, area.range.end))
}

/// Whether `file`, which is open for reading, is the one that an [`Area`] with this `inode` maps.
pub fn is_mapped_as(file: &File, inode: u64) -> Result<bool> {
    const ACTION: &str = "look at a mapped file";
    let status = file.metadata().doing(ACTION)?;
    if same_inode(status.ino(), inode) {
        return Ok(true);
    }
    if status.len() == 0 {
        return Ok(false);
    }
    // Before Linux 6.8, `maps` gives the inode of an overlay's copy of a file, and `stat` that of the original.
    let own = SharedBytes::map(file).doing(ACTION)?;
    let areas = areas(Tid(rustix::thread::gettid().as_raw_pid()))?;
    Ok(areas.iter().any(|area| area.range.contains(&own.address()) && area.inode == inode))
}

/// The offset and flags of one of the task's descriptors.
pub fn descriptor_state(tid: Tid, fd: u32) -> Result<(u64, OFlags)> {
    let text = text(tid, &format!("fdinfo/{fd}"))?;
    let field = |name, radix| {
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        u64::from_str_radix(value.trim(), radix).ok()
    };
    let state = field("pos:", 10).zip(field("flags:", 8));
    let (offset, flags) = state.ok_or_else(|| explain(tid, "look at a descriptor", io::ErrorKind::InvalidData))?;
    Ok((offset, OFlags::from_bits_retain(flags as u32) - OFlags::CLOEXEC))
}

/// The task's `pagemap`.
pub(crate) fn pagemap(tid: Tid) -> Result<File> {
    let file = open(tid, "pagemap", File::options().read(true))?;
    // Older kernels open it even for a task that has no memory, and it is then empty.
    match file.read_at(&mut [0; 8], 0).doing("read a process's page map")? {
        0 => Err(Error::Gone),
        _ => Ok(file),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostile_name_cannot_make_a_task_look_ended_or_unreadable() {
        let look = || {
            rustix::thread::set_name(c"\xff) Z 0 (\nTgid: 0").unwrap();
            let tid = Tid(rustix::thread::gettid().as_raw_pid());
            assert!(!has_ended(tid).unwrap());
            assert!(matches!(explain(tid, "look", Errno::IO), Error::Io(..)));
            assert_eq!(Status::of(tid).unwrap().process as u32, std::process::id());
            assert!(initial_break(tid).unwrap() > 0 && stack_limit(tid).unwrap() > 0);
        };
        std::thread::spawn(look).join().unwrap();
    }

    #[test]
    fn a_task_is_gone_from_its_end_on() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        let tid = Tid(child.id() as i32);
        let ended = rustix::process::WaitIdOptions::EXITED | rustix::process::WaitIdOptions::NOWAIT;
        rustix::process::waitid(rustix::process::WaitId::Pid(tid.as_pid()), ended).unwrap();
        assert!(has_ended(tid).unwrap() && matches!(areas(tid), Err(Error::Gone)));
        child.wait().unwrap();
        assert!(has_ended(tid).unwrap() && matches!(stack_limit(tid), Err(Error::Gone)));
    }
}
