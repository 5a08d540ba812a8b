//! What a box may see of the host.
//!
//! Stores of credentials are *hidden*: they look empty. A file of settings with a secret in it is hidden too, and a
//! *redacted* copy is shown in its place. No list of stores is complete, so a box with a way out also has the home
//! *veiled*: nothing shows there but what is named.

mod git;
mod links;
mod lists;
mod names;
mod pattern;
mod redact;
mod stores;
mod veil;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cordon_base::Result;

pub use self::links::resolve_links;
use self::lists::{Lists, SETTINGS, SYSTEM};
pub use self::pattern::{check_pattern, is_pattern};
use crate::mounts::table::{self, Mount};
use crate::{Home, Launch, StoredBox};

/// A rootless `--root` cannot read these, and `useradd` fails on that. Where they do not exist, it does without.
pub(crate) const SHADOW_FILES: [&str; 2] = ["/etc/shadow", "/etc/gshadow"];

/// No path here has a link in it.
#[derive(Default)]
pub(crate) struct Sight {
    pub hidden: BTreeSet<PathBuf>,
    /// Files to show in place of the host's, hidden or not.
    pub given: Vec<(PathBuf, Vec<u8>)>,
    /// Each veiled folder, and what shows in it.
    pub veils: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
    /// What the user may have wanted the command to see, and how to show it.
    pub notes: Vec<String>,
}

/// Where a command works.
struct Work {
    cwd: PathBuf,
    /// The folders and files that its command line names, as they were spelt.
    arguments: Vec<PathBuf>,
    /// The name to look for on `PATH`.
    program: Option<PathBuf>,
}

impl Sight {
    /// For a box that is started to run `launch`.
    pub fn new(stored: &StoredBox, launch: Option<&Launch>, mounts: &[Mount], has_way_out: bool) -> Result<Self> {
        let (options, owner) = (stored.options(), stored.owner());
        let (work, lists) = (Work::of(launch), Lists::new(owner, launch));
        let mut sight = Self::default();
        let (chosen, unmatched) = pattern::expand(&options.hide)?;
        sight.notes.extend(unmatched.iter().map(|pattern| format!("--hide {pattern:?} matches nothing")));
        let mut exposed = pattern::expand(&options.expose)?.0;

        let mut hidden = stores::find(&lists, &work, &mut exposed);
        let mut repositories = git::Repositories::default();
        let mut finder =
            names::Finder { homes: &lists.homes, mounts, state: stored.home(), repositories: &mut repositories };
        let in_work = finder.in_work(&work);
        let in_homes = if has_way_out { Vec::new() } else { finder.in_homes() };
        hidden.extend(in_work.iter().cloned().chain(in_homes));
        if has_way_out && owner.privileged {
            hidden.extend(pattern::expand(&lists::lines(SYSTEM).map(PathBuf::from).collect())?.0);
        }
        hidden.retain(|path| !exposed.contains(path));
        sight.redact(&lists, &mut hidden, |path| {
            exposed.contains(path) || path.ancestors().any(|it| chosen.contains(it))
        });
        sight.tell_of(in_work.iter().chain(&work.arguments).filter(|path| hidden.contains(*path)));
        hidden.extend(chosen.into_iter().filter(|path| !exposed.contains(path)));

        let mut always = BTreeSet::from([stored.home().path().to_owned()]);
        always.extend(Home::usual_path().and_then(|path| path.canonicalize().ok()));
        if options.root && !owner.privileged {
            always.extend(SHADOW_FILES.map(PathBuf::from));
        }
        exposed.retain(|path| !path.ancestors().any(|above| always.contains(above)));
        hidden.extend(always);
        sight.hidden = hidden;
        sight.given.extend(git::protect_tracked(&mut repositories, &sight.hidden, &sight.given, &exposed));

        sight.veil(&lists, &work, &exposed, has_way_out);
        let other_names = table::other_names(mounts, sight.hidden.iter().chain(sight.veils.keys()));
        sight.hidden.extend(other_names.into_iter().filter(|path| !sight.veils.contains_key(path)));
        Ok(sight)
    }

    /// For a machine's box, in which nothing runs.
    pub fn without_state(stored: &StoredBox) -> Self {
        Self { hidden: [stored.home().path().to_owned()].into(), ..Self::default() }
    }

    /// Shows a redacted copy of each file of settings that needs one, unless the user has `decided` about it.
    fn redact(&mut self, lists: &Lists, hidden: &mut BTreeSet<PathBuf>, decided: impl Fn(&Path) -> bool) {
        let passwords = SHADOW_FILES.iter().flat_map(|file| [file.to_string(), format!("{file}-")]).map(PathBuf::from);
        let passwords = Vec::from_iter(passwords.filter(|file| hidden.contains(file)));
        for named in lists.paths(SETTINGS).into_iter().chain(passwords) {
            let Ok(path) = named.canonicalize() else { continue };
            if decided(&path) || path.ancestors().skip(1).any(|above| hidden.contains(above)) {
                continue;
            }
            let Some((text, is_whole)) = redact::redact(&named, hidden.contains(&path)) else { continue };
            // A store's copy is given even if it lacks nothing, lest a token that is added later show.
            let is_store = if is_whole { hidden.remove(&path) } else { !hidden.insert(path.clone()) };
            if is_store || !is_whole {
                self.given.push((path, text));
            }
        }
    }

    fn tell_of<'a>(&mut self, paths: impl Iterator<Item = &'a PathBuf>) {
        const MOST_NAMED: usize = 3;
        let paths = BTreeSet::from_iter(paths);
        let named = Vec::from_iter(paths.iter().take(MOST_NAMED).map(|path| cordon_base::escape(path).to_string()));
        let more =
            paths.len().checked_sub(MOST_NAMED + 1).map(|more| format!(" and {} more", more + 1)).unwrap_or_default();
        if !named.is_empty() {
            self.notes
                .push(format!("hid {}{more}, which may hold secrets; show one with --expose PATH", named.join(", ")));
        }
    }
}

impl Work {
    fn of(launch: Option<&Launch>) -> Self {
        let cwd =
            launch.map(|launch| launch.cwd.clone()).or_else(|| std::env::current_dir().ok()).unwrap_or("/".into());
        let program =
            launch.and_then(|launch| launch.argv.first()).map(PathBuf::from).filter(|name| name.iter().count() == 1);
        let words = launch.iter().flat_map(|launch| launch.argv.iter().chain([&launch.program]));
        let arguments = words.flat_map(|word| paths_in(word)).map(|path| cwd.join(path));
        Self { arguments: arguments.filter(|path| path.symlink_metadata().is_ok()).collect(), cwd, program }
    }
}

/// A word of a command line may be a path, or an option whose value is one.
fn paths_in(word: &std::ffi::OsStr) -> impl Iterator<Item = &Path> {
    use std::os::unix::ffi::OsStrExt;
    let value = word.as_bytes().splitn(2, |&byte| byte == b'=').nth(1).map(std::ffi::OsStr::from_bytes);
    [word].into_iter().chain(value).filter(|path| !path.is_empty()).map(Path::new)
}
