//! Which changes would let the box's code run on the host unasked, or with more privilege.

mod git;
mod places;

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::change::Change;
use crate::meta::{CAPABILITIES, Kind};
use crate::version::Version;
use crate::{escape, wine};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Risk {
    /// The path is one that the system or a common tool acts on. The text says how.
    Place(&'static str),
    /// A link, where a folder leads to such a path.
    Detour(&'static str),
    SetId,
    Capabilities,
    /// A new program, found before this one.
    Shadows(PathBuf),
    ReplacesProgram,
    /// A Wine registry file, with why it cannot be read if that is the reason.
    WholeRegistry(Option<Box<str>>),
}

/// The host's sensitive places.
pub struct Risks {
    /// Each stands for all beneath it too.
    places: HashMap<PathBuf, &'static str>,
    /// The folders above those.
    approaches: HashMap<PathBuf, &'static str>,
    /// Where programs are looked for, in order.
    search_path: Vec<PathBuf>,
}

impl Risks {
    /// For a user with this home directory, `$XDG_CONFIG_HOME` and `$PATH`. Other users' homes are found on the host.
    pub fn new(home: Option<&Path>, config: Option<&Path>, search_path: &[PathBuf]) -> Self {
        let others = std::fs::read_dir("/home").into_iter().flatten().flatten().map(|entry| entry.path()).take(256);
        let homes = home.map(Path::to_owned).into_iter().chain(["/root", "/etc/skel"].map(PathBuf::from)).chain(others);
        let mut risks = Self { places: HashMap::new(), approaches: HashMap::new(), search_path: Vec::new() };
        for (path, reason) in places::all(&homes.collect::<Vec<_>>(), config) {
            // A start-up file is often a link into a repository of dotfiles, where a change is just as potent.
            for path in [resolve(&path), path] {
                risks.approaches.extend(path.ancestors().skip(1).map(|folder| (folder.to_owned(), reason)));
                risks.places.insert(path, reason);
            }
        }

        // Many a profile puts these first as soon as they exist.
        let personal = home.into_iter().flat_map(|home| ["bin", ".local/bin"].map(|folder| home.join(folder)));
        let personal = personal.filter(|folder| !search_path.contains(folder));
        let standard =
            ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
        for folder in personal.chain(search_path.iter().cloned()).chain(standard).filter(|it| it.is_absolute()) {
            let folder = resolve(&folder);
            if !risks.search_path.contains(&folder) {
                for approach in folder.ancestors() {
                    risks.approaches.entry(approach.to_owned()).or_insert("programs are looked for there");
                }
                risks.search_path.push(folder);
            }
        }
        risks
    }

    pub fn of(&self, change: &Change) -> Option<Risk> {
        let latest = &change.latest().meta;
        let place = || self.of_place(&change.path);
        if latest.is_dir() && change.host.as_ref().is_none_or(|host| host.meta.is_dir()) {
            // A folder does nothing by itself, but opening one lets other users fill it.
            let opened = change.boxed.is_some() && latest.attrs.mode & 0o002 != 0;
            return place().filter(|_| opened || change.keeps_folder());
        }
        let Some(boxed) = &change.boxed else { return place() };
        let detour = || self.approaches.get(&change.path).filter(|_| latest.kind == Kind::Symlink).copied();
        privilege(boxed)
            .or_else(place)
            .or_else(|| detour().map(Risk::Detour))
            .or_else(|| git::risk(change, boxed).map(Risk::Place))
            .or_else(|| self.on_search_path(change, boxed))
            .or_else(|| wine::is_hive(change).then(|| Risk::WholeRegistry(change.unreadable.clone())))
            .or_else(|| places::of_windows(&change.path, latest.kind).map(Risk::Place))
    }

    /// The risk of any change at this path.
    pub fn of_place(&self, path: &Path) -> Option<Risk> {
        path.ancestors().find_map(|path| self.places.get(path)).copied().map(Risk::Place)
    }

    fn on_search_path(&self, change: &Change, boxed: &Version) -> Option<Risk> {
        let runs = |version: &Version| version.meta.is_executable() || version.meta.kind == Kind::Symlink;
        let position = self.search_path.iter().position(|folder| Some(&**folder) == change.path.parent())?;
        if !runs(boxed) {
            return None;
        }
        if change.host.as_ref().is_some_and(runs) {
            return (!change.same_content).then_some(Risk::ReplacesProgram);
        }
        let name = change.path.file_name()?;
        let is_program =
            |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
        self.search_path[position + 1..].iter().map(|folder| folder.join(name)).find(is_program).map(Risk::Shadows)
    }
}

fn privilege(boxed: &Version) -> Option<Risk> {
    let attrs = &boxed.meta.attrs;
    match boxed.meta.kind {
        Kind::File if attrs.mode & 0o6000 != 0 => Some(Risk::SetId),
        Kind::File if attrs.xattrs.contains_key(CAPABILITIES) => Some(Risk::Capabilities),
        _ => None,
    }
}

/// An absolute path with the host's links resolved, as far as it exists.
pub fn resolve(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Ok(resolved), _) => resolved,
        (Err(_), Some((folder, name))) => resolve(folder).join(name),
        (Err(_), None) => path.to_owned(),
    }
}

impl Display for Risk {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Place(reason) => out.write_str(reason),
            Self::Detour(reason) => write!(out, "a link on the way to a sensitive place ({reason})"),
            Self::SetId => out.write_str("setuid or setgid: runs with its owner's privileges"),
            Self::Capabilities => out.write_str("file capabilities: runs with some of root's privileges"),
            Self::Shadows(program) => write!(out, "shadows {} on PATH", escape(program)),
            Self::WholeRegistry(None) => out.write_str("a whole Wine registry, whose values are not reviewed"),
            Self::WholeRegistry(Some(why)) => write!(out, "a Wine registry that cannot be reviewed by value: {why}"),
            Self::ReplacesProgram => out.write_str("replaces a program on PATH"),
        }
    }
}
