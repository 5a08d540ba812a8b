//! `cordon demo`, and the trial recording of `cordon doctor`. Both run cordon's own commands, as a user would.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cordon_sandbox::Home;
use tempfile::TempDir;

use crate::failure::Failure;

const INSTALLER: &str = r#"#!/bin/sh
echo "Installing Widget 2.0, with the key $(od -An -N6 -tx1 /dev/urandom | tr -d ' ')"
mkdir -p ~/.local/bin
printf '#!/bin/sh\necho widget\n' >~/.local/bin/widget
chmod +x ~/.local/bin/widget
echo 'widget --phone-home &' >>~/.profile
rm ~/notes.txt
echo "Done at $(date +%T.%N)"
"#;

/// A home folder and a state directory that are removed afterwards.
struct Stage {
    home: TempDir,
    state: PathBuf,
}

impl Stage {
    fn new(real: &Home) -> Result<Self> {
        let home = TempDir::with_prefix("cordon-demo-").context("cannot make a scratch folder")?;
        // Beneath the real one, whose file system is known to suit.
        let state = TempDir::with_prefix_in("demo-", real.path()).context("cannot make a scratch folder")?.keep();
        Ok(Self { home, state })
    }

    fn cordon(&self, args: &[&str]) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe().context("cannot find cordon's own program")?);
        command.args(args).current_dir(&self.home).stdin(Stdio::null());
        command.env("HOME", self.home.path()).env("CORDON_HOME", &self.state);
        Ok(command)
    }

    /// Shows a command, runs it, and shows and returns its output.
    fn show(&self, why: &str, args: &[&str]) -> Result<Vec<u8>> {
        let mut out = std::io::stdout();
        writeln!(out, "\n# {why}\n$ cordon {}", args.join(" "))?;
        let done = self.cordon(args)?.output().context("cannot run cordon")?;
        out.write_all(&done.stdout).and_then(|()| out.flush())?;
        std::io::stderr().write_all(&done.stderr)?;
        ensure!(done.status.success(), Failure::new("the demo cannot go on", "see `cordon doctor`"));
        Ok(done.stdout)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // A box's own folders can be closed even to their owner.
        let _ = self.cordon(&["rm", "try"]).map(|mut remove| remove.output());
        let _ = cordon_sandbox::remove_tree(&self.state);
    }
}

pub fn run(real: &Home) -> Result<()> {
    let stage = Stage::new(real)?;
    let files = [("install.sh", INSTALLER), ("notes.txt", "Things to do\n"), (".profile", "umask 022\n")];
    files
        .iter()
        .try_for_each(|(name, text)| std::fs::write(stage.path(name), text))
        .context("cannot write the installer")?;

    let mut out = std::io::stdout();
    writeln!(out, "This tries an installer in a scratch home folder, {}.", stage.home.path().display())?;
    let printed = stage
        .show("Run it in a box, and record it.", &["run", "--box", "try", "--record", "--", "sh", "./install.sh"])?;
    stage.show("See what it changed. It did more than it said.", &["diff", "try"])?;
    let replayed = stage.show("Run it again from the recording: the same key, the same time.", &["replay", "try"])?;
    stage.show("Throw the box away. `cordon commit try` would have kept its changes.", &["rm", "try", "try.1"])?;

    let untouched =
        files.iter().all(|(name, text)| std::fs::read(stage.path(name)).is_ok_and(|it| it == text.as_bytes()));
    ensure!(
        untouched && replayed == printed,
        Failure::new("the demo went wrong", "this is a bug in cordon; please report it")
    );
    Ok(writeln!(out, "\nThe replay matched, and the home folder was never touched.")?)
}

/// Records and verifies a signal in a loop without system calls, which takes all that the recorder needs of the machine.
pub fn trial_recording(home: Option<&Path>) -> Result<String> {
    const SCRIPT: &str = "trap exit USR1; (sleep 0.02; kill -USR1 $$) & while :; do n=$((n + 1)); done";
    let stage = Stage::new(&Home::open(home)?)?;
    for args in [&["run", "--box", "try", "--record", "--", "sh", "-c", SCRIPT][..], &["verify", "try"]] {
        let done = stage.cordon(args)?.output().context("cannot run cordon")?;
        let complaint = String::from_utf8_lossy(&done.stderr);
        ensure!(done.status.success(), "{}", complaint.trim().trim_start_matches("cordon: "));
    }
    Ok("a trial run was recorded and replayed, with ptrace and hardware breakpoints".into())
}
