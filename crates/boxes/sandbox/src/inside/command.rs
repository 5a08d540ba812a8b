//! Starting a command as its caller would have.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_base::status::OWN_ERROR;
use cordon_base::{Context, Diagnostic, Result, os_text};
use cordon_sys::exec::{Exec, JobSetup, SpawnError};
use cordon_sys::process::{Child, fork};
use cordon_sys::signals::{Signal, SignalSet};
use rustix::fs::Mode;
use rustix::process::{DumpableBehavior, Resource, Rlimit, chdir, getrlimit, set_dumpable_behavior, setrlimit, umask};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

use super::{prelude, windows};
use crate::channel::Channel;
use crate::confine::Confinement;

/// A command, and what it inherits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    #[serde(with = "os_text::list")]
    pub argv: Vec<OsString>,
    /// What to execute, or empty for `argv[0]`.
    #[serde(default, with = "os_text")]
    pub program: OsString,
    /// Each `NAME=value`.
    #[serde(with = "os_text::list")]
    pub env: Vec<OsString>,
    #[serde(with = "os_text")]
    pub cwd: PathBuf,
    pub umask: u32,
    /// A [`SignalSet`], for the sake of `nohup` and of a shell's background jobs.
    pub ignored_signals: u64,
    /// The soft limit on open files.
    #[serde(default)]
    pub open_files: Option<u64>,
    /// The script of the box's [`Prelude`](crate::Prelude), which the supervisor adds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prelude: Option<String>,
}

impl Launch {
    /// `argv` with all that this process would pass on to it.
    pub fn here(argv: Vec<OsString>) -> Result<Self> {
        let cwd = std::env::current_dir().map_err(|error| {
            Diagnostic::new(format_args!("cannot find the working directory: {error}"), "change to one that exists")
        })?;
        let env = std::env::vars_os().map(|(name, value)| [name, value].join(OsStr::new("="))).collect();
        let mask = umask(Mode::RWXG | Mode::RWXO);
        umask(mask);
        // The Rust runtime ignores SIGPIPE, whatever the caller did.
        let ignored_signals = SignalSet::ignored().0 & !SignalSet::of(&[Signal::PIPE]).0;
        Ok(Self {
            argv,
            program: OsString::new(),
            env,
            cwd,
            umask: mask.bits(),
            ignored_signals,
            open_files: getrlimit(Resource::Nofile).current,
            prelude: None,
        })
    }

    fn program(&self) -> &OsStr {
        self.argv.first().filter(|_| self.program.is_empty()).unwrap_or(&self.program)
    }

    pub fn set(&mut self, name: &OsStr, value: &OsStr) {
        self.unset(name);
        self.env.push([name, value].join(OsStr::new("=")));
    }

    pub fn unset(&mut self, name: &OsStr) {
        self.env
            .retain(|entry| !entry.as_bytes().strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"=")));
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        let value = |entry| OsStr::as_bytes(entry).strip_prefix(name.as_bytes())?.strip_prefix(b"=");
        self.env.iter().find_map(|entry| value(entry)).map(OsStr::from_bytes)
    }
}

/// The box's ends of a command's standard streams. Never a file of the host's.
#[derive(Debug)]
pub struct Stdio {
    pub streams: [OwnedFd; 3],
    /// A terminal of the box's own, to be the controlling one.
    pub terminal: Option<OwnedFd>,
    /// Whether the command has the terminal from the start, or only once it reaches for it.
    pub in_foreground: bool,
}

/// What a [`Stdio`] is besides descriptors.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Wiring {
    pub has_terminal: bool,
    in_foreground: bool,
}

impl Stdio {
    pub(crate) fn parts(&self) -> (Wiring, Vec<BorrowedFd<'_>>) {
        let wiring = Wiring { has_terminal: self.terminal.is_some(), in_foreground: self.in_foreground };
        (wiring, self.streams.iter().chain(&self.terminal).map(AsFd::as_fd).collect())
    }

    fn setup(&self) -> JobSetup<'_> {
        let terminal = self.terminal.as_ref().filter(|_| self.in_foreground).map(AsFd::as_fd);
        JobSetup { streams: self.streams.each_ref().map(AsFd::as_fd), terminal }
    }

    pub(crate) fn from_parts(wiring: Wiring, mut descriptors: Vec<OwnedFd>) -> Option<Self> {
        let terminal = if wiring.has_terminal { Some(descriptors.pop()?) } else { None };
        Some(Self { streams: descriptors.try_into().ok()?, terminal, in_foreground: wiring.in_foreground })
    }
}

/// Why a command did not start, and the status to exit with.
#[derive(Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub status: u8,
    pub message: String,
}

impl Refusal {
    const NOT_EXECUTABLE: u8 = 126;
    const NOT_FOUND: u8 = 127;

    pub fn own(error: io::Error) -> Self {
        Self { status: OWN_ERROR, message: format!("cannot start the command: {error}") }
    }
}

impl From<Diagnostic> for Refusal {
    fn from(error: Diagnostic) -> Self {
        Self { status: OWN_ERROR, message: error.to_string() }
    }
}

/// Makes the command's process and waits until it has executed the command, or cannot.
pub(super) fn start(
    launch: &Launch,
    stdio: Stdio,
    hold: Option<OwnedFd>,
    confinement: Confinement,
) -> io::Result<Result<Child, Refusal>> {
    if hold.is_none() && launch.prelude.is_none() {
        return Ok(spawn(launch, &stdio).unwrap_or_else(|error| Err(error.into())));
    }
    let (outcome, far) = Channel::<(), Refusal>::pair()?;
    let keep: Vec<_> =
        stdio.streams.iter().chain(&stdio.terminal).chain(&hold).chain([&far]).map(AsRawFd::as_raw_fd).collect();
    let child = fork(UnshareFlags::empty(), &keep, || {
        let failure = become_command(launch, stdio, hold, confinement);
        let refusal = failure.map_or_else(Refusal::from, |error| refusal(launch, &error));
        let _ = Channel::<_, ()>::new(far).send(&refusal);
        refusal.status
    })?;
    // Executing closes the socket.
    match outcome.receive() {
        None => Ok(Ok(child)),
        Some(refusal) => child.wait().map(|_| Err(refusal)),
    }
}

/// The quick way, for a process that has nothing to wait for. The caller itself takes on the folder and the limits.
fn spawn(launch: &Launch, stdio: &Stdio) -> Result<Result<Child, Refusal>> {
    enter_folder(launch)?;
    let argv = windows::through_wine(&launch.argv);
    let spawned = execute(launch, &argv, |exec| Ok(exec.spawn(stdio.setup(), SignalSet(launch.ignored_signals))))?;
    Ok(spawned.map_err(|unborn| match unborn {
        SpawnError::Setup(error) => Refusal::own(error),
        SpawnError::Exec(error) => refusal(launch, &error),
    }))
}

/// Returns only on failure: with `Ok` if it was the execution itself that failed.
fn become_command(launch: &Launch, stdio: Stdio, hold: Option<OwnedFd>, confinement: Confinement) -> Result<io::Error> {
    stdio.setup().apply().cannot("start the command")?;
    drop(stdio);
    enter_folder(launch)?;
    let mut argv = windows::through_wine(&launch.argv);
    match &launch.prelude {
        Some(script) if hold.is_some() => argv = prelude::before(script, argv).cannot("write in /run")?,
        Some(script) if !prelude::run(script, &launch.env).cannot("run the shell")? => {
            return Err(Diagnostic::new("cannot ready the box for the command", "see `cordon doctor`"));
        }
        _ => {}
    }
    execute(launch, &argv, |exec| {
        SignalSet(launch.ignored_signals).ignore_only();
        if let Some(hold) = hold {
            wait_for_release(&hold).cannot("wait for the tracer")?;
            confinement.set_traps().cannot("install a seccomp filter")?;
        }
        Ok(exec.run())
    })
}

fn enter_folder(launch: &Launch) -> Result<()> {
    chdir(&launch.cwd).map_err(|error| {
        Diagnostic::new(
            format_args!("cannot enter the working directory {:?} in the box: {error}", launch.cwd),
            "it is hidden, deleted in the box, closed to you, or in /run or /dev; run cordon from another folder",
        )
    })
}

/// Takes on the caller's limits, and leaves the rest to `how`.
fn execute<T>(launch: &Launch, argv: &[OsString], how: impl FnOnce(Exec) -> Result<T>) -> Result<T> {
    let c_strings =
        |texts: &[OsString]| texts.iter().map(|text| CString::new(text.as_bytes())).collect::<Result<Vec<_>, _>>();
    let argv = c_strings(argv).cannot("pass the arguments")?;
    let env = c_strings(&launch.env).cannot("pass the environment")?;
    let exec = Exec::new(&argv, &env).ok_or(ErrorKind::InvalidInput).cannot("run an empty command")?;
    let program = CString::new(launch.program.as_bytes()).cannot("name the program")?;
    umask(Mode::from_raw_mode(launch.umask));
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = launch.open_files.into_iter().chain(maximum).min();
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).cannot("set the limit on open files")?;
    how(if program.is_empty() { exec } else { exec.of(&program) })
}

/// Shows the supervisor which process this is, then waits. Nothing runs unless the watcher says so.
fn wait_for_release(hold: &OwnedFd) -> io::Result<()> {
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    rustix::io::write(hold, &[0])?;
    match rustix::io::retry_on_intr(|| rustix::io::read(hold, &mut [0]))? {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}

pub(crate) fn set_stdio([input, output, error]: [&OwnedFd; 3]) -> rustix::io::Result<()> {
    dup2_stdin(input).and(dup2_stdout(output)).and(dup2_stderr(error))
}

fn refusal(launch: &Launch, error: &io::Error) -> Refusal {
    let program = Path::new(launch.program());
    let is_searched_for = !program.as_os_str().as_bytes().contains(&b'/');
    // The search also says "permission denied" if some folder on PATH is merely closed.
    let exists = match launch.variable("PATH") {
        Some(path) if is_searched_for => std::env::split_paths(path).any(|folder| folder.join(program).is_file()),
        _ => program.try_exists().unwrap_or(true),
    };
    let (status, cause, remedy) = match error.kind() {
        _ if windows::is_windows_program(program) => (
            Refusal::NOT_EXECUTABLE,
            format!("it is a Windows program, and wine does not start: {error}"),
            "install Wine, on Debian with `sudo apt install wine`",
        ),
        _ if !exists && is_searched_for => (Refusal::NOT_FOUND, "command not found".into(), "check its name, and PATH"),
        ErrorKind::NotFound if !exists => (Refusal::NOT_FOUND, "no such file".into(), "check its name"),
        ErrorKind::NotFound => {
            (Refusal::NOT_FOUND, "its interpreter is missing".into(), "check its #! line or ELF loader")
        }
        _ => (Refusal::NOT_EXECUTABLE, error.to_string(), "it must be a file that you may execute: see `chmod +x`"),
    };
    Refusal { status, message: format!("cannot run {program:?}: {cause}\n{remedy}") }
}
