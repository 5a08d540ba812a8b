//! A set of paths, in which a look-up costs no more than the path is long.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::places::Table;

/// A tree of names. In each, `*` stands for anything.
#[derive(Default)]
pub struct Patterns {
    names: HashMap<OsString, Self>,
    globs: HashMap<OsString, Self>,
    /// The reason for this path, for all beneath it, and for some pattern that goes on from it.
    own: Option<&'static str>,
    beneath: Option<&'static str>,
    further: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Match {
    Is(&'static str),
    LeadsTo(&'static str),
}

impl Match {
    pub fn reason(self) -> Option<&'static str> {
        if let Self::Is(reason) = self { Some(reason) } else { None }
    }

    pub fn best(matches: impl IntoIterator<Item = Self>) -> Option<Self> {
        matches.into_iter().min_by_key(|it| it.reason().is_none())
    }
}

impl Patterns {
    pub fn of(table: Table) -> Self {
        let mut all = Self::default();
        for (reason, paths) in table {
            for path in paths.split_whitespace() {
                all.insert(path.as_ref(), reason, true);
            }
        }
        all
    }

    /// The first reason that a path is given stays.
    pub fn insert(&mut self, path: &Path, reason: &'static str, covers_contents: bool) {
        let end = path.iter().fold(self, |node, name| {
            node.further.get_or_insert(reason);
            if is_glob(name) { &mut node.globs } else { &mut node.names }.entry(name.into()).or_default()
        });
        end.own.get_or_insert(reason);
        end.beneath = end.beneath.or(covers_contents.then_some(reason));
    }

    pub fn find(&self, names: &[&OsStr]) -> Option<Match> {
        let Some((first, rest)) = names.split_first() else {
            return self.own.map(Match::Is).or(self.further.map(Match::LeadsTo));
        };
        let globs = self.globs.iter().filter(|(glob, _)| matches(glob, first)).map(|(_, node)| node);
        let deeper = self.names.get(*first).into_iter().chain(globs).filter_map(|node| node.find(rest));
        self.beneath.map(Match::Is).or_else(|| Match::best(deeper))
    }

    /// As [`Self::find`], for patterns that may start at any of the first `starts` names.
    pub fn find_within(&self, names: &[&OsStr], starts: usize) -> Option<Match> {
        Match::best((0..starts.min(names.len())).filter_map(|start| self.find(&names[start..])))
    }

    /// The place of the first name from `from` on at which a pattern starts.
    pub fn position(&self, names: &[&OsStr], from: usize) -> Option<usize> {
        (from..names.len()).find(|start| self.find(&names[*start..]).and_then(Match::reason).is_some())
    }
}

pub fn is_glob(name: impl AsRef<OsStr>) -> bool {
    name.as_ref().as_encoded_bytes().contains(&b'*')
}

pub fn matches(glob: &OsStr, name: &OsStr) -> bool {
    let mut parts = glob.as_encoded_bytes().split(|byte| *byte == b'*');
    let Some(rest) = name.as_encoded_bytes().strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let after = |rest: &'_ [u8], part: &[u8]| {
        (0..=rest.len()).find(|at| rest[*at..].starts_with(part)).map(|at| at + part.len())
    };
    parts.try_fold(rest, |rest, part| Some(&rest[after(rest, part)?..])).is_some_and(|rest| rest.ends_with(last))
}
