//! Scratch repositories, in which git can be run on a hostile one's refs and objects.

mod fill;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use cordon_base::{Context, Diagnostic, OrLog, Result};
use cordon_changes::Tree;
use cordon_sys::tree::remove_tree;

pub(crate) use self::fill::Extent;
use self::fill::Filler;
use crate::jailed::{Git, Output, lines, records, text_of};

const LARGEST_CONFIG: u64 = 16 << 20;

/// Dropping it removes it.
pub(crate) struct Replica<'a> {
    git: &'a Git<'a>,
    /// Its common directory.
    path: PathBuf,
    /// That, or the directory in it of a linked working tree.
    git_directory: PathBuf,
    /// The directories outside it that hold its objects.
    stores: Vec<PathBuf>,
}

impl<'a> Replica<'a> {
    /// Replicates the `repository` in `tree`. No other replica may have this `name` meanwhile.
    pub fn new(git: &'a Git, name: &str, tree: &dyn Tree, repository: &Path, extent: Extent) -> Result<Self> {
        let path = git.scratch().join(name);
        let mut replica = Self { git, git_directory: path.clone(), path, stores: Vec::new() };
        replica.stores = Filler::new(tree, extent, &replica.path).fill(repository)?;
        replica.configure(&tree.read(&repository.join("config"), LARGEST_CONFIG)?.unwrap_or_default(), extent)?;
        Ok(replica)
    }

    /// Has `HEAD` and the index be those of `directory`, which is the `repository` or one of its linked working trees.
    #[must_use]
    pub fn for_worktree(mut self, repository: &Path, directory: &Path) -> Self {
        self.git_directory.extend(directory.strip_prefix(repository).unwrap_or(Path::new("")));
        self
    }

    /// Of the repository's `config`, it takes only what says how to read it.
    fn configure(&self, config: &[u8], extent: Extent) -> Result<()> {
        let mut command = self.git.command();
        command.args(["config", "--file", "-", "--no-includes", "--list", "-z"]).env("GIT_DIR", "/dev/null");
        let listed = self.git.run(command, self.git.file_of(config)?, &[])?.checked()?.bytes()?;
        let mut text = String::new();
        for setting in records(&listed).map(text_of) {
            let (key, value) = setting.split_once('\n').unwrap_or((&setting, "true"));
            let (key, value) = match key.split_once('.').unwrap_or_default() {
                ("core", "repositoryformatversion") => (key, value),
                ("extensions", "refstorage") if extent == Extent::NewObjects => continue,
                ("extensions", "partialclone") => ("remote.origin.promisor", "true"),
                ("extensions", _) => (key, value),
                ("remote", name) if name.ends_with(".promisor") => ("remote.origin.promisor", value),
                _ => continue,
            };
            if ![key, value].concat().chars().all(|it| it.is_ascii_alphanumeric() || ".-".contains(it)) {
                return Err(Diagnostic::from_message("its configuration names an unknown format"));
            }
            let (section, name) = key.rsplit_once('.').unwrap_or_default();
            text += &format!("[{section}]\n{name} = {value}\n");
        }
        if extent != Extent::Exactly {
            // These speak of all the objects, and a replica may have more or fewer.
            text += "[core]\ncommitGraph = false\nmultiPackIndex = false\n[pack]\nuseBitmaps = false\n";
        }
        self.append("config", text.as_bytes())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds to a file of the replica's, which need not exist.
    pub fn append(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.path.join(name);
        let file = fs::create_dir_all(path.parent().unwrap_or(&path))
            .and_then(|()| File::options().append(true).create(true).open(&path));
        file.and_then(|mut file| file.write_all(bytes)).cannot_at("write", &path)
    }

    /// Runs git at the top of the replica's working tree, whether or not it succeeds.
    pub fn attempt(&self, arguments: &[&str], input: File) -> Result<Output> {
        let mut command = self.git.command();
        command.args(arguments).env("GIT_DIR", &self.git_directory).env("GIT_WORK_TREE", self.worktree());
        command.current_dir(self.worktree());
        self.git.run(command, input, &self.stores)
    }

    /// The names of its linked working trees, sorted.
    pub fn worktree_names(&self) -> Result<BTreeSet<String>> {
        let directory = self.path.join("worktrees");
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        match fs::read_dir(&directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
            entries => entries.and_then(|entries| entries.map(name).collect()).cannot_at("list", &directory),
        }
    }

    /// It starts empty.
    pub fn worktree(&self) -> PathBuf {
        self.path.join(fill::WORKTREE)
    }

    /// Returns what a command prints, given `input`.
    pub fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.attempt(arguments, self.git.file_of(input)?)?.checked()?.bytes()
    }

    /// Returns the line that a command prints, or `None` if its answer is no.
    pub fn ask(&self, arguments: &[&str]) -> Result<Option<String>> {
        Ok(self.attempt(arguments, self.git.file_of(&[])?)?.answer()?.as_deref().map(text_of))
    }

    /// The commit that `name` leads to, if there is one.
    pub fn commit(&self, name: &str) -> Result<Option<String>> {
        self.ask(&["rev-parse", "--quiet", "--verify", &format!("{name}^{{commit}}")])
    }

    /// The commits that all refs and each `HEAD` name, and the reflogs if it has those.
    pub fn tips(&self) -> Result<Vec<String>> {
        Ok(lines(&self.run(&["rev-list", "--no-walk=unsorted", "--all", "--reflog"], &[])?).map(text_of).collect())
    }

    /// Packs what `arguments` and `input` choose. The file is ready to be read.
    pub fn pack(&self, arguments: &[&str], input: &[u8]) -> Result<File> {
        let arguments = [&["pack-objects", "--quiet", "--stdout"], arguments].concat();
        let mut pack = self.attempt(&arguments, self.git.file_of(input)?)?.checked()?.stdout;
        pack.rewind().cannot("read a pack").map(|()| pack)
    }
}

/// What git reads with `--stdin` as the history of `tip` without that of the `known` commits.
pub(crate) fn range<'a>(tip: &str, known: impl IntoIterator<Item = &'a String>) -> Vec<u8> {
    known.into_iter().fold(format!("{tip}\n"), |text, commit| text + "^" + commit + "\n").into_bytes()
}

impl Drop for Replica<'_> {
    fn drop(&mut self) {
        remove_tree(&self.path).or_log("remove a replica");
    }
}
