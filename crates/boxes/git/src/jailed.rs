//! Running the user's git on hostile bytes.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use cordon_base::{Context, Diagnostic, ErrorKind, Result, escape_line};
use cordon_confine::Jail;
use cordon_sys::channel::readable;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// No more is read of what git prints.
const LARGEST_OUTPUT: u64 = 256 << 20;
/// How many of its complaints go into an error.
const MOST_COMPLAINTS: usize = 5;

const ENVIRONMENT: [(&str, &str); 7] = [
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_ATTR_NOSYSTEM", "1"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_ALLOW_PROTOCOL", ""),
    // A few compressed bytes can claim to be any number.
    ("GIT_ALLOC_LIMIT", "2g"),
    ("LC_ALL", "C"),
];

/// The user's git, and a scratch directory for it to work in.
pub struct Git<'a> {
    /// Its directory of programs. What is called `git` on `PATH` may be a wrapper, which would not work in a jail.
    programs: PathBuf,
    scratch: &'a Path,
    deadline: Option<Instant>,
}

/// How a command ended, and what it printed.
pub(crate) struct Output {
    pub status: ExitStatus,
    pub stdout: File,
    pub stderr: Vec<u8>,
}

impl<'a> Git<'a> {
    /// `scratch` is an empty, private directory.
    pub fn new(scratch: &'a Path) -> Result<Self> {
        let missing = |why: &dyn std::fmt::Display| {
            Diagnostic::new(format_args!("cannot run git: {why}"), "install it").of_kind(ErrorKind::Subprocess)
        };
        let asked = Command::new("git").arg("--exec-path").current_dir("/").output().map_err(|why| missing(&why))?;
        let programs = path_from_line(asked.stdout).canonicalize().map_err(|why| missing(&why))?;
        Ok(Self { programs, scratch, deadline: None })
    }

    /// Gives all later commands this much time between them.
    #[must_use]
    pub fn with_time_limit(self, limit: Duration) -> Self {
        Self { deadline: Some(Instant::now() + limit), ..self }
    }

    pub(crate) fn scratch(&self) -> &Path {
        self.scratch
    }

    /// A command that knows nothing of the user's environment or configuration.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(self.programs.join("git"));
        command.current_dir(self.scratch).env_clear().envs(ENVIRONMENT);
        command.env("GIT_EXEC_PATH", &self.programs).env("PATH", &self.programs);
        command
    }

    /// Runs `command` in a jail, where it may read the `readable` directories besides the scratch directory.
    pub(crate) fn run(&self, mut command: Command, input: File, readable_too: &[PathBuf]) -> Result<Output> {
        let (stdout, mut stderr) = (self.file_of(&[])?, self.file_of(&[])?);
        command.stdin(input).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        // Outside the system's directories, git's libraries are under the same prefix as its programs.
        let libraries = self.programs.ancestors().nth(2).map(|prefix| prefix.join("lib"));
        let program = self.programs.join("git").canonicalize().cannot("find git")?;
        let own = [&self.programs, &program].into_iter().chain(&libraries);
        let directories = own.chain(readable_too).map(PathBuf::as_path).collect();
        let jail = Jail { directories, scratch: vec![self.scratch], overrides_modes: true, ..Jail::default() };
        let mut jailed = jail.spawn(command)?;
        let process = pidfd_open(Pid::from_child(&jailed.child), PidfdFlags::empty()).cannot("follow git")?;
        let patience = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if !readable(&[process.as_fd()], patience).cannot("wait for git")?[0] {
            return Err(Diagnostic::from_message("git takes too long"));
        }
        let status = jailed.child.wait().cannot("wait for git")?;
        Ok(Output { status, stdout, stderr: read_all(&mut stderr)? })
    }

    /// A file with no name that holds `bytes`, and is ready to be read.
    pub(crate) fn file_of(&self, bytes: &[u8]) -> Result<File> {
        let write = |mut file: File| file.write_all(bytes).and_then(|()| file.rewind()).map(|()| file);
        tempfile::tempfile_in(self.scratch).and_then(write).cannot_at("write in", self.scratch)
    }
}

impl Output {
    /// Fails with git's complaints, if the command did.
    pub fn checked(self) -> Result<Self> {
        if self.status.success() { Ok(self) } else { Err(failure(&self.stderr)) }
    }

    /// What the command printed, or `None` if its answer is no.
    pub fn answer(self) -> Result<Option<Vec<u8>>> {
        if is_no(self.status, &self.stderr) { Ok(None) } else { self.checked()?.bytes().map(Some) }
    }

    pub fn bytes(mut self) -> Result<Vec<u8>> {
        read_all(&mut self.stdout)
    }
}

fn read_all(file: &mut File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = file.rewind().and_then(|()| file.take(LARGEST_OUTPUT).read_to_end(&mut bytes));
    let whole = length
        .and_then(|it| if (it as u64) < LARGEST_OUTPUT { Ok(bytes) } else { Err(io::ErrorKind::FileTooLarge.into()) });
    whole.cannot("read what git printed")
}

/// git says no by failing with 1, and without a word.
pub(crate) fn is_no(status: ExitStatus, stderr: &[u8]) -> bool {
    status.code() == Some(1) && stderr.is_empty()
}

pub(crate) fn failure(stderr: &[u8]) -> Diagnostic {
    let complaints = Vec::from_iter(lines(stderr).take(MOST_COMPLAINTS).map(brief));
    let cause =
        if complaints.is_empty() { "git failed".into() } else { format!("git says: {}", complaints.join("; ")) };
    Diagnostic::new(cause, "").of_kind(ErrorKind::Subprocess)
}

/// A line that a box may have chosen, made short and fit for a terminal.
pub(crate) fn brief(line: &[u8]) -> String {
    const LONGEST: usize = 200;
    format!("{}{}", escape_line(&line[..line.len().min(LONGEST)]), if line.len() > LONGEST { "..." } else { "" })
}

pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
}

/// The records that git prints with `-z`.
pub(crate) fn records(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}

/// What git reads with `-z`.
pub(crate) fn joined(records: impl IntoIterator<Item: AsRef<OsStr>>) -> Vec<u8> {
    records.into_iter().flat_map(|record| [record.as_ref().as_encoded_bytes(), b"\0"].concat()).collect()
}

pub(crate) fn path_from_line(mut line: Vec<u8>) -> PathBuf {
    line.pop_if(|last| *last == b'\n');
    OsString::from_vec(line).into()
}

pub(crate) fn text_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned()
}

pub(crate) fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
