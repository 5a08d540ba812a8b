//! The paths at which what a box does is no change.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

pub struct Discarded(Vec<Rule>);

struct Rule {
    /// As much of the pattern as the host has, with links resolved.
    start: PathBuf,
    /// The remainder always matches itself, whatever characters it has.
    rest: PathBuf,
    glob: Option<GlobMatcher>,
}

impl Discarded {
    pub fn new(patterns: &BTreeSet<PathBuf>) -> Self {
        // A box may write through a link at the end of a pattern, or replace it.
        let rules = patterns.iter().flat_map(|pattern| [Rule::new(pattern, 0), Rule::new(pattern, 1)]);
        Self(rules.flatten().collect())
    }

    /// Whether a pattern matches `path` itself.
    pub fn has(&self, path: &Path) -> bool {
        self.0.iter().any(|Rule { start, rest, glob }| {
            path.strip_prefix(start).is_ok_and(|it| it == rest || glob.as_ref().is_some_and(|glob| glob.is_match(it)))
        })
    }
}

impl Rule {
    /// The last `unresolved` names of `pattern` are not followed.
    fn new(pattern: &Path, unresolved: usize) -> Option<Self> {
        let mut above = pattern.ancestors().skip(unresolved);
        let (existing, start) = above.find_map(|above| Some((above, above.canonicalize().ok()?)))?;
        let rest = pattern.strip_prefix(existing).ok()?;
        // A malformed pattern has been refused, unless it is simply the name of something.
        let glob = rest.to_str().and_then(|text| GlobBuilder::new(text).literal_separator(true).build().ok());
        Some(Self { start, rest: rest.into(), glob: glob.map(|glob| glob.compile_matcher()) })
    }
}
