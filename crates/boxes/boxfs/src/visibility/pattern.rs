//! The patterns that `--hide` and `--expose` take.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use cordon_base::{Diagnostic, Result};
use cordon_changes::Pins;
use globset::{Glob, GlobMatcher};

use super::links::Resolver;
use super::search::list;
use crate::mounts::is_own_directory;

/// How many entries the patterns of one box may have to be tried on.
const MOST_ENTRIES: usize = 5_000_000;

pub fn is_pattern(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte))
}

/// Fails on a pattern that is malformed, and is not simply the name of something.
pub fn check_pattern(pattern: &Path) -> Result<()> {
    let existing = pattern.ancestors().find(|above| above.symlink_metadata().is_ok()).unwrap_or(Path::new("/"));
    for name in pattern.iter().skip(existing.iter().count()).filter(|name| is_pattern(name.as_ref())) {
        if let Err(error) = Glob::new(&name.to_string_lossy()) {
            let remedy = "`*`, `?`, `[a-z]` and `{a,b}` match within a name, and `**` any number of folders";
            return Err(Diagnostic::new(format_args!("cannot read the pattern {pattern:?}: {}", error.kind()), remedy));
        }
    }
    Ok(())
}

/// What the absolute `patterns` match, with links resolved, and those that match nothing. A plain path need not exist.
pub(super) fn expand(patterns: &BTreeSet<PathBuf>) -> Result<(BTreeSet<PathBuf>, Vec<&PathBuf>)> {
    expand_with(patterns, &Pins::default())
}

/// As [`expand`], with what the patterns match in `pins` too, which the host may no longer have.
pub(super) fn expand_with<'a>(
    patterns: &'a BTreeSet<PathBuf>,
    pins: &Pins,
) -> Result<(BTreeSet<PathBuf>, Vec<&'a PathBuf>)> {
    let (mut paths, mut unmatched, mut resolver) = (BTreeSet::new(), Vec::new(), Resolver::default());
    let mut search = Search { found: Vec::new(), entries_left: MOST_ENTRIES, pins };
    for pattern in patterns {
        if is_pattern(pattern) {
            search.descend(Path::new("/"), &Vec::from_iter(pattern.iter().skip(1).map(Step::new)))?;
        } else {
            search.found.push(pattern.clone());
        }
        if search.entries_left == 0 {
            let cause = format_args!("cannot find all that {pattern:?} matches among so many files");
            return Err(Diagnostic::new(cause, "start the pattern at a smaller folder, or hide the whole of one"));
        }
        unmatched.extend(search.found.is_empty().then_some(pattern));
        paths.extend(search.found.drain(..).map(|path| resolver.follow(&path).end));
    }
    Ok((paths, unmatched))
}

enum Step<'a> {
    AnyDirectories,
    /// A name always matches itself, whatever characters it has.
    Name(&'a OsStr, Option<GlobMatcher>),
}

impl<'a> Step<'a> {
    fn new(name: &'a OsStr) -> Self {
        if name == "**" {
            return Self::AnyDirectories;
        }
        // A malformed pattern has been refused, unless it is simply the name of something.
        let glob = name.to_str().filter(|_| is_pattern(name.as_ref())).and_then(|text| Glob::new(text).ok());
        Self::Name(name, glob.map(|glob| glob.compile_matcher()))
    }
}

struct Search<'a> {
    pins: &'a Pins,
    found: Vec<PathBuf>,
    entries_left: usize,
}

impl Search<'_> {
    fn descend(&mut self, path: &Path, steps: &[Step]) -> Result<()> {
        match steps {
            // All that is beneath a directory is as good as the directory, and covers what comes later.
            [] | [Step::AnyDirectories] => {
                let exists = self.sources(path).any(|source| source.symlink_metadata().is_ok());
                self.found.extend(exists.then(|| path.to_owned()));
            }
            [Step::Name(name, None), rest @ ..] => self.descend(&path.join(name), rest)?,
            [Step::Name(name, Some(glob)), rest @ ..] => {
                for inner in self.list(path, |it| it.file_name() == *name || glob.is_match(it.file_name()))? {
                    self.descend(&inner, rest)?;
                }
            }
            [Step::AnyDirectories, rest @ ..] => {
                self.descend(path, rest)?;
                for inner in self.list(path, |entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))? {
                    if !is_own_directory(&inner) {
                        self.descend(&inner, steps)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns paths and not entries, since those keep their directory open.
    fn list(&mut self, directory: &Path, is_wanted: impl Fn(&fs::DirEntry) -> bool) -> Result<BTreeSet<PathBuf>> {
        let mut paths = BTreeSet::new();
        for source in self.sources(directory) {
            let entries = list(&source, self.entries_left)?;
            self.entries_left -= entries.len();
            paths.extend(entries.into_iter().filter(&is_wanted).map(|entry| directory.join(entry.file_name())));
        }
        Ok(paths)
    }

    /// The host's `path`, and its copy if it is pinned.
    fn sources(&self, path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        [path.to_owned()].into_iter().chain(self.pins.covers(path).then(|| self.pins.source(path)))
    }
}
