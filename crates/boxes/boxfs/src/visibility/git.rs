//! Which files git tracks, and keeping git in a box from committing a hidden one as empty.
//!
//! A repository may be hostile, so git is never run on it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use cordon_changes::{GitIndex, LARGEST_INDEX, Pins};

const MOST_STAND_INS: usize = 10_000;
const SYSTEM_CONFIG: &str = "/etc/gitconfig";

/// To git, a file with this filter always has the content that the index gives it.
const FILTER: &str = "\n[filter \"cordon-hidden\"]\n\tclean = git cat-file blob :%f\n";

/// The top of the working tree that holds `path`.
pub(crate) fn top_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|directory| directory.join(".git").exists())
}

/// What cannot be read counts as tracking nothing, which hides more and never less.
fn read(file: &Path) -> Option<Vec<u8>> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= LARGEST_INDEX)?;
    fs::read(file).ok()
}

/// The path in a file such as `commondir`, which starts at `directory`.
fn read_path(file: &Path, prefix: &[u8], directory: &Path) -> Option<PathBuf> {
    directory.join(OsStr::from_bytes(read(file)?.strip_prefix(prefix)?.trim_ascii_end())).canonicalize().ok()
}

fn git_directory(top: &Path) -> Option<PathBuf> {
    let named = top.join(".git");
    Some(read_path(&named, b"gitdir: ", top).unwrap_or(named)).filter(|directory| directory.join("HEAD").is_file())
}

/// The directory that holds the repository's objects, which for a linked working tree is elsewhere.
pub fn common_directory(top: &Path) -> Option<PathBuf> {
    let directory = git_directory(top)?;
    let common = read_path(&directory.join("commondir"), b"", &directory).unwrap_or(directory);
    Some(common).filter(|common| common.join("HEAD").is_file() && common.join("objects").is_dir())
}

/// It remembers what it finds.
#[derive(Default)]
pub(super) struct Repositories {
    pins: Pins,
    /// For each directory, the top of its working tree.
    tops: HashMap<OsString, Option<PathBuf>>,
    /// For each of those, the names in its index, sorted.
    tracked: HashMap<PathBuf, Vec<Vec<u8>>>,
    /// Files for which no index need be read.
    untracked: HashSet<OsString>,
}

impl Repositories {
    pub fn new(pins: &Pins) -> Self {
        Self { pins: pins.clone(), ..Self::default() }
    }

    /// The tracked files at and beneath `path`.
    pub fn tracked_within(&mut self, path: &Path) -> Vec<PathBuf> {
        let directory = path.parent().filter(|_| !self.untracked.contains(path.as_os_str()));
        let Some(top) = directory.and_then(|directory| self.top_of(directory)) else { return Vec::new() };
        let names = self.tracked.entry(top.clone()).or_insert_with(|| tracked_in(&top, &self.pins).unwrap_or_default());
        let wanted = path.strip_prefix(&top).unwrap_or(path).as_os_str().as_bytes();
        let alike = names[names.partition_point(|name| name[..] < *wanted)..]
            .iter()
            .take_while(|name| name.starts_with(wanted));
        let within = alike.filter(|name| name.get(wanted.len()).is_none_or(|&next| next == b'/'));
        within.map(|name| top.join(OsStr::from_bytes(name))).collect()
    }

    /// Takes `file` for untracked if it was so at `time`, and its repository's index has not changed since. A home may
    /// have hundreds of repositories, whose indexes would take far longer to read than a box takes to start.
    pub fn recall_untracked(&mut self, file: &Path, time: SystemTime) {
        let Some(top) = file.parent().and_then(|directory| self.top_of(directory)) else { return };
        let is_unchanged = match top.join(".git/index").metadata() {
            // File times may be as coarse as two seconds.
            Ok(index) => time.duration_since(UNIX_EPOCH).is_ok_and(|time| index.ctime() + 2 < time.as_secs() as i64),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        self.untracked.extend(is_unchanged.then(|| file.into()));
    }

    fn top_of(&mut self, directory: &Path) -> Option<PathBuf> {
        if let Some(known) = self.tops.get(directory.as_os_str()) {
            return known.clone();
        }
        let top = if directory.join(".git").exists() {
            Some(directory.into())
        } else {
            directory.parent().and_then(|above| self.top_of(above))
        };
        self.tops.insert(directory.into(), top.clone());
        top
    }
}

fn tracked_in(top: &Path, pins: &Pins) -> Option<Vec<Vec<u8>>> {
    let is_index = |name: &OsStr| name == "index" || name.as_bytes().starts_with(b"sharedindex.");
    let indexes = fs::read_dir(pins.source(&git_directory(top)?)).ok()?.flatten();
    let mut names = Vec::new();
    for bytes in indexes.filter(|entry| is_index(&entry.file_name())).filter_map(|index| read(&index.path())) {
        GitIndex::parse(&bytes).inspect(|index| index.for_each(|entry| names.push(entry.name.to_vec())));
    }
    names.retain(|name| !name.is_empty());
    names.sort();
    names.dedup();
    Some(names)
}

/// The files to give a box so that its git takes each tracked file among the `hidden` for unchanged: a stand-in where
/// there would be none, and the settings of a filter. `given` are there already.
pub(super) fn protect_tracked(
    repositories: &mut Repositories,
    hidden: &BTreeSet<PathBuf>,
    given: &[(PathBuf, Vec<u8>)],
    exposed: &BTreeSet<PathBuf>,
) -> Vec<(PathBuf, Vec<u8>)> {
    let tracked = Vec::from_iter(hidden.iter().flat_map(|path| repositories.tracked_within(path)));
    let is_hidden = |file: &PathBuf| {
        let nearest = file.ancestors().find(|above| hidden.contains(*above) || exposed.contains(*above));
        let is_there = || repositories.pins.covers(file) || file.symlink_metadata().is_ok_and(|it| it.is_file());
        nearest.is_some_and(|nearest| hidden.contains(nearest)) && is_there()
    };
    let (mut files, mut attributes) = (Vec::new(), BTreeMap::<PathBuf, Vec<u8>>::new());
    for file in tracked.into_iter().filter(is_hidden).take(MOST_STAND_INS) {
        let Some((top, common)) = top_of(&file).and_then(|top| Some((top, common_directory(top)?))) else { continue };
        let text =
            attributes.entry(common.join("info/attributes")).or_insert_with_key(|file| read(file).unwrap_or_default());
        text.extend(
            format!("\n\"/{}\" filter=cordon-hidden\n", quoted(file.strip_prefix(top).unwrap_or(&file))).bytes(),
        );
        if !hidden.contains(&file) && given.iter().all(|(path, _)| *path != file) {
            files.push((file, Vec::new()));
        }
    }
    if !attributes.is_empty() {
        let config = read(SYSTEM_CONFIG.as_ref()).unwrap_or_default();
        files.push((super::resolve_links(SYSTEM_CONFIG.as_ref()), [&config, FILTER.as_bytes()].concat()));
    }
    files.into_iter().chain(attributes).collect()
}

/// A path as a pattern that matches it alone, to go within C's quotes.
fn quoted(path: &Path) -> String {
    let quote = |&byte: &u8| match byte {
        b'*' | b'?' | b'[' | b'\\' => format!("\\\\\\{byte:03o}"),
        b'/' | b'.' | b'-' | b'_' => char::from(byte).into(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    path.as_os_str().as_bytes().iter().map(quote).collect()
}
