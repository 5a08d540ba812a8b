//! What /proc says of a task.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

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
    match Stat::of(tid).and_then(|stat| stat.field::<u64>(Stat::MEMORY_SIZE)) {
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
    const MOST_ATTEMPTS: usize = 10_000;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(path(tid, "root"), flags, Mode::empty()).map_err(|it| explain(tid, ACTION, it))?;
    let flags = if follow { flags } else { flags | OFlags::NOFOLLOW };
    for _ in 0..MOST_ATTEMPTS {
        match openat2(&root, name, flags, Mode::empty(), how | ResolveFlags::IN_ROOT) {
            // The kernel gives up on a `..` if anything on the host is renamed meanwhile.
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(cause) if is_shortage(&cause.into()) => return Err(cause).doing(ACTION),
            answer => return Ok(answer.map(File::from)),
        }
    }
    Err(Errno::AGAIN).doing(ACTION)
}

/// The fields of `stat` after the task's name, which is the program's to choose.
struct Stat(Vec<String>);

impl Stat {
    // As proc(5) counts them.
    const STATE: usize = 3;
    const TERMINAL: usize = 7;
    const USER_TIME: usize = 14;
    const SYSTEM_TIME: usize = 15;
    const MEMORY_SIZE: usize = 23;
    const PROCESSOR: usize = 39;
    const INITIAL_BREAK: usize = 47;

    fn of(tid: Tid) -> Result<Self> {
        let stat = match std::fs::read(path(tid, "stat")) {
            // /proc may be mounted so as to hide a task that is there.
            Err(_) if test_kill_process(tid.as_pid()) == Err(Errno::SRCH) => return Err(Error::Gone),
            other => other.doing("read a task's state in /proc")?,
        };
        let stat = String::from_utf8_lossy(&stat);
        let fields = stat.rsplit_once(") ").into_iter().flat_map(|(_, fields)| fields.split_whitespace());
        Ok(Self(fields.map(str::to_owned).collect()))
    }

    fn field<T: FromStr>(&self, number: usize) -> Result<T> {
        let value = self.0.get(number - Self::STATE).and_then(|field| field.parse().ok());
        value.ok_or(io::ErrorKind::InvalidData).doing("read a task's state in /proc")
    }
}

/// Whether the task has let go of its memory for good.
pub fn has_ended(tid: Tid) -> Result<bool> {
    let state = if_alive(Stat::of(tid).and_then(|stat| stat.field(Stat::STATE)))?;
    Ok(matches!(state, None | Some('Z' | 'X')))
}

/// How much processor time the task's process has used.
pub fn cpu_time(tid: Tid) -> Result<Duration> {
    let stat = Stat::of(tid)?;
    let ticks = stat.field::<u64>(Stat::USER_TIME)? + stat.field::<u64>(Stat::SYSTEM_TIME)?;
    Ok(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
}

/// The device number of the task's controlling terminal, or 0.
pub fn terminal(tid: Tid) -> Result<u64> {
    // The kernel prints it with a sign.
    Ok(u64::from(Stat::of(tid)?.field::<i32>(Stat::TERMINAL)? as u32))
}

pub fn last_cpu(tid: Tid) -> Result<usize> {
    Stat::of(tid)?.field(Stat::PROCESSOR)
}

/// Where the heap starts.
pub fn initial_break(tid: Tid) -> Result<u64> {
    match Stat::of(tid)?.field(Stat::INITIAL_BREAK)? {
        0 => Err(explain(tid, "find a process's heap", Errno::ACCESS)),
        address => Ok(address),
    }
}

/// The soft limit on the size of the stack.
pub fn stack_limit(tid: Tid) -> Result<u64> {
    let limits = text(tid, "limits")?;
    let soft = limits.lines().find_map(|line| line.strip_prefix("Max stack size")?.split_whitespace().next());
    let soft = soft.and_then(|soft| if soft == "unlimited" { Some(u64::MAX) } else { soft.parse().ok() });
    soft.ok_or_else(|| explain(tid, "read a process's limits", io::ErrorKind::InvalidData))
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    /// The process, as the tracer sees it.
    pub process: i32,
    /// The process and the thread, as they see themselves.
    pub inner_pid: u32,
    pub inner_tid: u32,
    pub inner_group: u32,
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
            let signals = || u64::from_str_radix(last()?, 16).ok();
            match name {
                "Tgid" => status.process = last()?.parse().ok()?,
                "NStgid" => status.inner_pid = last()?.parse().ok()?,
                "NSpid" => status.inner_tid = last()?.parse().ok()?,
                "NSpgid" => status.inner_group = last()?.parse().ok()?,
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
