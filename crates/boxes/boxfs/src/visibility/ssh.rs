//! The files that ssh's configuration includes. ssh refuses one that belongs to neither the user nor root.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cordon_base::Result;

use super::links::resolve_links;
use super::pattern;

const MOST_FILES: usize = 256;

/// The system's configuration and that of the user at `home`, with all that they include and with links resolved. What
/// `is_hidden` is not read.
pub(super) fn configuration(home: Option<&Path>, is_hidden: impl Fn(&Path) -> bool) -> Result<BTreeSet<PathBuf>> {
    let mut checked = BTreeSet::new();
    // ssh does not check the owner of the system's own file.
    let mut pending = vec![(PathBuf::from("/etc/ssh"), PathBuf::from("/etc/ssh/ssh_config"))];
    if let Some(directory) = home.map(|home| home.join(".ssh")).filter(|directory| !is_hidden(directory)) {
        let file = resolve_links(&directory.join("config"));
        checked.insert(file.clone());
        pending.push((directory, file));
    }
    while let Some((directory, file)) = pending.pop() {
        // What the user cannot read, ssh does without or reports itself.
        let text =
            if file.is_file() && !is_hidden(&file) { std::fs::read(&file).unwrap_or_default() } else { continue };
        let absolute = |name: String| match name.strip_prefix("~/").zip(home) {
            Some((rest, home)) => home.join(rest),
            None => directory.join(name),
        };
        let patterns = String::from_utf8_lossy(&text).lines().flat_map(included).map(absolute).collect();
        for file in pattern::expand(&patterns)?.0 {
            if checked.len() < MOST_FILES && checked.insert(file.clone()) {
                pending.push((directory.clone(), file));
            }
        }
    }
    Ok(checked)
}

/// The patterns of a line, if it is an `Include`.
fn included(line: &str) -> Vec<String> {
    let is_separator = |letter: char| letter.is_whitespace() || letter == '=';
    match line.trim_start().split_once(is_separator) {
        Some((keyword, rest)) if keyword.eq_ignore_ascii_case("include") => {
            shlex::split(rest.trim_start_matches(is_separator)).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_include_may_be_spelt_in_several_ways() {
        for line in ["Include a 'b c'", "\t include = a \"b c\" # more", "INCLUDE=a \"b c\""] {
            assert_eq!(super::included(line), ["a", "b c"], "{line}");
        }
        assert!(super::included("# Include a").is_empty());
    }
}
