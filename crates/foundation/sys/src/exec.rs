//! Executing a program.

use std::ffi::{CString, c_char, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::process::{Pid, getpgrp, setpgid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use crate::process::{Child, check_alone};
use crate::signals::SignalSet;

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// A program's arguments and environment, laid out ahead of time so that executing it allocates nothing.
pub struct Exec<'a> {
    program: &'a CString,
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
}

/// A pipe that a command gets besides its standard streams, as for an argument `<(...)`.
#[derive(Debug)]
pub struct PassedPipe {
    /// The descriptor that it is to be in the command.
    pub number: RawFd,
    /// Whether the command writes to it.
    pub is_output: bool,
    pub end: OwnedFd,
}

/// What makes a new process a shell's job.
#[derive(Clone, Copy)]
pub struct JobSetup<'a> {
    pub streams: [BorrowedFd<'a>; 3],
    /// Their numbers must be those of no descriptor that the process still needs.
    pub passed: &'a [PassedPipe],
    /// The process group that it joins. With none, it leads a new one.
    pub group: Option<Pid>,
    /// The terminal whose foreground it takes, if any.
    pub terminal: Option<BorrowedFd<'a>>,
}

/// Why a new process did not become its program.
pub enum SpawnError {
    Setup(io::Error),
    Exec(io::Error),
}

impl JobSetup<'_> {
    pub fn apply(self) -> io::Result<()> {
        setpgid(None, self.group)?;
        self.terminal.map_or(Ok(()), |terminal| rustix::termios::tcsetpgrp(terminal, getpgrp()))?;
        for PassedPipe { number, end, .. } in self.passed {
            // SAFETY: `end` is open, and whatever has the number is used no more before the exec.
            crate::check(unsafe { libc::dup2(end.as_raw_fd(), *number) }.into())?;
        }
        let [input, output, error] = self.streams;
        Ok(dup2_stdin(input).and(dup2_stdout(output)).and(dup2_stderr(error))?)
    }
}

impl<'a> Exec<'a> {
    /// Returns `None` if `argv` is empty.
    pub fn new(argv: &'a [CString], env: &'a [CString]) -> Option<Self> {
        let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect();
        Some(Self { program: argv.first()?, argv: pointers(argv), envp: pointers(env) })
    }

    /// Executes `program` in place of `argv[0]`, which is still passed to it.
    pub fn of(self, program: &'a CString) -> Self {
        Self { program, ..self }
    }

    /// Becomes the program, found as a shell would find it on the new environment's `PATH`. For a forked child.
    pub fn run(&self) -> io::Error {
        // SAFETY: both arrays end in null and point to strings that outlive `self`. A forked child has no other thread
        // to read `environ`, which is put back before the arrays can be freed.
        unsafe {
            let own = std::ptr::replace(&raw mut environ, self.envp.as_ptr());
            libc::execvp(self.program.as_ptr(), self.argv.as_ptr());
            environ = own;
        }
        io::Error::last_os_error()
    }

    /// [`Self::run`]s in a child that has only its streams and ignores only these signals. Until then the child borrows
    /// this process's memory, which is far quicker than a fork. This process must have one thread and block all signals.
    pub fn spawn(&self, setup: JobSetup, ignored: SignalSet) -> Result<Child, SpawnError> {
        extern "C" fn child(work: *mut c_void) -> i32 {
            // SAFETY: it points to `work` below, whose owner sleeps until this process has executed or ended.
            unsafe { (*work.cast::<&mut dyn FnMut()>())() };
            1
        }
        check_alone().map_err(SpawnError::Setup)?;
        let mut failure = None;
        let mut work: &mut dyn FnMut() = &mut || {
            // SAFETY: the call sets flags in the child's own table of descriptors.
            let marked = unsafe { libc::syscall(libc::SYS_close_range, 3, RawFd::MAX, libc::CLOSE_RANGE_CLOEXEC) };
            let prepared = crate::check(marked).and_then(|_| setup.apply()).map(|()| ignored.ignore_only());
            failure = Some(prepared.map_or_else(SpawnError::Setup, |()| SpawnError::Exec(self.run())));
        };
        // For a script with no `#!`, the C library copies `argv` to the stack.
        let mut stack = Vec::<u128>::with_capacity(self.argv.len() + (4 << 10));
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: the only thread sleeps meanwhile. The child has its own stack, runs no handler, and neither allocates
        // nor locks, so it may be killed anywhere. Of ours it changes only errno, `failure` and `environ`, which is put back.
        let cloned = unsafe {
            let own = environ;
            let cloned = libc::clone(child, top.cast(), flags, (&raw mut work).cast());
            environ = own;
            cloned
        };
        let pid = Pid::from_raw(cloned.max(0)).ok_or_else(io::Error::last_os_error);
        let child = pid.and_then(Child::new).map_err(SpawnError::Setup)?;
        let Some(failure) = failure else { return Ok(child) };
        child.wait().map_err(SpawnError::Setup).and(Err(failure))
    }
}
