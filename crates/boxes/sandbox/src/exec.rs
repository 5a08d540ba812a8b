//! Starting a command in a box as its client would have started it outside. This runs in the command's session leader.

use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cordon_base::{Context, Diagnostic, ErrorKind, Result};
use cordon_confine::seccomp::Filter;
use cordon_supervisor::{Stdio, Wiring};
use cordon_sys::channel::Channel;
use cordon_sys::command::CommandSpec;
use cordon_sys::exec::{Exec, JobSetup, SpawnError};
use cordon_sys::process::{Child, fork};
use cordon_sys::signals::SignalSet;
use rustix::fs::Mode;
use rustix::process::{
    DumpableBehavior, Pid, Resource, Rlimit, chdir, getrlimit, set_dumpable_behavior, setrlimit, umask,
};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

use crate::{Interpreter, prelude};

/// The first message to a session leader. With it come the descriptors of a [`Stdio`] and, if the command `is_traced`,
/// the socket on which it is to wait for its tracer.
#[derive(Serialize, Deserialize)]
pub struct Spawn {
    pub command: CommandSpec,
    pub wiring: Wiring,
    /// The script of the box's [`Prelude`](crate::Prelude).
    pub prelude: Option<String>,
    pub interpreters: Vec<Interpreter>,
    pub is_traced: bool,
    /// The tracer's own filter, to be installed once it has attached.
    pub traps: Option<Filter>,
}

impl Spawn {
    /// Makes the command's process and waits until it has executed the command, or cannot. It joins the process `group`,
    /// or else leads a new one.
    pub fn start(&self, stdio: Stdio, tracer: Option<OwnedFd>, group: Option<Pid>) -> Result<Child> {
        if tracer.is_none() && self.prelude.is_none() {
            return self.start_directly(stdio.setup(group));
        }
        let (failure, far) = Channel::<(), Diagnostic>::pair().cannot("start the command")?;
        let far = self.wiring.move_aside(far).cannot("start the command")?;
        let keep = stdio.descriptors().into_iter().chain(tracer.iter().chain([&far]).map(AsFd::as_fd));
        let child = fork(UnshareFlags::empty(), &Vec::from_iter(keep.map(|it| it.as_raw_fd())), || {
            let (Ok(error) | Err(error)) = self.become_command(stdio, tracer, group);
            // If the leader has gone, nobody is left to tell.
            let _ = Channel::<_, ()>::new(far).send(&error);
            error.exit_status()
        });
        let child = child.cannot("start the command")?;
        // Executing closes the socket.
        let Some((error, _)) = failure.try_receive().cannot("start the command")? else { return Ok(child) };
        child.wait().cannot("start the command")?;
        Err(error)
    }

    /// The quick way, for a process that has nothing to wait for. The leader itself takes on the directory and the limits.
    fn start_directly(&self, setup: JobSetup) -> Result<Child> {
        self.enter_directory()?;
        self.with_exec(&self.argv(), |exec| match exec.spawn(setup, SignalSet(self.command.ignored_signals)) {
            Ok(child) => Ok(child),
            Err(SpawnError::Setup(error)) => Err(error).cannot("start the command"),
            Err(SpawnError::Exec(error)) => Err(self.explain(&error)),
        })
    }

    /// Returns only on failure: with `Ok` if it was the execution itself that failed.
    fn become_command(&self, stdio: Stdio, tracer: Option<OwnedFd>, group: Option<Pid>) -> Result<Diagnostic> {
        stdio.setup(group).apply().cannot("start the command")?;
        drop(stdio);
        self.enter_directory()?;
        let mut argv = self.argv();
        match &self.prelude {
            Some(script) if tracer.is_some() => argv = prelude::before(script, argv).cannot("write in /run")?,
            Some(script) if !prelude::run(script, &self.command).cannot("run the shell")? => {
                return Err(Diagnostic::new("cannot ready the box for the command", "see `cordon doctor`"));
            }
            _ => {}
        }
        self.with_exec(&argv, |exec| {
            SignalSet(self.command.ignored_signals).ignore_only();
            if let Some(tracer) = tracer {
                wait_for_release(&tracer).cannot("wait for the tracer")?;
            }
            if let Some(traps) = &self.traps {
                traps.install()?;
            }
            Ok(self.explain(&exec.run()))
        })
    }

    fn enter_directory(&self) -> Result<()> {
        chdir(&self.command.cwd).map_err(|error| {
            Diagnostic::new(
                format_args!("cannot enter the working directory {:?} in the box: {error}", self.command.cwd),
                "it is hidden, deleted in the box, closed to you, or in /run or /dev; run cordon from another folder",
            )
        })
    }

    fn interpreter_of(&self, program: &Path) -> Option<&Interpreter> {
        self.interpreters.iter().find(|interpreter| interpreter.runs(program))
    }

    /// The command's arguments, after its interpreter if it needs one.
    fn argv(&self) -> Vec<OsString> {
        let argv = &self.command.argv;
        let interpreter = argv.first().and_then(|program| self.interpreter_of(program.as_ref()));
        interpreter.map(|it| OsString::from(&it.program)).into_iter().chain(argv.iter().cloned()).collect()
    }

    /// Takes on the client's limits, and leaves the rest to `execute`.
    fn with_exec<T>(&self, argv: &[OsString], execute: impl FnOnce(Exec) -> Result<T>) -> Result<T> {
        let command = &self.command;
        let c_strings =
            |texts: &[OsString]| texts.iter().map(|text| CString::new(text.as_bytes())).collect::<Result<Vec<_>, _>>();
        let argv = c_strings(argv).cannot("pass the arguments")?;
        let env = c_strings(&command.env).cannot("pass the environment")?;
        let exec = Exec::new(&argv, &env).ok_or(io::ErrorKind::InvalidInput).cannot("run an empty command")?;
        let program = CString::new(command.program.as_bytes()).cannot("name the program")?;
        umask(Mode::from_raw_mode(command.umask));
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = command.open_files.into_iter().chain(maximum).min();
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).cannot("set the limit on open files")?;
        execute(if program.is_empty() { exec } else { exec.of(&program) })
    }

    /// Says why `execve` gave `error`.
    fn explain(&self, error: &io::Error) -> Diagnostic {
        use ErrorKind::{CommandNotExecutable, CommandNotFound};
        let program = Path::new(self.command.program());
        let is_searched_for = !program.as_os_str().as_bytes().contains(&b'/');
        // The search also says "permission denied" if some directory on PATH is merely closed.
        let exists = match self.command.variable("PATH") {
            Some(path) if is_searched_for => std::env::split_paths(path).any(|it| it.join(program).is_file()),
            _ => program.try_exists().unwrap_or(true),
        };
        let (kind, cause, remedy) = match (self.interpreter_of(program), error.kind()) {
            (Some(Interpreter { kind, program, remedy, .. }), _) => {
                (CommandNotExecutable, format!("it is {kind}, and {program} does not start: {error}"), &**remedy)
            }
            _ if !exists && is_searched_for => {
                (CommandNotFound, "command not found".into(), "check its name, and PATH")
            }
            (_, io::ErrorKind::NotFound) if !exists => (CommandNotFound, "no such file".into(), "check its name"),
            (_, io::ErrorKind::NotFound) => {
                (CommandNotFound, "its interpreter is missing".into(), "check its #! line or ELF loader")
            }
            _ => (CommandNotExecutable, error.to_string(), "it must be a file that you may execute: see `chmod +x`"),
        };
        Diagnostic::new(format_args!("cannot run {program:?}: {cause}"), remedy).of_kind(kind)
    }
}

/// Shows the supervisor which process this is, then waits. Nothing runs unless the tracer says so.
fn wait_for_release(socket: &OwnedFd) -> io::Result<()> {
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    rustix::io::write(socket, &[0])?;
    match rustix::io::retry_on_intr(|| rustix::io::read(socket, &mut [0]))? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}
