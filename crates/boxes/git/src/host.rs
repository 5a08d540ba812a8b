//! The user's own repository, in which git runs as it would for them.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use cordon_base::{Context, Diagnostic, Result};

use crate::jailed::{failure, is_no, path_from_line, text_of};

/// The repository at the working directory. No path here has a link in it.
pub struct HostRepository {
    /// The top of the working tree, unless it is bare.
    pub top: Option<PathBuf>,
    /// Holds `HEAD` and the index.
    pub(crate) directory: PathBuf,
    /// Holds the objects and branches. It is another only for a linked working tree.
    pub(crate) common: PathBuf,
}

impl HostRepository {
    pub fn find() -> Result<Self> {
        let path = |option| {
            let path = path_from_line(run(&["rev-parse", option], Stdio::null())?);
            path.canonicalize().cannot_at("find", &path)
        };
        let (directory, common) = (path("--git-dir")?, path("--git-common-dir")?);
        let is_bare = text_of(&run(&["rev-parse", "--is-bare-repository"], Stdio::null())?) == "true";
        Ok(Self { top: (!is_bare).then(|| path("--show-toplevel")).transpose()?, directory, common })
    }

    /// Where all of its files are.
    pub fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        self.top.iter().chain([&self.common])
    }

    pub fn uses_sha256(&self) -> Result<bool> {
        Ok(self.ask(&["rev-parse", "--show-object-format"])?.is_some_and(|format| text_of(&format) == "sha256"))
    }

    /// What a command prints, or `None` if its answer is no.
    pub(crate) fn ask(&self, arguments: &[&str]) -> Result<Option<Vec<u8>>> {
        let output = command(arguments).output().cannot("run git")?;
        match output.status.success() {
            true => Ok(Some(output.stdout)),
            false if is_no(output.status, &output.stderr) => Ok(None),
            false => Err(failure(&output.stderr)),
        }
    }

    /// Who makes a commit, and when. `role` is `AUTHOR` or `COMMITTER`. It is `None` if git has not been told.
    pub(crate) fn identity(&self, role: &str) -> Result<Option<Vec<u8>>> {
        let output = command(&["var", &format!("GIT_{role}_IDENT")]).output().cannot("run git")?;
        Ok(output.status.success().then(|| output.stdout.trim_ascii_end().to_vec()))
    }

    /// Fails unless `name` can be given to a branch. One that exists is taken only if `may_replace`.
    pub(crate) fn check_branch_name(&self, name: &str, may_replace: bool) -> Result<()> {
        let full = format!("refs/heads/{name}");
        if name.starts_with('-') || ["HEAD", "@"].contains(&name) || self.ask(&["check-ref-format", &full])?.is_none() {
            let remedy = "`git help check-ref-format` has the rules";
            return Err(Diagnostic::new(format_args!("{name:?} is no name for a branch"), remedy));
        }
        if !may_replace && self.ask(&["show-ref", "--verify", "--quiet", &full])?.is_some() {
            let remedy = "choose another name, or replace it with --force";
            return Err(Diagnostic::new(format_args!("there is a branch {name:?} already"), remedy));
        }
        Ok(())
    }

    pub(crate) fn add_pack(&self, pack: File) -> Result<()> {
        run(&["index-pack", "--stdin"], pack.into()).map(drop)
    }

    /// git refuses to replace a branch that is checked out.
    pub(crate) fn make_branch(&self, name: &str, commit: &str, may_replace: bool) -> Result<()> {
        let force = if may_replace { "--force" } else { "--no-force" };
        run(&["branch", "--quiet", "--no-track", force, "--", name, commit], Stdio::null()).map(drop)
    }
}

/// A hook may lie in the working tree, and be the box's from an earlier commit.
fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    command.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]).args(arguments);
    command
}

fn run(arguments: &[&str], input: Stdio) -> Result<Vec<u8>> {
    let output = command(arguments).stdin(input).output().cannot("run git")?;
    if output.status.success() { Ok(output.stdout) } else { Err(failure(&output.stderr)) }
}
