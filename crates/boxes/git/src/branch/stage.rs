//! Making a tree of a box's files as `git add` would, in its replica's working tree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use cordon_base::{Context, Diagnostic, Result, escape};
use cordon_changes::{Change, Conflict, GitIndex, HostTree, Kind, LARGEST_INDEX, Layers, Tree, Version};

use super::work::Work;
use crate::jailed::{joined, path_from_line, path_of, records, text_of};

const LARGEST_RULES: u64 = 16 << 20;

/// What the box has done to one path. The default is a deletion.
#[derive(Default)]
pub(super) struct Edit<'a> {
    pub change: Option<&'a Change>,
    /// The box's file or link, without anything of the host's that it could not see.
    own: Option<Version>,
    /// What to take in place of that file's bytes.
    pub merged: Option<Vec<u8>>,
}

impl<'a> Edit<'a> {
    pub fn of(change: &'a Change) -> Self {
        let own = change.boxed.as_ref().filter(|own| matches!(own.meta.kind, Kind::File | Kind::Symlink));
        Self { change: Some(change), own: own.map(Version::as_stored), merged: None }
    }

    /// Whether it was made to a stand-in for the host's file at `path`.
    pub fn is_hidden(&self, layers: &Layers, path: &Path) -> bool {
        let is_of_stand_in = |change: &Change| change.is_spliced() || change.conflict == Some(Conflict::Hidden);
        let is_left_out =
            layers.pins.holding(path).is_some_and(|(_, pin)| path.ancestors().any(|it| pin.left_out.contains(it)));
        self.change.is_some_and(is_of_stand_in)
            || is_left_out
            || layers.may_hide(path) && self.change.is_some_and(|it| it.conflict.is_some())
    }
}

pub(super) struct Stage<'a>(&'a Work<'a>);

impl<'a> Stage<'a> {
    /// Gives the replica the rules of ignoring and converting that bear on `paths`.
    pub fn new<'p>(work: &'a Work, paths: impl Iterator<Item = &'p PathBuf>) -> Result<Self> {
        let (stage, host) = (Self(work), work.host);
        for directory in BTreeSet::from_iter(paths.flat_map(|path| path.ancestors().skip(1))) {
            for file in [".gitignore", ".gitattributes"].map(|name| directory.join(name)) {
                let path = work.top.join(&file);
                // Rules that are hidden from the box still hold.
                let rules = if work.layers.may_hide(&path) { HostTree.entry(&path) } else { work.tree.entry(&path) }?;
                let rules = rules.filter(|rules| rules.meta.kind == Kind::File);
                rules.map_or(Ok(()), |rules| stage.put(&file, &rules, None))?;
            }
        }
        let mut config = String::from("[core]\n");
        for key in ["autocrlf", "eol", "fileMode"] {
            let value = host.ask(&["config", "--get", &format!("core.{key}")])?.as_deref().map(text_of);
            config.extend(value.filter(|it| it.chars().all(char::is_alphanumeric)).map(|it| format!("{key} = {it}\n")));
        }
        for (key, usual_name, own_name) in
            [("excludesFile", "ignore", "exclude"), ("attributesFile", "attributes", "attributes")]
        {
            let chosen = host.ask(&["config", "--type=path", "--get", &format!("core.{key}")])?.map(path_from_line);
            let users = chosen.map(|path| work.top.join(path)).or_else(|| Some(user_configuration()?.join(usual_name)));
            let own_name = format!("info/{own_name}");
            for (path, copy) in
                users.map(|path| (path, usual_name)).into_iter().chain([(host.common.join(&own_name), &*own_name)])
            {
                for tree in [work.tree as &dyn Tree, &HostTree] {
                    work.replica
                        .append(copy, &[&tree.read(&path, LARGEST_RULES)?.unwrap_or_default()[..], b"\n"].concat())?;
                }
            }
            config += &format!("{key} = ../{usual_name}\n");
        }
        work.replica.append("config", config.as_bytes()).map(|()| stage)
    }

    pub fn ignored<'p>(&self, paths: impl Iterator<Item = &'p PathBuf>) -> Result<BTreeSet<PathBuf>> {
        // A name that begins with a colon would pass for a pathspec's magic.
        let input = self.0.git.file_of(&joined(paths.map(|path| Path::new(".").join(path))))?;
        let output = self.0.replica.attempt(&["check-ignore", "--no-index", "--stdin", "-z"], input)?;
        let listed = output.answer()?.unwrap_or_default();
        Ok(records(&listed).filter_map(|path| path.strip_prefix(b"./")).map(path_of).collect())
    }

    /// Returns the id of the tree that `parent` has once the `edits` are made to it.
    pub fn write_tree(&self, parent: Option<&str>, edits: &BTreeMap<PathBuf, Edit>) -> Result<String> {
        let replica = self.0.replica;
        let (filtered, entries) = self.filtered(edits)?;
        replica.run(&["read-tree", parent.unwrap_or("--empty")], &[])?;
        let removed = edits.iter().filter(|(_, edit)| edit.own.is_none()).map(|(path, _)| path);
        replica.run(&["update-index", "--force-remove", "-z", "--stdin"], &joined(removed))?;
        let mut written = Vec::new();
        for (path, edit) in edits.iter().filter(|(path, _)| !filtered.contains(*path)) {
            if let Some(own) = &edit.own {
                self.put(path, own, edit.merged.as_deref())?;
                written.push(path);
            }
        }
        replica.run(&["update-index", "--add", "--replace", "-z", "--stdin"], &joined(written))?;
        replica.run(&["update-index", "--add", "--replace", "-z", "--index-info"], &entries)?;
        // A partial clone lacks objects, and the branch is checked as a whole in any case.
        Ok(text_of(&replica.run(&["write-tree", "--missing-ok"], &[])?))
    }

    /// The files that the user's git would pass through a filter, and their entries in the form of `--index-info`.
    ///
    /// A filter may encrypt, so it cannot be skipped. Nor can it be run, since it may be a script of the working tree. So
    /// such a file is taken as the box has staged it.
    fn filtered(&self, edits: &BTreeMap<PathBuf, Edit>) -> Result<(BTreeSet<PathBuf>, Vec<u8>)> {
        let Work { host, layers, replica, tree, top, .. } = self.0;
        let drivers = host.ask(&["config", "-z", "--name-only", "--get-regexp", r"^filter\..*\.(clean|process)$"])?;
        let Some(drivers) = drivers else { return Ok(Default::default()) };
        let has_driver = |name: &[u8]| records(&drivers).any(|key| key.starts_with(&[b"filter.", name, b"."].concat()));
        let files = edits.iter().filter(|(_, edit)| edit.own.as_ref().is_some_and(|own| own.meta.kind == Kind::File));
        let attributes =
            replica.run(&["check-attr", "--stdin", "-z", "filter"], &joined(files.map(|(path, _)| path)))?;
        let attributes = Vec::from_iter(attributes.split(|&byte| byte == 0));
        let filtered = attributes.chunks_exact(3).filter(|row| has_driver(row[2])).map(|row| path_of(row[0]));
        let filtered = BTreeSet::from_iter(filtered);

        let (mut unstaged, mut entries) = (filtered.clone(), Vec::new());
        let index = tree.read(&host.directory.join("index"), LARGEST_INDEX)?.unwrap_or_default();
        GitIndex::parse(&index).inspect(|index| {
            index.for_each(|entry| {
                let path = path_of(entry.name);
                let Some(own) = edits.get(&path).filter(|it| it.merged.is_none()).and_then(|it| it.own.as_ref()) else {
                    return;
                };
                let (seconds, nanoseconds) = own.meta.attrs.mtime.seconds_and_nanoseconds();
                if (entry.modified, entry.size) == ((seconds as u32, nanoseconds), own.meta.size as u32)
                    && unstaged.remove(&path)
                {
                    let id = String::from_iter(entry.id.iter().map(|byte| format!("{byte:02x}")));
                    entries.extend([format!("{:o} {id}\t", entry.mode).as_bytes(), entry.name, b"\0"].concat());
                }
            })
        });
        match unstaged.first() {
            Some(path) => Err(Diagnostic::new(
                format_args!("git would pass {} through a filter, which cordon does not run", escape(&top.join(path))),
                format_args!(
                    "nothing was changed\nstage it first, with `cordon run --box {} -- git add -A`",
                    layers.name
                ),
            )),
            None => Ok((filtered, entries)),
        }
    }

    /// Puts a file or link in the replica's working tree, with `text` in place of its own if that is given.
    fn put(&self, path: &Path, version: &Version, text: Option<&[u8]>) -> Result<()> {
        // A running box may have had a link and, a moment later, a directory under one name.
        let mut place = self.0.replica.worktree();
        for name in path.parent().into_iter().flatten() {
            place.push(name);
            if !place.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                fs::create_dir(&place).cannot_at("stage", path)?;
            }
        }
        place.extend(path.file_name());
        if place.symlink_metadata().is_ok() {
            fs::remove_file(&place).cannot_at("stage", path)?;
        }
        if version.meta.kind == Kind::Symlink {
            return symlink(version.target()?, &place).cannot_at("stage", path);
        }
        let mode = if version.meta.attrs.mode & 0o100 == 0 { 0o600 } else { 0o700 };
        let mut file = File::options().write(true).create_new(true).mode(mode).open(&place).cannot_at("stage", path)?;
        match text {
            Some(text) => file.write_all(text).cannot_at("stage", path),
            None => version.copy_to(&file),
        }
    }
}

/// Where git looks for the user's rules if it is not told.
fn user_configuration() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("git"))
}
