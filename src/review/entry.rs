//! One change, to a file or in a registry, and which changes a user means.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cordon_base::{escape, escape_line};
use cordon_changes::{Change, Changes, Kind, Move, RegistryChange, Risks, Verb};
use cordon_registry::Selector;

use super::subject;

#[derive(Clone, Copy)]
pub enum Entry<'a> {
    File(&'a Change),
    Registry(&'a RegistryChange),
}

/// Names an entry, and outlives it.
#[derive(PartialEq, Eq, Hash)]
pub enum Id {
    File(PathBuf),
    Registry(usize),
}

impl<'a> Entry<'a> {
    pub fn all(files: impl Iterator<Item = &'a Change>, registry: &'a [RegistryChange]) -> impl Iterator<Item = Self> {
        files.map(Self::File).chain(registry.iter().map(Self::Registry))
    }

    pub fn id(self) -> Id {
        match self {
            Self::File(change) => Id::File(change.path.clone()),
            Self::Registry(change) => Id::Registry(change.number),
        }
    }

    pub fn verb(self) -> Verb {
        match self {
            Self::File(change) => change.verb(),
            Self::Registry(change) => change.verb(),
        }
    }

    /// Its path, fit for a terminal.
    pub fn label(self) -> String {
        match self {
            Self::File(change) => escape(&change.path).to_string(),
            Self::Registry(change) => escape_line(change.edit.path().as_bytes()).to_string(),
        }
    }

    pub fn risk(self, risks: &Risks) -> Option<String> {
        match self {
            Self::File(change) => risks.of(change).map(|risk| risk.to_string()),
            Self::Registry(change) => change.edit.risk().map(String::from),
        }
    }

    /// Why a commit would refuse it.
    pub fn warnings(self, risks: &Risks) -> Vec<String> {
        let conflict = self.conflict().map(|conflict| format!("conflict: {conflict}"));
        self.risk(risks).map(|risk| format!("risk: {risk}")).into_iter().chain(conflict).collect()
    }

    pub fn conflict(self) -> Option<String> {
        match self {
            Self::File(change) => change.conflict.map(|conflict| conflict.to_string()),
            Self::Registry(change) => change.edit.is_conflict.then(|| "changed on the host too".into()),
        }
    }

    /// If it is the half of a move that arrives, the path of the half that leaves.
    pub fn moved_from(self) -> Option<&'a Path> {
        if let Self::File(Change { moved: Some(Move::From { path, .. }), .. }) = self { Some(path) } else { None }
    }

    pub fn moved_to(self) -> Option<&'a Path> {
        if let Self::File(Change { moved: Some(Move::To(path)), .. }) = self { Some(path) } else { None }
    }

    pub fn path(self) -> Option<&'a Path> {
        if let Self::File(change) = self { Some(&change.path) } else { None }
    }

    /// Whether `other` comes or goes with it.
    pub fn encloses(self, other: Self) -> bool {
        match (self, other) {
            (Self::File(outer), Self::File(inner)) => !outer.keeps_directory() && inner.path.starts_with(&outer.path),
            (Self::Registry(outer), Self::Registry(inner)) => {
                outer.file == inner.file && outer.edit.encloses(&inner.edit)
            }
            _ => false,
        }
    }

    pub fn file_size(self) -> u64 {
        match self {
            Self::File(change) if change.latest().meta.kind == Kind::File => change.latest().meta.size,
            _ => 0,
        }
    }

    pub fn prefix(self) -> Option<&'a Path> {
        if let Self::Registry(change) = self { Some(change.prefix()) } else { None }
    }
}

/// The PATHs of a command. With none, everything is named.
pub struct Named {
    files: HashSet<PathBuf>,
    keys: Vec<Selector>,
    /// The first that has no change, fit for a terminal.
    pub unchanged: Option<String>,
}

impl Named {
    pub fn new(paths: &[PathBuf], changes: &Changes) -> Result<Self> {
        let mut named = Self { files: HashSet::new(), keys: Vec::new(), unchanged: None };
        for typed in paths {
            let unchanged = match registry_path(typed) {
                Some(selector) => {
                    let is_changed = changes.registry().iter().any(|change| selector.selects(&change.edit));
                    named.keys.push(selector);
                    (!is_changed).then(|| escape_line(typed.as_os_str().as_encoded_bytes()).to_string())
                }
                None => {
                    let path = subject::locate(typed, changes)?;
                    let unchanged = (!changes.any_within(&path)).then(|| escape(&path).to_string());
                    named.files.insert(path);
                    unchanged
                }
            };
            named.unchanged = named.unchanged.or(unchanged);
        }
        Ok(named)
    }

    /// Whether `entry` is at or beneath one of them.
    pub fn includes(&self, entry: Entry) -> bool {
        let has_file = |file: &Path| file.ancestors().any(|path| self.files.contains(path));
        match entry {
            _ if self.files.is_empty() && self.keys.is_empty() => true,
            Entry::File(change) => has_file(&change.path),
            Entry::Registry(change) => has_file(&change.file) || self.keys.iter().any(|key| key.selects(&change.edit)),
        }
    }

    pub fn has_any_within(&self, directory: &Path) -> bool {
        self.files.iter().any(|file| file.starts_with(directory))
    }

    /// Whether `entry` is itself one of them.
    pub fn has(&self, entry: Entry) -> bool {
        match entry {
            Entry::File(change) => self.files.contains(&change.path),
            Entry::Registry(change) => self.keys.iter().any(|key| key.names(&change.edit)),
        }
    }
}

pub fn registry_path(typed: &Path) -> Option<Selector> {
    Selector::new(typed.to_str()?)
}
