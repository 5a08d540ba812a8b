//! Running a command and judging how it ended.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{PATIENCE, poll};

/// A command about to run. Unless told otherwise it has empty input and must exit with status 0.
#[must_use = "a command does nothing until it is run or spawned"]
pub struct Cmd {
    command: Command,
    input: Vec<u8>,
    status: Option<i32>,
    timeout: Duration,
}

impl Cmd {
    pub(crate) fn new(command: Command) -> Self {
        Self { command, input: Vec::new(), status: Some(0), timeout: PATIENCE }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn current_dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.command.current_dir(dir);
        self
    }

    /// What the command finds on standard input, before the end of file.
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    /// The exit status to expect; death by a signal counts as 128 plus its number.
    pub fn status(self, status: i32) -> Self {
        Self { status: Some(status), ..self }
    }

    pub fn any_status(self) -> Self {
        Self { status: None, ..self }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The bare command, for a test that wires the descriptors itself (to a pty, say).
    pub fn into_command(self) -> Command {
        self.command
    }

    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().wait()
    }

    /// Runs the command and parses its standard output.
    #[track_caller]
    pub fn json(self) -> Value {
        let output = self.run();
        match serde_json::from_slice(&output.bytes) {
            Ok(value) => value,
            Err(error) => panic!("not JSON ({error}):\n{}", output.stdout),
        }
    }

    #[track_caller]
    pub fn spawn(mut self) -> Background {
        let argv = [self.command.get_program()].into_iter().chain(self.command.get_args());
        let title = format!("{:?}", argv.collect::<Vec<_>>());
        let mut child = match self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {title}: {error}"),
        };
        let mut stdin = child.stdin.take().expect("piped");
        // A command need not read all of its input.
        thread::spawn(move || drop(stdin.write_all(&self.input)));
        let stdout = Capture::new(child.stdout.take().expect("piped"));
        let stderr = Capture::new(child.stderr.take().expect("piped"));
        Background { title, child, stdout, stderr, status: self.status, timeout: self.timeout }
    }
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    /// Standard output as it was written.
    pub bytes: Vec<u8>,
}

impl Output {
    /// Asserts that standard error has `text` in it.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "expected {text:?} on standard error:\n{}", self.stderr);
        self
    }

    /// Asserts that standard output has `text` in it.
    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "expected {text:?} on standard output:\n{}", self.stdout);
        self
    }
}

/// A running command, which is ended when this is dropped.
pub struct Background {
    title: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
    status: Option<i32>,
    timeout: Duration,
}

impl Background {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn signal(&mut self, signal: Signal) {
        // Until the child is reaped, its id cannot name another process.
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).expect("signal a child");
        }
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits for the command to end and to close its output, and checks its status.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        let ended = poll(self.timeout, || {
            let status = self.child.try_wait().expect("wait for a child")?;
            (self.stdout.is_closed() && self.stderr.is_closed()).then_some(status)
        });
        let (title, stderr) = (&self.title, self.stderr());
        let Some(ended) = ended else { panic!("{title} did not end in {:?}\n{stderr}", self.timeout) };
        let status = ended.code().or(ended.signal().map(|signal| 128 + signal)).expect("an exit or a signal");
        assert!(!stderr.contains("cordon: internal error"), "{title} panicked\n{stderr}");
        if let Some(expected) = self.status {
            assert!(status == expected, "{title} ended with status {status}, not {expected}\n{stderr}");
        }
        Output { status, stdout: self.stdout(), stderr, bytes: self.stdout.bytes() }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            self.signal(signal);
            poll(Duration::from_secs(20), || (!self.is_running()).then_some(()));
        }
    }
}

/// Everything that has come out of a pipe so far.
pub(crate) struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    pub fn new(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut chunk = vec![0; 1 << 16];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                sink.lock().expect("no holder panics").extend(&chunk[..length]);
            }
        });
        Self { bytes, reader }
    }

    pub fn is_closed(&self) -> bool {
        self.reader.is_finished()
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.bytes.lock().expect("no holder panics").clone()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into_owned()
    }
}
