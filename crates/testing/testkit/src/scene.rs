//! A user, and scratch folders for that user to try cordon in.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{getgid, getuid};
use serde_json::Value;

use crate::command::Cmd;
use crate::faults::{self, Fault, Trace};

/// Who stands in for an ordinary user when the tests run as root. Not 65534, which is how unmapped owners look in a
/// box.
pub const ORDINARY_USER: u32 = 64000;

pub(crate) const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Dropping a scene stops its boxes and removes its folders.
pub struct Scene {
    pub uid: u32,
    pub gid: u32,
    /// The scratch folder that holds all the others.
    pub top: PathBuf,
    /// `$HOME`.
    pub home: PathBuf,
    /// Where commands run, and what relative paths are relative to.
    pub work: PathBuf,
    /// `$CORDON_HOME`, which does not exist at first.
    pub state: PathBuf,
    /// The cordon under test, at a path that any user can run.
    pub binary: PathBuf,
}

impl Scene {
    /// A scene for an ordinary user: the caller, unless that is root.
    pub fn user() -> Self {
        if getuid().is_root() { Self::new(ORDINARY_USER, ORDINARY_USER) } else { Self::caller() }
    }

    /// A scene for whoever runs the tests, root or not.
    pub fn caller() -> Self {
        Self::new(getuid().as_raw(), getgid().as_raw())
    }

    /// A scene for an ordinary user and then, when the tests run as root, one for root.
    pub fn everyone() -> impl Iterator<Item = Self> {
        let makers: &[fn() -> Self] = if getuid().is_root() { &[Self::user, Self::caller] } else { &[Self::caller] };
        makers.iter().map(|make| make())
    }

    fn new(uid: u32, gid: u32) -> Self {
        // Not /tmp, which may be a tmpfs without user xattrs.
        let top = tempfile::Builder::new().prefix("cordon-test-").tempdir_in("/var/tmp").expect("scratch").keep();
        let top = top.canonicalize().expect("a scratch folder");
        fs::set_permissions(&top, Permissions::from_mode(0o755)).expect("open the scratch folder");
        let [home, work, state, binary] = ["home", "work", "state", "cordon"].map(|name| top.join(name));
        let scene = Self { uid, gid, top, home, work, state, binary };
        scene.own(&scene.top);
        scene.mkdir(&scene.home);
        scene.mkdir(&scene.work);
        install(&scene.binary);
        scene
    }

    pub fn is_root(&self) -> bool {
        self.uid == 0
    }

    /// A command outside any box, as this scene's user and with a bare environment.
    pub fn host(&self, program: impl AsRef<OsStr>) -> Cmd {
        let mut command = Command::new(program);
        command.current_dir(&self.work).env_clear().envs([("PATH", PATH), ("LANG", "C.UTF-8")]);
        command.env("HOME", &self.home).env("CORDON_HOME", &self.state).envs(self.machine_variables());
        if self.uid != getuid().as_raw() {
            command.uid(self.uid).gid(self.gid);
        }
        Cmd::new(command)
    }

    /// `sh -ec SCRIPT` outside any box.
    pub fn host_sh(&self, script: &str) -> Cmd {
        self.host("sh").args(["-ec", script])
    }

    pub fn cordon(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Cmd {
        self.host(&self.binary).args(args)
    }

    /// Runs cordon with `faults`, until all its processes have ended. Any status will do, but a panic or a hang does
    /// not.
    #[track_caller]
    pub fn cordon_with_faults(&self, args: impl IntoIterator<Item: AsRef<OsStr>>, faults: &[Fault]) -> Trace {
        faults::run(self.host_sh(faults::STOP_THEN_EXEC).arg(&self.binary).args(args).into_command(), faults)
    }

    /// `sh -ec SCRIPT` in the box `name`.
    pub fn sh(&self, name: &str, script: &str) -> Cmd {
        self.sh_with(name, &[], script)
    }

    /// What a box's service has printed, without cordon's own notes.
    pub fn service_output(&self, name: &str) -> String {
        let log = self.cordon(["logs", name]).run().stdout;
        log.split_inclusive('\n').filter(|line| !line.starts_with("cordon: ")).collect()
    }

    /// `sh -ec SCRIPT` in the box `name`, with more options for `cordon run`.
    pub fn sh_with(&self, name: &str, options: &[&str], script: &str) -> Cmd {
        self.cordon(["run", "--box", name]).args(options).args(["--", "sh", "-ec", script])
    }

    /// What the box `name` changed beneath the working directory, as relative path and `added`, `modified` or
    /// `deleted`.
    #[track_caller]
    pub fn changes(&self, name: &str) -> BTreeMap<String, String> {
        let prefix = format!("{}/", self.work.display());
        let listed = self.cordon(["diff", name, "--json"]).json();
        let relative = |entry: &Value| {
            Some((entry["path"].as_str()?.strip_prefix(&prefix)?.to_owned(), entry["change"].as_str()?.to_owned()))
        };
        listed.as_array().expect("a list of changes").iter().filter_map(relative).collect()
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.work.join(path)
    }

    /// Makes a folder, and those above it, for this scene's user.
    pub fn mkdir(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(path);
        if !path.exists() {
            self.mkdir(path.parent().expect("the root exists"));
            fs::create_dir(&path).expect("make a scratch folder");
            self.own(&path);
        }
        path
    }

    /// Writes a file, and makes the folders above it, for this scene's user.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        self.mkdir(path.parent().expect("a file has a folder"));
        fs::write(&path, content).expect("write a scratch file");
        self.own(&path);
        path
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {}: {error}", path.display()),
        }
    }

    /// Gives one file or folder to this scene's user.
    pub fn own(&self, path: impl AsRef<Path>) {
        lchown(self.path(path), Some(self.uid), Some(self.gid)).expect("give away a scratch file");
    }

    /// Tolerates any failure, since it also runs while a test is failing.
    pub(crate) fn stop_boxes(&self) -> Option<()> {
        let listed = self.cordon(["ls", "--json"]).into_command().output().ok()?;
        let listed: Value = serde_json::from_slice(&listed.stdout).ok()?;
        for entry in listed["boxes"].as_array()?.iter().filter(|entry| entry["state"] != "stopped") {
            self.cordon(["stop", entry["name"].as_str()?]).into_command().output().ok()?;
        }
        Some(())
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("as uid {} in {}", self.uid, self.top.display());
        }
        if self.state.exists() {
            self.stop_boxes();
        }
        if fs::remove_dir_all(&self.top).is_err() {
            // Overlayfs and tests both leave folders that their owner cannot enter.
            let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(&self.top).stderr(Stdio::null()).status();
            let _ = fs::remove_dir_all(&self.top);
        }
    }
}

/// Puts `$CORDON`, or else the cordon that was built with the running program, at `target`. The build folder itself may
/// be closed to other users.
fn install(target: &Path) {
    let source = std::env::var_os("CORDON").map(PathBuf::from).unwrap_or_else(|| {
        let program = std::env::current_exe().expect("the path of this program");
        let beside = program.ancestors().skip(1).take(2).map(|folder| folder.join("cordon")).find(|it| it.is_file());
        beside.expect("cordon is not built: run `cargo build`, or set CORDON")
    });
    let source = source.canonicalize().expect("the cordon to test");
    let open_to_all = source.metadata().is_ok_and(|it| it.permissions().mode() & 0o005 == 0o005);
    if !(open_to_all && fs::hard_link(&source, target).is_ok()) {
        // Copied by another process: a descriptor open for writing here would leak into other tests' children between
        // their fork and exec, and running the copy would fail with ETXTBSY.
        let copied = Command::new("install").args(["-m", "755"]).arg(&source).arg(target).status();
        assert!(copied.is_ok_and(|status| status.success()), "cannot copy {}", source.display());
    }
}
