//! Making a box's edit to a host file that it saw as empty, or with its secrets taken out.

use std::collections::HashMap;
use std::path::Path;

use crate::base::Base;
use crate::change::{Change, Sharing};
use crate::conflict::Conflict;
use crate::merge::merge_text;
use crate::meta::Kind;

/// What a box sees in /etc/shadow in place of a hash. No password matches it.
pub const HIDDEN_PASSWORD: &str = "*hidden*";

/// If this would overwrite a hidden file, and the edit can be made to the real text instead, makes it that.
pub(crate) fn splice_into_hidden(change: &mut Change) -> bool {
    let is_hidden = change.conflict == Some(Conflict::Hidden);
    let splice = || shadow_backup(change).or_else(|| is_hidden.then(|| spliced(change))?);
    let text = matches!(change.sharing, Sharing::Alone).then(splice).flatten();
    let (Some(text), Some(boxed)) = (text, &mut change.boxed) else { return false };
    boxed.set_text(text);
    change.same_content = false;
    if let Some(host) = change.host.as_ref().filter(|_| is_hidden) {
        boxed.meta.attrs = crate::Attrs { mtime: boxed.meta.attrs.mtime, ..host.meta.attrs.clone() };
        change.conflict = None;
    }
    true
}

/// `useradd` and its like keep a copy of the accounts as they saw them, under the same name and a `-`.
fn shadow_backup(change: &Change) -> Option<Vec<u8>> {
    let accounts = change.path.to_str()?.strip_suffix('-').filter(|file| is_shadow(file.as_ref()))?;
    let own = change.own_text().ok()??;
    let is_masked = own.windows(HIDDEN_PASSWORD.len()).any(|text| text == HIDDEN_PASSWORD.as_bytes());
    Some(with_passwords(&[], &is_masked.then(|| std::fs::read(accounts))?.ok()?, &own))
}

fn spliced(change: &Change) -> Option<Vec<u8>> {
    let real = change.host.as_ref().filter(|host| host.meta.kind == Kind::File)?.read_text().ok()?;
    let (seen, own) = (change.base_text().ok()?.unwrap_or_default(), change.own_text().ok()??);
    let is_appended =
        matches!(change.start.as_ref()?.base, Base::Unseen) || is_history(&change.path) || !seen.is_empty();
    match own.strip_prefix(&seen[..]) {
        _ if is_shadow(&change.path) && !seen.is_empty() => Some(with_passwords(&seen, &real, &own)),
        Some(added) if is_appended => {
            let joint: &[u8] = if seen.is_empty() || real.is_empty() || real.ends_with(b"\n") { b"" } else { b"\n" };
            Some([&real, joint, added].concat())
        }
        _ if seen.is_empty() => None,
        _ => merge_text(&seen, &real, &own),
    }
}

/// A program that finds its history empty writes only the new part, however it opens the file.
fn is_history(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().windows(4).any(|part| part == b"hist"))
}

fn is_shadow(path: &Path) -> bool {
    ["/etc/shadow", "/etc/gshadow"].iter().any(|file| path == Path::new(file))
}

/// The box's `own` accounts with their `real` hashes, and those that the host has added since they were `seen`.
fn with_passwords(seen: &[u8], real: &[u8], own: &[u8]) -> Vec<u8> {
    let [seen, real, own] =
        [seen, real, own].map(|text| Vec::from_iter(text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())));
    let [seen_by_name, real_by_name, own_by_name] =
        [&seen, &real, &own].map(|lines| HashMap::<_, _>::from_iter(lines.iter().map(|line| (field(line, 0), *line))));
    let mut lines = Vec::new();
    for &line in &own {
        let (name, password) = (field(line, 0), field(line, 1));
        match (real_by_name.get(name), password.strip_suffix(HIDDEN_PASSWORD.as_bytes())) {
            (real, _) if seen_by_name.get(name) == Some(&line) => lines.extend(real.map(|real| real.to_vec())),
            // An account that was renamed is known by its place.
            (real_line, Some(lock)) => {
                let by_place = || {
                    real_by_name
                        .get(field(seen.get(lines.len())?, 0))
                        .filter(|it| !own_by_name.contains_key(field(it, 0)))
                };
                let hash = real_line.or_else(by_place).map_or(&b"*"[..], |real| field(real, 1));
                let hash = &hash[hash.iter().take_while(|&&byte| byte == b'!').count()..];
                lines.push([name, b":", lock, hash, &line[name.len() + 1 + password.len()..]].concat());
            }
            (_, None) => lines.push(line.to_vec()),
        }
    }
    let is_new =
        |line: &&&[u8]| !seen_by_name.contains_key(field(line, 0)) && !own_by_name.contains_key(field(line, 0));
    lines.extend(real.iter().filter(is_new).map(|line| line.to_vec()));
    lines.iter().flat_map(|line| [line, &b"\n"[..]].concat()).collect()
}

fn field(line: &[u8], number: usize) -> &[u8] {
    line.split(|&byte| byte == b':').nth(number).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_account_keeps_its_hash_through_the_edits_of_both_sides() {
        let seen = "same:*hidden*:1\nlocked:*hidden*:1\nold:*hidden*:1\nreset:*hidden*:1\ngone:*hidden*:1\n";
        let real = "same:$a:2\nlocked:$b:1\nold:$c:1\nreset:$d:1\ngone:$e:1\nhosts:$f:1\n";
        let own = "same:*hidden*:1\nlocked:!*hidden*:1\nrenamed:*hidden*:1\nreset:$g:3\nboxs:!:3\n";
        let spliced = with_passwords(seen.as_bytes(), real.as_bytes(), own.as_bytes());
        assert_eq!(
            String::from_utf8(spliced).unwrap(),
            "same:$a:2\nlocked:!$b:1\nrenamed:$c:1\nreset:$g:3\nboxs:!:3\nhosts:$f:1\n"
        );
    }
}
