//! The files by which a repository makes git run commands.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use crate::change::Change;
use crate::meta::Kind;
use crate::version::Version;

pub(super) const CONFIG: &str = "git config: can make git run commands";
const HOOK: &str = "git hook: git runs it unasked";
const POINTER: &str = "points git to hooks and config elsewhere";

/// All that `git init` and `git clone` write.
const INERT_KEYS: &str = "core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase \
    core.symlinks extensions.objectformat extensions.refstorage remote.url remote.fetch remote.mirror remote.tagopt \
    branch.remote branch.merge user.name user.email";

pub(super) fn risk(change: &Change, boxed: &Version) -> Option<&'static str> {
    let names: Vec<&[u8]> = change.path.iter().map(OsStrExt::as_bytes).collect();
    let repository = names.iter().rposition(|name| name.ends_with(b".git"))?;
    let within = &names[repository + 1..];
    // A branch may have any name, `hooks` and `config` too.
    if matches!(within, [b"refs" | b"logs" | b"objects", ..]) {
        return None;
    }
    match within {
        [] if names[repository] == b".git" => Some(POINTER),
        [.., b"commondir"] => Some(POINTER),
        [.., b"modules" | b"worktrees", _] | [b"modules" | b"worktrees"] if boxed.meta.kind == Kind::Symlink => {
            Some(POINTER)
        }
        [.., b"hooks", name] if name.ends_with(b".sample") => None,
        [.., b"hooks"] | [.., b"hooks", _] => Some(HOOK),
        [.., b"config" | b"config.worktree"] if change.host.is_some() || !is_inert(boxed) => Some(CONFIG),
        _ => None,
    }
}

fn is_inert(config: &Version) -> bool {
    let mut text = String::new();
    config.meta.size < 1 << 16
        && config.open().is_ok_and(|file| file.take(1 << 16).read_to_string(&mut text).is_ok())
        && has_only_inert_keys(&text)
}

/// Accepts only the plain form in which git itself writes, so that git cannot read the text otherwise.
fn has_only_inert_keys(config: &str) -> bool {
    let mut section = "";
    config.lines().map(str::trim).all(|line| {
        if line.contains(|it: char| it == '\\' || it.is_control()) {
            return false;
        }
        if let Some(header) = line.strip_prefix('[') {
            section = header.split([' ', ']']).next().unwrap_or_default();
            return header.find(']') == Some(header.len().saturating_sub(1));
        }
        line.split_once(" = ").is_some_and(|(key, value)| {
            // `ext::` and its kin name a helper program.
            let helper = value.contains("::") || value.starts_with(['-', '"']);
            !helper
                && INERT_KEYS
                    .split_whitespace()
                    .any(|inert| inert.split_once('.') == Some((section, &key.to_lowercase())))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_clone_writes_is_inert() {
        let clone =
            "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = /src/a\n[branch \"main\"]\n\tremote = origin\n";
        assert!(has_only_inert_keys(clone));
        for more in [
            "[core]\n\tfsmonitor = x",
            "[core] pager = x",
            "[include]\n\tpath = x",
            "[remote \"o\"]\n\turl = ext::x",
            "x",
        ] {
            assert!(!has_only_inert_keys(&format!("{clone}{more}\n")), "{more}");
        }
    }
}
