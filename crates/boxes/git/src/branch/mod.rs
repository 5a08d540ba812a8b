//! Bringing a box's work home as a branch of the host's repository.

mod parent;
mod stage;
mod uncommitted;
mod work;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Seek;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use cordon_base::{Context, Diagnostic, Result};
use cordon_changes::{BoxTree, Changes, HostTree, Layers, Tree};

pub use self::uncommitted::LeftOut;
use self::uncommitted::Uncommitted;
use self::work::Work;
use crate::host::HostRepository;
use crate::jailed::{Git, brief, lines, records, text_of};
use crate::layout::{LARGEST_LIST, reflog};
use crate::replica::{Extent, Replica, range};

/// A branch to be made of a box's work.
pub struct Branch<'a> {
    pub git: &'a Git<'a>,
    pub host: &'a HostRepository,
    pub layers: &'a Layers,
    pub name: &'a str,
    /// Whether to replace a branch of that name, and to take the box's files even where they undo the host's commits.
    pub is_forced: bool,
}

/// All of a branch, checked and ready to be added to the host's repository.
pub struct BranchPlan {
    /// How many of the box's own commits the host lacks.
    pub commits: usize,
    /// How many files its last commit changes, if that is one of uncommitted work.
    pub uncommitted: usize,
    pub left_out: Vec<(PathBuf, LeftOut)>,
    /// The host's files that the box's own commits change, although they were hidden from it.
    pub committed_unseen: Vec<PathBuf>,
    /// The box's other branches that have new commits, fit for a terminal.
    pub other_branches: BTreeSet<String>,
    tip: String,
    /// The objects that the host lacks, if there are any.
    pack: Option<File>,
}

impl Branch<'_> {
    /// Changes nothing. `changes` are the box's own, [against its pins](cordon_changes::scan_against_pins).
    pub fn plan(&self, changes: &Changes) -> Result<BranchPlan> {
        let HostRepository { common, directory, top } = self.host;
        self.host.check_branch_name(self.name, self.is_forced)?;
        let tree = BoxTree::new(self.layers)?;
        let replica = |name, tree: &dyn Tree, extent| {
            Replica::new(self.git, name, tree, common, extent).map(|replica| replica.for_worktree(common, directory))
        };
        let (ours, theirs) = (replica("host", &HostTree, Extent::Refs)?, replica("box", &tree, Extent::Everything)?);
        // History must reach as far back as the host's does.
        let shallow = theirs.path().join("shallow");
        let boundary = HostTree.read(&common.join("shallow"), LARGEST_LIST)?;
        fs::write(&shallow, boundary.unwrap_or_default()).cannot_at("write", &shallow)?;

        let (known, mut tip) = (ours.tips()?, self.head(&tree, &theirs)?);
        let new = tip.as_ref().map_or(Ok(Vec::new()), |tip| theirs.run(&["rev-list", "--stdin"], &range(tip, &known)));
        let commits = lines(&new.map_err(unsound)?).count();
        let other_branches = other_branches(&theirs, known.iter().chain(&tip))?;
        let (mut uncommitted, mut left_out, mut committed_unseen) = (0, Vec::new(), Vec::new());
        if let Some(top) = top {
            let Self { git, host, layers, is_forced, .. } = *self;
            let work = &Work { git, host, layers, tree: &tree, replica: &theirs, top, is_forced };
            let staged = Uncommitted { work }.stage(changes, tip.as_deref())?;
            uncommitted = count_differences(&theirs, staged.parent.as_deref(), &staged.tree)?;
            (left_out, committed_unseen) = (staged.left_out, staged.committed_unseen);
            if uncommitted > 0 {
                tip = Some(self.commit(&theirs, staged.parent.as_deref(), &staged.tree)?);
            }
        }
        let tip =
            tip.ok_or_else(|| Diagnostic::new("it has no commit and no work to make one of", "nothing was changed"))?;
        let pack = checked_pack(&theirs, &ours, &range(&tip, &known)).map_err(unsound)?;
        Ok(BranchPlan { commits, uncommitted, left_out, committed_unseen, other_branches, tip, pack })
    }

    /// Adds the objects, and then the branch. A crash between the two leaves only what `git gc` removes.
    pub fn make(&self, plan: &BranchPlan) -> Result<()> {
        if let Some(pack) = &plan.pack {
            self.host.add_pack(pack.try_clone().cannot("read a pack")?)?;
        }
        self.host.make_branch(self.name, &plan.tip, self.is_forced)
    }

    /// The commit that the box is on, unless its branch is unborn.
    fn head(&self, tree: &BoxTree, replica: &Replica) -> Result<Option<String>> {
        let directory = &self.host.directory;
        let is_own = |file: &str| -> Result<bool> {
            Ok(tree.entry(&directory.join(file))?.is_some_and(|it| it.source().starts_with(&self.layers.upper)))
        };
        // A box that has only committed has no `HEAD` of its own, and the host's may have left for another branch since.
        if !is_own("HEAD")?
            && is_own("logs/HEAD")?
            && !self.layers.pins.covers(directory)
            && let Some(last) = reflog(tree, directory)?.pop()
            && let Some(commit) = replica.commit(&last)?
        {
            return Ok(Some(commit));
        }
        let head = replica.commit("HEAD").map_err(unsound)?;
        // Only a branch that has never been made leads to nothing.
        if head.is_none() && replica.ask(&["rev-parse", "--quiet", "--verify", "HEAD"])?.is_some() {
            return Err(unsound(Diagnostic::from_message("its HEAD is no commit")));
        }
        Ok(head)
    }

    fn commit(&self, replica: &Replica, parent: Option<&str>, tree: &str) -> Result<String> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let mut text =
            format!("tree {tree}\n{}", parent.map(|id| format!("parent {id}\n")).unwrap_or_default()).into_bytes();
        for role in ["author", "committer"] {
            let identity = self.host.identity(&role.to_uppercase())?;
            let identity = identity.unwrap_or_else(|| format!("cordon <cordon@localhost> {now} +0000").into());
            text.extend([role.as_bytes(), b" ", &identity, b"\n"].concat());
        }
        text.extend(format!("\nUncommitted work of box {}\n", self.layers.name).bytes());
        Ok(text_of(&replica.run(&["hash-object", "-t", "commit", "-w", "--stdin"], &text)?))
    }
}

fn unsound(error: Diagnostic) -> Diagnostic {
    error
        .because_of("its history is damaged or unsafe")
        .with_remedy("nothing was changed; `git fsck` in the box may say more")
}

fn other_branches<'a>(replica: &Replica, known: impl Iterator<Item = &'a String>) -> Result<BTreeSet<String>> {
    let input = String::from_iter(known.flat_map(|commit| ["^", commit, "\n"]));
    let arguments = ["log", "--ignore-missing", "--branches", "--glob=refs/stas[h]", "--stdin", "--format=%S"];
    Ok(lines(&replica.run(&arguments, input.as_bytes()).map_err(unsound)?).map(brief).collect())
}

fn count_differences(replica: &Replica, commit: Option<&str>, tree: &str) -> Result<usize> {
    let listed = match commit {
        Some(commit) => replica.run(&["diff-tree", "-r", "-z", "--name-only", commit, tree], &[]),
        None => replica.run(&["ls-tree", "-r", "-z", "--name-only", tree], &[]),
    };
    Ok(records(&listed?).count())
}

/// Packs the commits in `range` from the box's replica, and has the host's check them as a fetch with
/// `transfer.fsckObjects` would: each object's hash and form, and that nothing is missing.
fn checked_pack(theirs: &Replica, ours: &Replica, range: &[u8]) -> Result<Option<File>> {
    let mut pack = theirs.pack(&["--revs"], range)?;
    ours.attempt(&["index-pack", "--stdin", "--strict"], pack.try_clone()?)?.checked()?;
    ours.run(&["rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin"], range)?;
    // The number of objects follows the signature and the version.
    let mut count = [0; 4];
    pack.read_exact_at(&mut count, 8).and_then(|()| pack.rewind()).cannot("read a pack")?;
    Ok((count != [0; 4]).then_some(pack))
}
