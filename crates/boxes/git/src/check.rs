//! Finding out, before a commit, whether it would leave a repository that `git fsck` rejects.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_base::{Diagnostic, Result, escape};
use cordon_changes::{BoxTree, Change, CommittedTree, HostTree, Layers, Selection, Tree, Verb};

use crate::jailed::{Git, brief, lines};
use crate::layout::{is_object_file, is_repository, repositories};
use crate::replica::{Extent, Replica};

/// No `.git` file is larger.
const LARGEST_POINTER: u64 = 8 << 10;

/// What a commit would do to a repository, or why that cannot be told.
pub struct Damage {
    pub repository: PathBuf,
    /// It is fit for a terminal.
    pub complaint: String,
    /// The host has no such repository, so nothing of the user's is at stake.
    pub is_new: bool,
}

/// Tries each repository that `selection` changes, as the commit would leave it. `scratch` makes a directory for git to
/// work in, and is called only if there is one.
pub fn find_damage<S: AsRef<Path>>(
    layers: &Layers,
    selection: &Selection,
    scratch: impl FnOnce() -> Result<S>,
) -> Result<Vec<Damage>> {
    let (after, boxed) = (CommittedTree(selection), BoxTree::new(layers)?);
    let mut damage = Vec::new();
    for change in selection.iter().filter(|change| change.path.ends_with(".git")) {
        damage.extend(dangling_pointer(change, &boxed, &after)?);
    }
    let mut changed = repositories(selection.iter().map(|change| &*change.path), &[&HostTree, &boxed, &after])?;
    // One that goes altogether is not broken.
    for change in selection.iter().filter(|change| !change.boxed.as_ref().is_some_and(|boxed| boxed.meta.is_dir())) {
        changed.remove(&change.path);
    }
    if changed.is_empty() {
        return Ok(damage);
    }
    let scratch = scratch()?;
    let git = Git::new(scratch.as_ref());
    for repository in changed {
        let is_new = !is_repository(&HostTree, &repository)?;
        let complaints = match &git {
            Ok(git) => Check { git, selection, repository: &repository, is_new }.run(),
            Err(missing) => Err(missing.clone()),
        };
        let complaint = complaints.unwrap_or_else(|Diagnostic { cause, .. }| Some(cause));
        damage.extend(complaint.map(|complaint| Damage { repository, complaint, is_new }));
    }
    Ok(damage)
}

/// A linked working tree or a submodule is nothing without the directory that its `.git` file names.
fn dangling_pointer(change: &Change, boxed: &dyn Tree, after: &dyn Tree) -> Result<Option<Damage>> {
    let is_small = change.boxed.as_ref().is_some_and(|file| file.meta.size <= LARGEST_POINTER);
    let text = if is_small { after.read(&change.path, LARGEST_POINTER)? } else { None };
    let Some(target) = text.as_ref().and_then(|text| text.strip_prefix(b"gitdir: ")) else { return Ok(None) };
    let target = change.path.with_file_name(OsStr::from_bytes(target.trim_ascii_end()));
    let head = target.join("HEAD");
    Ok((boxed.resolve(&head)?.is_some() && after.resolve(&head)?.is_none()).then(|| Damage {
        repository: change.path.clone(),
        complaint: format!("it leads to {}, which stays in the box", escape(&target)),
        is_new: change.host.is_none(),
    }))
}

struct Check<'a> {
    git: &'a Git<'a>,
    selection: &'a Selection,
    repository: &'a Path,
    is_new: bool,
}

impl Check<'_> {
    /// Returns the first complaint that git would have after the commit, and does not have already.
    fn run(&self) -> Result<Option<String>> {
        // A quick look that fails, for whatever reason, only leaves the verdict to the full one.
        if !self.is_new && self.only_adds_objects() && self.passes_quick_look().unwrap_or(false) {
            return Ok(None);
        }
        let after = self.complaints(&CommittedTree(self.selection))?;
        let before = if self.is_new || after.is_empty() { Vec::new() } else { self.complaints(&HostTree)? };
        let before = BTreeSet::from_iter(before);
        Ok(after.into_iter().find(|complaint| !before.contains(complaint)).map(|it| format!("git says: {it}")))
    }

    fn complaints(&self, tree: &dyn Tree) -> Result<Vec<String>> {
        fsck(self.git, &self.replica("whole", tree, Extent::Exactly)?, &[])
    }

    fn replica(&self, name: &str, tree: &dyn Tree, extent: Extent) -> Result<Replica<'_>> {
        Replica::new(self.git, name, tree, self.repository, extent)
    }

    /// Whether the history that the host has stays just as it is.
    fn only_adds_objects(&self) -> bool {
        self.selection.iter().all(|change| match change.path.strip_prefix(self.repository) {
            Ok(path) if path.starts_with("objects") => {
                change.verb() == Verb::Added && (is_object_file(path) || change.latest().meta.is_dir())
            }
            Ok(path) => path != Path::new("shallow"),
            Err(_) => true,
        })
    }

    /// Checks the new objects, and that all that is named leads to the host's history, without reading that history.
    fn passes_quick_look(&self) -> Result<bool> {
        let after = CommittedTree(self.selection);
        let (whole, new) =
            (self.replica("after", &after, Extent::Everything)?, self.replica("new", &after, Extent::NewObjects)?);
        // fsck takes a shallow commit to have no parents.
        let known = self.replica("host", &HostTree, Extent::Everything)?.tips()?;
        whole.append("shallow", String::from_iter(known.into_iter().map(|commit| commit + "\n")).as_bytes())?;
        if !fsck(self.git, &whole, &["--connectivity-only"])?.is_empty() {
            return Ok(false);
        }
        let complaints = fsck(self.git, &new, &[])?;
        if complaints.is_empty() {
            return Ok(true);
        }
        // It reads the `.gitmodules` and `.gitattributes` of each new tree, which are mostly old objects.
        let missing = complaints.iter().filter_map(|it| it.strip_prefix("error in blob ")?.split(':').next());
        let pack = whole.pack(&[], String::from_iter(missing.flat_map(|id| [id, "\n"])).as_bytes())?;
        new.attempt(&["index-pack", "--stdin"], pack)?.checked()?;
        Ok(fsck(self.git, &new, &[])?.is_empty())
    }
}

/// Returns git's complaints, which are none only if it passes.
fn fsck(git: &Git, replica: &Replica, options: &[&str]) -> Result<Vec<String>> {
    let output =
        replica.attempt(&[&["fsck", "--no-dangling", "--no-progress"], options].concat(), git.file_of(&[])?)?;
    if output.status.success() {
        return Ok(Vec::new());
    }
    let printed = [output.stderr.clone(), output.bytes()?].concat();
    let printed = String::from_utf8_lossy(&printed).replace(&format!("{}/", replica.path().display()), "");
    let is_complaint = |line: &&[u8]| !line.starts_with(b"warning") && !line.starts_with(b"notice");
    let complaints = Vec::from_iter(lines(printed.as_bytes()).filter(is_complaint).map(brief));
    if complaints.is_empty() { Err(Diagnostic::from_message("git fsck failed without a word")) } else { Ok(complaints) }
}
