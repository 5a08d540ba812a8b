//! Finding QEMU, and starting its programs in a jail.

mod hardware;
mod image;
mod qmp;
mod rig;
mod vm;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cordon_base::{Context, Diagnostic, Result};
use cordon_confine::Jail;

pub use self::hardware::Engine;
pub(crate) use self::hardware::{Journal, Purpose};
pub(crate) use self::image::SMALL_IMAGE;
pub(crate) use self::rig::{Rig, each_frame};
pub(crate) use self::vm::Vm;
use crate::Cache;
use crate::error::last_lines;

/// The length of the header of QEMU's log.
pub(crate) const LOG_HEADER: usize = 12;

const PROGRAM: &str = "qemu-system-x86_64";
/// Earlier versions hang in replay.
const OLDEST: u32 = 10;
/// Where `scripts/fetch-qemu` puts it for root.
const UNPACKED: &str = "/usr/local/lib/cordon/qemu";

const HOW_TO_GET: &str = "install QEMU 10 or later, with qemu-img; on Debian 12, `apt install -t bookworm-backports \
                          qemu-system-x86 qemu-utils`, or cordon's scripts/fetch-qemu, which needs no root\n\
                          if it is not on PATH, set CORDON_QEMU to the program";

#[derive(Clone, Debug)]
pub struct Qemu {
    program: PathBuf,
    version: String,
}

impl Qemu {
    /// `$CORDON_QEMU`, or else the first that is new enough on `PATH` or where `scripts/fetch-qemu` puts it.
    pub fn find(cache: &Cache) -> Result<Self> {
        if let Some(chosen) = std::env::var_os("CORDON_QEMU").filter(|it| !it.is_empty()).map(PathBuf::from) {
            let mut within = ["", "bin", "usr/bin"].iter().map(|directory| chosen.join(directory).join(PROGRAM));
            return Self::at(&within.find(|program| program.is_file()).unwrap_or(chosen));
        }
        let unpacked = [cache.path().join("qemu"), UNPACKED.into()].map(|root| root.join("usr/bin"));
        let mut refusal = Diagnostic::new("there is no QEMU", HOW_TO_GET);
        for program in search_path().chain(unpacked).map(|directory| directory.join(PROGRAM)).filter(|it| it.is_file())
        {
            match Self::at(&program) {
                Ok(found) => return Ok(found),
                Err(error) => refusal = error,
            }
        }
        Err(refusal)
    }

    fn at(program: &Path) -> Result<Self> {
        let unusable =
            |why: &dyn std::fmt::Display| Diagnostic::new(format_args!("cannot use {program:?}: {why}"), HOW_TO_GET);
        let mut qemu =
            Self { program: program.canonicalize().map_err(|error| unusable(&error))?, version: String::new() };
        let said = qemu
            .command(&qemu.program)
            .arg("--version")
            .stdout(Stdio::piped())
            .output()
            .map_err(|error| unusable(&error))?;
        let version = String::from_utf8_lossy(&said.stdout);
        let version = version.strip_prefix("QEMU emulator version ").and_then(|rest| rest.split_whitespace().next());
        qemu.version =
            version.ok_or_else(|| unusable(&format!("it gives no version. {}", last_lines(&said.stderr, 1))))?.into();
        match qemu.version.split('.').next().and_then(|major| major.parse().ok()) {
            Some(OLDEST..) => Ok(qemu),
            _ => Err(unusable(&format!("it is version {}", qemu.version))),
        }
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    /// The directory that holds its `bin`.
    fn prefix(&self) -> &Path {
        self.program.ancestors().nth(2).unwrap_or(&self.program)
    }

    /// One that was merely unpacked does not know where its libraries are.
    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir("/").stdin(Stdio::null()).stdout(Stdio::null());
        command.env("LD_LIBRARY_PATH", self.prefix().join("lib/x86_64-linux-gnu"));
        command
    }

    /// Nor where its firmware is.
    fn firmware(&self) -> [PathBuf; 2] {
        ["share/qemu", "share/seabios"].map(|directory| self.prefix().join(directory))
    }

    /// Not all of the prefix, which may be the user's home.
    fn own_directories(&self) -> Vec<PathBuf> {
        let others = [self.program.with_file_name(""), self.prefix().join("lib"), self.prefix().join("lib64")];
        self.firmware().into_iter().chain(others).collect()
    }

    fn spawn(&self, mut command: Command, jail: Jail, complaints: &File) -> Result<cordon_confine::Jailed> {
        let directories = self.own_directories();
        command.stderr(complaints.try_clone().cannot("start QEMU")?);
        Jail { directories: directories.iter().map(AsRef::as_ref).collect(), ..jail }.spawn(command)
    }
}

pub(crate) fn search_path() -> impl Iterator<Item = PathBuf> {
    let directories = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    directories.into_iter().filter(|directory| directory.is_absolute())
}

/// How a jailed program names a file that it has inherited.
fn inherited(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
