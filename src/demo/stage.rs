//! Where a demo runs.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cordon_base::Diagnostic;
use cordon_base::OrLog;
use cordon_store::Home;
use tempfile::TempDir;

/// A home folder and a state directory that are removed afterwards.
pub struct Stage {
    pub home: TempDir,
    state: PathBuf,
}

impl Stage {
    pub fn new(real: &Home) -> Result<Self> {
        let home = TempDir::with_prefix("cordon-demo-").context("cannot make a scratch folder")?;
        // Beneath the real one, whose file system is known to suit.
        let state = TempDir::with_prefix_in("demo-", real.path()).context("cannot make a scratch folder")?.keep();
        Ok(Self { home, state })
    }

    pub fn cordon(&self, args: &[&str]) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe().context("cannot find cordon's own program")?);
        command.args(args).current_dir(&self.home).stdin(Stdio::null());
        command.env("HOME", self.home.path()).env("CORDON_HOME", &self.state);
        Ok(command)
    }

    /// Shows a command, runs it, and shows and returns its output.
    pub fn show(&self, why: &str, args: &[&str]) -> Result<Vec<u8>> {
        let mut out = std::io::stdout();
        writeln!(out, "\n# {why}\n$ cordon {}", args.join(" "))?;
        let done = self.cordon(args)?.output().context("cannot run cordon")?;
        out.write_all(&done.stdout).and_then(|()| out.flush())?;
        std::io::stderr().write_all(&done.stderr)?;
        ensure!(done.status.success(), Diagnostic::new("the demo cannot go on", "see `cordon doctor`"));
        Ok(done.stdout)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // A box's own directories can be closed even to their owner.
        let remove = self.cordon(&["rm", "--force", "try", "web"]);
        remove.and_then(|mut remove| Ok(remove.output()?)).or_log("remove the demo's boxes");
        cordon_sys::tree::remove_tree(&self.state).or_log("remove the demo's state");
    }
}

pub fn went_wrong() -> Diagnostic {
    Diagnostic::new("the demo went wrong", "this is a bug in cordon; please report it")
}
