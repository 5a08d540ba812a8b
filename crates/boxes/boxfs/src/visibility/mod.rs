//! What a box may see of the host.
//!
//! Stores of credentials are *hidden*: they look empty. A file of settings with a secret in it is hidden too, and a
//! *redacted* copy is shown in its place. No list of stores is complete, so a box with a way out also has the home
//! *veiled*: nothing shows there but what is named.

mod accounts;
mod git;
mod links;
mod lists;
mod names;
mod pattern;
mod privacy;
mod redact;
mod run;
mod search;
mod ssh;
mod stores;
mod veil;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cordon_base::Result;
use cordon_changes::Pins;

pub use self::git::common_directory as repository_directory;
pub(crate) use self::git::top_of;
pub use self::links::resolve_links;
use self::lists::{Lists, SETTINGS, SYSTEM};
pub use self::pattern::{check_pattern, is_pattern};
pub use self::privacy::Privacy;
pub(crate) use self::stores::is_of_the_system;
use self::work::Work;
use cordon_confine::Owner;
use cordon_sys::command::CommandSpec;
use cordon_sys::mount_table::{self, Mount};

/// A rootless `--root` cannot read these, and `useradd` fails on that. Where they do not exist, it does without.
pub const SHADOW_FILES: [&str; 2] = ["/etc/shadow", "/etc/gshadow"];

/// What decides a box's [`Visibility`].
pub struct VisibilityInputs<'a> {
    pub owner: &'a Owner,
    /// Whether the owner is uid 0 in the box.
    pub as_root: bool,
    /// The patterns of `--hide` and of `--expose`.
    pub hide: &'a BTreeSet<PathBuf>,
    pub expose: &'a BTreeSet<PathBuf>,
    pub pins: &'a Pins,
    /// Directories that are about to be pinned, and so are searched for secrets.
    pub to_pin: &'a [PathBuf],
    /// The state directory in use, and the usual one if that exists. Nothing can expose either.
    pub state: &'a Path,
    pub usual_state: Option<PathBuf>,
    /// The command that the box is started for, if any.
    pub command: Option<&'a CommandSpec>,
    pub mounts: &'a [Mount],
    /// Whether the box can reach, or be reached from, another machine.
    pub has_way_out: bool,
}

/// What a box may see of the host. No path here has a link in it.
#[derive(Default)]
pub struct Visibility {
    pub hidden: BTreeSet<PathBuf>,
    /// Files to show in place of the host's, hidden or not.
    pub given: Vec<(PathBuf, Vec<u8>)>,
    /// Each veiled directory, and what shows in it.
    pub veils: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
    /// As in [`PlanInputs`](crate::PlanInputs).
    pub foreign: BTreeSet<PathBuf>,
    pub adopted: BTreeSet<PathBuf>,
    pub in_run: BTreeSet<PathBuf>,
    /// What the user may have wanted the command to see, and how to show it.
    pub notes: Vec<String>,
}

impl Visibility {
    pub fn new(inputs: &VisibilityInputs) -> Result<Self> {
        let VisibilityInputs { owner, state, command, mounts, has_way_out, pins, to_pin, .. } = *inputs;
        let (work, lists) = (Work::of(command), Lists::new(owner, command)?);
        let mut visibility = Self::default();
        let (chosen, unmatched) = pattern::expand_with(inputs.hide, pins)?;
        visibility.notes.extend(unmatched.iter().map(|pattern| format!("--hide {pattern:?} matches nothing")));
        let mut exposed = pattern::expand(inputs.expose)?.0;

        let mut hidden = stores::find(&lists, &work, &mut exposed)?;
        let mut repositories = git::Repositories::new(pins);
        let mut finder = names::Finder {
            owner,
            homes: &lists.homes,
            mounts,
            state,
            repositories: &mut repositories,
            foreign: &mut visibility.foreign,
        };
        let in_work = finder.in_work(&work, to_pin)?;
        let in_homes = if has_way_out { Vec::new() } else { finder.in_homes()? };
        hidden.extend(in_work.iter().cloned().chain(in_homes));
        if has_way_out && owner.privileged {
            hidden.extend(pattern::expand(&lists::lines(SYSTEM).map(PathBuf::from).collect())?.0);
        }
        hidden.retain(|path| !exposed.contains(path));
        visibility.redact(&lists, &mut hidden, |path| {
            exposed.contains(path) || path.ancestors().any(|it| chosen.contains(it))
        });
        visibility.note_hidden(in_work.iter().chain(&work.arguments).filter(|path| hidden.contains(*path)));
        let left_out = pins.0.values().flat_map(|pin| pin.left_out.iter().cloned());
        hidden.extend(chosen.into_iter().chain(left_out).filter(|path| !exposed.contains(path)));

        let mut always = BTreeSet::from([state.to_owned()]);
        always.extend(inputs.usual_state.clone());
        if inputs.as_root && !owner.privileged {
            always.extend(SHADOW_FILES.map(PathBuf::from));
        }
        exposed.retain(|path| !path.ancestors().any(|above| always.contains(above)));
        hidden.extend(always);
        visibility.hidden = hidden;
        visibility.given.extend(git::protect_tracked(
            &mut repositories,
            &visibility.hidden,
            &visibility.given,
            &exposed,
        ));

        visibility.veil(&lists, &work, &exposed, has_way_out);
        let other_names = mount_table::other_names(mounts, visibility.hidden.iter().chain(visibility.veils.keys()));
        visibility.hidden.extend(other_names.into_iter().filter(|path| !visibility.veils.contains_key(path)));

        visibility.in_run = run::names(command)?;
        if !owner.privileged {
            let is_hidden = |path: &Path| path.ancestors().any(|above| visibility.hidden.contains(above));
            visibility.adopted = ssh::configuration(std::env::home_dir().as_deref(), is_hidden)?;
            if !inputs.as_root {
                visibility.given.extend(accounts::completed_files(owner).filter(|(path, _)| !is_hidden(path)));
            }
        }
        Ok(visibility)
    }

    /// Veils each hidden directory that has something `exposed` in it and, for a box that `has_way_out`, the homes.
    fn veil(&mut self, lists: &Lists, work: &Work, exposed: &BTreeSet<PathBuf>, has_way_out: bool) {
        let beneath = |directory: &Path, paths: &BTreeSet<PathBuf>| {
            BTreeSet::from_iter(paths.iter().filter(|path| path.starts_with(directory) && *path != directory).cloned())
        };
        let mut homes = Vec::from_iter(lists.homes.iter().chain(&lists.other_homes).filter(|_| has_way_out));
        homes.retain(|home| {
            home.is_dir()
                && !is_of_the_system(home)
                && !home.ancestors().any(|it| exposed.contains(it) || self.hidden.contains(it))
        });
        if !homes.is_empty() {
            let is_given = |path: &PathBuf| self.given.iter().any(|(given, _)| given == path);
            let mut shown = veil::needed(lists, work);
            shown.retain(|path| is_given(path) || !path.ancestors().any(|above| self.hidden.contains(above)));
            shown.extend(exposed.iter().cloned());
            self.veils.extend(homes.into_iter().map(|home| (home.clone(), beneath(home, &shown))));
            self.notes.push(
                "the box has a way out, so of the home it saw only its work and known tools; show more with --expose PATH".into(),
            );
        }
        let holders = Vec::from_iter(
            exposed.iter().flat_map(|path| path.ancestors().skip(1)).filter(|it| self.hidden.contains(*it)),
        );
        for directory in holders {
            self.hidden.remove(directory);
            self.veils.insert(directory.to_owned(), beneath(directory, exposed));
        }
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
            let (text, is_whole) = match redact::redact(&named, hidden.contains(&path)) {
                Ok(Some(redacted)) => redacted,
                Ok(None) => continue,
                Err(error) => {
                    self.notes.push(format!(
                        "hid {}, whose secrets cannot be taken out: {error}; show it with --expose PATH",
                        cordon_base::escape(&path)
                    ));
                    hidden.insert(path);
                    continue;
                }
            };
            // A store's copy is given even if it lacks nothing, lest a token that is added later show.
            let is_store = if is_whole { hidden.remove(&path) } else { !hidden.insert(path.clone()) };
            if is_store || !is_whole {
                self.given.push((path, text));
            }
        }
    }

    fn note_hidden<'a>(&mut self, paths: impl Iterator<Item = &'a PathBuf>) {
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
