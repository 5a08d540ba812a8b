//! The files by which a repository makes git run commands.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::git_config::{self, Setting};
use super::places::{GIT_CONFIG, GIT_HOOK};
use super::read::{boxed_at, small_text};
use crate::change::Change;
use crate::change_set::Changes;
use crate::meta::Kind;
use crate::version::Version;

const POINTER: &str = "points git to hooks and config elsewhere";

/// What git writes by itself when it makes a repository, a remote or a branch. `*` is any subsection.
const INERT_KEYS: &str = "core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase \
    core.symlinks core.precomposeunicode core.autocrlf core.sparsecheckout core.sparsecheckoutcone index.sparse \
    extensions.objectformat extensions.refstorage extensions.worktreeconfig extensions.relativeworktrees \
    remote.*.url remote.*.fetch remote.*.mirror remote.*.tagopt remote.*.promisor remote.*.partialclonefilter \
    branch.*.remote branch.*.merge branch.*.rebase submodule.active submodule.*.url submodule.*.active pull.rebase \
    lfs.repositoryformatversion gc.auto user.name user.email";

pub fn risk(change: &Change, boxed: &Version, changes: &Changes) -> Option<&'static str> {
    let names: Vec<&[u8]> = change.path.iter().map(OsStrExt::as_bytes).collect();
    let repository = names.iter().rposition(|name| name.ends_with(b".git"));
    let repository = repository.filter(|at| !matches!(names[at + 1..], [b"refs" | b"logs" | b"objects", ..]));
    // A branch may have any name, `hooks` and `config` too. And a bare repository may have any.
    let repository = repository.or_else(|| bare_repository(&change.path, changes))?;
    let is_usual = |test: &dyn Fn(&str) -> bool| change.host.is_none() && small_text(boxed).is_some_and(|it| test(&it));
    match names[repository + 1..] {
        [] if names[repository] == b".git" => (!is_usual(&is_plain_pointer)).then_some(POINTER),
        [] => None,
        [.., b"worktrees", _, b"commondir"] if is_usual(&|text| text == "../..\n") => None,
        [.., b"commondir"] => Some(POINTER),
        [.., b"hooks", name] if name.ends_with(b".sample") => None,
        [.., b"hooks"] | [.., b"hooks", _] => Some(GIT_HOOK),
        [.., b"config" | b"config.worktree"] => (!is_routine(change, boxed).unwrap_or(false)).then_some(GIT_CONFIG),
        [.., b"git-rebase-todo"] => Some("a rebase under way: can run commands when it is continued"),
        _ => (boxed.meta.kind == Kind::Symlink).then_some(POINTER),
    }
}

/// git takes any directory with a `HEAD` and some more for a repository. Returns the place of its name in `path`.
fn bare_repository(path: &Path, changes: &Changes) -> Option<usize> {
    let named =
        path.ancestors().take(2).find(|it| ["config", "hooks", "commondir"].iter().any(|name| it.ends_with(name)))?;
    let has = |name| {
        let sibling = named.with_file_name(name);
        boxed_at(changes, &sibling).is_some() || sibling.symlink_metadata().is_ok()
    };
    (has("HEAD") && (has("objects") || has("commondir"))).then(|| named.iter().count() - 2)
}

/// Whether a `.git` file leads nowhere, or only to where [`risk`] sees every hook and setting.
fn is_plain_pointer(text: &str) -> bool {
    let Some(target) = text.strip_prefix("gitdir: ") else { return text.is_empty() };
    let target = Path::new(target.trim_end_matches('\n'));
    let names = Vec::from_iter(
        target.components().skip_while(|it| *it == Component::ParentDir).map(|it| it.as_os_str().as_bytes()),
    );
    !names.contains(&&b".."[..]) && matches!(names[..], [.., b".git", b"worktrees" | b"modules", _])
}

/// Whether the box only added or removed inert keys. To change one may be to fetch from, or push to, a stranger.
fn is_routine(change: &Change, boxed: &Version) -> Option<bool> {
    let read = |version| git_config::parse(&small_text(version)?);
    Some(differ_harmlessly(change.host.as_ref().map_or(Some(Vec::new()), read)?, read(boxed)?))
}

fn differ_harmlessly(before: Vec<Setting>, after: Vec<Setting>) -> bool {
    let [(old_inert, old), (new_inert, new)] = [before, after].map(|settings| {
        let (inert, others): (Vec<_>, Vec<_>) = settings.into_iter().partition(is_inert);
        let mut values = BTreeMap::<_, BTreeSet<_>>::new();
        for (key, value) in inert {
            values.entry(key).or_default().insert(value);
        }
        (values, others)
    });
    let is_source = |key: &str| matches!(git_config::ends(key).1, "url" | "remote");
    old == new && old_inert.iter().all(|(key, was)| !is_source(key) || new_inert.get(key).is_none_or(|now| now == was))
}

fn is_inert((key, value): &Setting) -> bool {
    let (section, name) = git_config::ends(key);
    let general = if key.matches('.').count() > 1 { &format!("{section}.*.{name}") } else { key };
    // `ext::` and its kin name a helper program.
    !value.contains("::") && !value.starts_with('-') && INERT_KEYS.split_whitespace().any(|inert| inert == general)
}

/// The directory that a `.git` file leads to.
pub fn pointer(directory: &Path, text: &str) -> Option<PathBuf> {
    Some(directory.join(text.strip_prefix("gitdir: ")?.trim_end()))
}

/// If the box made `directory` as a worktree or a local clone, the working tree that it says it copied.
pub fn original(directory: &Path, changes: &Changes) -> Option<PathBuf> {
    let text = |name| small_text(boxed_at(changes, &directory.join(name))?);
    if let Some(worktree) = text(".git").and_then(|text| pointer(directory, &text)) {
        return worktree.ancestors().nth(3).map(Path::to_owned);
    }
    let (_, url) = git_config::parse(&text(".git/config")?)?.into_iter().find(|(key, _)| key == "remote.origin.url")?;
    Some(url.trim_start_matches("file://").trim_end_matches("/.git").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_git_writes_by_itself_is_routine() {
        let host = "[alias]\n\tx = \"!a \\\"b\\\" \\\n c\" # d\n[remote \"origin\"]\n\turl = /src/a\n";
        let is_harmless = |more| {
            let after = git_config::parse(&format!("{host}{more}\n"));
            after.is_some_and(|after| differ_harmlessly(git_config::parse(host).unwrap(), after))
        };
        assert!(is_harmless("[branch \"a.b\"]\n\tremote = origin\n[Remote \"other\"] URL=/src/b"));
        for more in [
            "[core]\n\tfsmonitor = x",
            "[core] pager = x",
            "[user]\n\tname = a # \\\n[core]pager = x",
            "[user]\n\tname = a\r[core]pager = x",
            "[include]\n\tpath = x",
            "[remote \"o\"]\n\turl = \"ext:\":x",
            "[remote.origin]\n\turl = /src/b",
            "x",
        ] {
            assert!(!is_harmless(more), "{more}");
        }
    }
}
