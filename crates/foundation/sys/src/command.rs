//! A command as a value, which can be sent to another process or stored.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cordon_base::{Diagnostic, Result, os_text};
use rustix::fs::Mode;
use rustix::process::{Resource, getrlimit, umask};
use serde::{Deserialize, Serialize};

use crate::signals::{Signal, SignalSet};

/// A command, and what it inherits. Services are stored with one, so a field must keep its name and its meaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CommandSpec {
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
}

impl CommandSpec {
    /// Returns `argv` with all that this process would pass on to it.
    pub fn inheriting(argv: Vec<OsString>) -> Result<Self> {
        let cwd = std::env::current_dir().map_err(|error| {
            Diagnostic::new(format_args!("cannot find the working directory: {error}"), "change to one that exists")
        })?;
        let env = std::env::vars_os().map(|(name, value)| [name, value].join(OsStr::new("="))).collect();
        let mask = umask(Mode::RWXG | Mode::RWXO);
        umask(mask);
        // The Rust runtime ignores SIGPIPE, whatever the caller did.
        let ignored_signals = SignalSet::ignored().0 & !SignalSet::of(&[Signal::PIPE]).0;
        let open_files = getrlimit(Resource::Nofile).current;
        Ok(Self { argv, program: OsString::new(), env, cwd, umask: mask.bits(), ignored_signals, open_files })
    }

    /// The name or path of what is executed.
    pub fn program(&self) -> &OsStr {
        match self.argv.first() {
            Some(name) if self.program.is_empty() => name,
            _ => &self.program,
        }
    }

    /// Each variable's name and value.
    pub fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.env.iter().map(|entry| split(entry))
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables().find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    pub fn set(&mut self, name: &OsStr, value: &OsStr) {
        self.unset(name);
        self.env.push([name, value].join(OsStr::new("=")));
    }

    pub fn unset(&mut self, name: &OsStr) {
        self.env.retain(|entry| split(entry).0 != name);
    }
}

/// Splits `NAME=value`. As in the standard library, a name may begin with `=`.
fn split(entry: &OsStr) -> (&OsStr, &OsStr) {
    let bytes = entry.as_bytes();
    match bytes.iter().skip(1).position(|&byte| byte == b'=') {
        Some(at) => (OsStr::from_bytes(&bytes[..=at]), OsStr::from_bytes(&bytes[at + 2..])),
        None => (entry, OsStr::new("")),
    }
}
