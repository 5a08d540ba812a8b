//! Which changes would let the box's code run on the host unasked, or with more privilege, or would
//! cost the user their files.

mod git;
mod git_config;
mod loss;
mod patterns;
mod places;
mod read;
mod routine;
mod shell;
mod survey;

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use cordon_base::escape;

use self::patterns::Match;
pub use self::read::resolve;
use self::read::{link_target, small_text};
pub use self::survey::Places;
use crate::change::Change;
use crate::change_set::Changes;
use crate::meta::{CAPABILITIES, Kind};
use crate::version::Version;
use crate::wine;

/// How many of the box's own links and scripts are followed, and up to what size.
const MAX_FOLLOWED: usize = 64;
const LARGEST_FOLLOWED: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Risk {
    /// The path is one that the system or a common tool acts on. The text says how.
    Place(&'static str),
    /// A link, where a directory leads to such a path.
    Detour(&'static str),
    /// A link to such a path.
    LinkTo(&'static str),
    /// This many of the user's files are deleted, here or beside it.
    Loss(usize),
    SetId,
    Capabilities,
    /// A new program, found before this one.
    Shadows(PathBuf),
    ReplacesProgram,
    /// A Wine registry file, with why it cannot be read if that is the reason.
    WholeRegistry(Option<Box<str>>),
}

/// The risks among a box's changes.
pub struct Risks(HashMap<PathBuf, Risk>);

impl Risks {
    /// Assesses `changes` for this process's user, environment and working directory.
    pub fn new(changes: &Changes) -> Self {
        let mut judge = Assessor::new(changes);
        for directory in changes.iter().filter_map(|change| change.path.parent()) {
            judge.places.visit(directory);
        }
        judge.follow_the_box();
        let losses =
            loss::find(changes, &judge.places).into_iter().map(|(path, files)| (path.into(), Risk::Loss(files)));
        let mut risks = HashMap::from_iter(losses);
        risks.extend(changes.iter().filter_map(|change| judge.of(change).map(|risk| (change.path.clone(), risk))));
        Self(risks)
    }

    pub fn of(&self, change: &Change) -> Option<&Risk> {
        self.0.get(&change.path)
    }
}

struct Assessor<'a> {
    changes: &'a Changes,
    places: Places,
    /// Where programs are looked for, in order.
    search_path: Vec<PathBuf>,
}

impl<'a> Assessor<'a> {
    fn new(changes: &'a Changes) -> Self {
        let (places, mut search_path) = (Places::of_host(), Vec::new());
        let given = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
        // Many a profile puts these first as soon as they exist.
        let personal = places.home.iter().flat_map(|home| ["bin", ".local/bin"].map(|directory| home.join(directory)));
        let personal = personal.filter(|directory| !given.contains(directory));
        let standard =
            ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
        for directory in personal.chain(given.iter().cloned()).chain(standard).filter(|it| it.is_absolute()) {
            search_path.extend(Some(resolve(&directory)).filter(|directory| !search_path.contains(directory)));
        }
        Self { changes, places, search_path }
    }

    /// Adds to the places what the box's own risky links and scripts lead to. Those are flagged in any case, so this
    /// only helps their reviewer, and can stop early.
    fn follow_the_box(&mut self) {
        let reason = |change: &'a Change| match self.of_place(change, change.boxed.as_ref()?)? {
            Risk::Place(reason) => Some((&change.path, change.boxed.as_ref()?, reason)),
            _ => None,
        };
        let files = self.changes.iter().filter(|change| !change.latest().meta.is_dir());
        for (path, boxed, reason) in Vec::from_iter(files.filter_map(reason).take(MAX_FOLLOWED)) {
            if let Some(target) = link_target(path, boxed) {
                self.places.mark(&target, reason, false);
            } else if let Some(text) = small_text(boxed).filter(|text| text.len() < LARGEST_FOLLOWED) {
                self.places.follow_boxed(path, reason, &text);
            }
        }
    }

    fn of(&mut self, change: &Change) -> Option<Risk> {
        let latest = &change.latest().meta;
        let fixed = || self.places.fixed(&change.path)?.reason().map(Risk::Place);
        if latest.is_dir() && change.host.as_ref().is_none_or(|host| host.meta.is_dir()) {
            // A directory does nothing by itself, but opening one lets other users fill it.
            let opened = change.boxed.is_some() && latest.attrs.mode & 0o002 != 0;
            return (opened || change.keeps_directory()).then(fixed)?;
        }
        let Some(boxed) = &change.boxed else { return fixed() };
        privilege(boxed)
            .or_else(|| self.of_place(change, boxed))
            .or_else(|| self.on_search_path(change, boxed))
            .or_else(|| self.of_link(change, boxed))
            .or_else(|| wine::is_hive(change).then(|| Risk::WholeRegistry(change.unreadable.clone())))
            .or_else(|| places::of_windows(&change.path, latest.kind).map(Risk::Place))
    }

    fn of_place(&self, change: &Change, boxed: &Version) -> Option<Risk> {
        let path = &change.path;
        // Installing again writes the same files anew.
        let is_as_it_was =
            change.same_content && change.host.as_ref().is_some_and(|it| it.meta.attrs.mode == boxed.meta.attrs.mode);
        let by_name =
            self.places.by_name(path).filter(|_| !is_as_it_was && !routine::is_routine(change, boxed, self.changes));
        match Match::best([self.places.fixed(path), by_name].into_iter().flatten()) {
            Some(Match::Is(reason)) => Some(Risk::Place(reason)),
            Some(Match::LeadsTo(reason)) if boxed.meta.kind == Kind::Symlink => Some(Risk::Detour(reason)),
            _ => git::risk(change, boxed, self.changes).map(Risk::Place).or_else(|| {
                let is_own = || {
                    self.places.dependency_in(path).is_none() && !routine::is_checked_out(change, boxed, self.changes)
                };
                let installs =
                    path.ends_with("package.json") && is_own() && routine::has_new_install_script(change, boxed);
                installs.then_some(Risk::Place("install script: runs at the next `npm install`"))
            }),
        }
    }

    fn of_link(&mut self, change: &Change, boxed: &Version) -> Option<Risk> {
        let target = link_target(&change.path, boxed)?;
        if self.search_path.iter().any(|directory| directory.starts_with(&change.path)) {
            return Some(Risk::Detour("programs are looked for there"));
        } else if routine::is_checked_out(change, boxed, self.changes) {
            return None;
        }
        // Whatever later writes to the link writes to its target.
        let trail = self.places.trail(&target);
        let reason = trail.iter().find_map(|path| self.places.reason(path));
        reason.filter(|reason| *reason != survey::RUN).map(Risk::LinkTo)
    }

    fn on_search_path(&self, change: &Change, boxed: &Version) -> Option<Risk> {
        let runs = |version: &Version| version.meta.is_executable() || version.meta.kind == Kind::Symlink;
        let position = self.search_path.iter().position(|directory| Some(&**directory) == change.path.parent())?;
        if !runs(boxed) {
            return None;
        }
        if change.host.as_ref().is_some_and(runs) {
            return (!change.same_content).then_some(Risk::ReplacesProgram);
        }
        let name = change.path.file_name()?;
        let is_program =
            |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
        self.search_path[position + 1..]
            .iter()
            .map(|directory| directory.join(name))
            .find(is_program)
            .map(Risk::Shadows)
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

impl Display for Risk {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Place(reason) => out.write_str(reason),
            Self::Detour(reason) => write!(out, "a link on the way to a sensitive place ({reason})"),
            Self::LinkTo(reason) => write!(out, "a link to a sensitive place ({reason})"),
            Self::Loss(1) => out.write_str("deletes a file of yours that no tool would make again"),
            Self::Loss(files) => write!(out, "{files} of your files are deleted here, which no tool would make again"),
            Self::SetId => out.write_str("setuid or setgid: runs with its owner's privileges"),
            Self::Capabilities => out.write_str("file capabilities: runs with some of root's privileges"),
            Self::Shadows(program) => write!(out, "shadows {} on PATH", escape(program)),
            Self::WholeRegistry(None) => out.write_str("a whole Wine registry, whose values are not reviewed"),
            Self::WholeRegistry(Some(why)) => write!(out, "a Wine registry that cannot be reviewed by value: {why}"),
            Self::ReplacesProgram => out.write_str("replaces a program on PATH"),
        }
    }
}
