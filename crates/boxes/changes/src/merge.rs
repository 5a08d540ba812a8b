//! Settling a conflict by taking the edits of both sides.

use similar::TextMergeConfig;

use crate::change::{Change, Sharing};
use crate::conflict::Conflict;
use crate::meta::{Kind, Time};
use crate::version::Version;

/// Returns whether `change` is in a conflict that a merge would settle.
pub fn can_merge(change: &Change) -> bool {
    merged(change).is_some()
}

/// Settles the conflict of `change` by a merge, and returns whether it could.
pub(crate) fn merge(change: &mut Change) -> bool {
    let Some(merged) = merged(change) else { return false };
    change.same_content = change.host.as_ref().is_some_and(|host| merged.same_content(host));
    change.boxed = Some(merged);
    change.conflict = None;
    true
}

fn merged(change: &Change) -> Option<Version> {
    let (base, host, boxed) = (change.start.as_ref()?.base.snapshot()?, change.host.as_ref()?, change.boxed.as_ref()?);
    let are_files = [base.kind, host.meta.kind, boxed.meta.kind] == [Kind::File; 3];
    // The box's other links to the file would be left with its own version.
    let is_alone = matches!(change.sharing, Sharing::Alone | Sharing::Host { stale: true, .. });
    if change.conflict != Some(Conflict::Changed) || !are_files || !is_alone {
        return None;
    }
    // Each side's edits to the attributes hold, unless the order in which they are taken matters.
    let attrs = host.meta.attrs.merge(&base.attrs, &boxed.meta.attrs);
    if !attrs.same_but_for_time(&boxed.meta.attrs.merge(&base.attrs, &host.meta.attrs)) {
        return None;
    }
    let mut merged = if base.has_content_of(host) || change.same_content {
        boxed.clone()
    } else if base.has_content_of(boxed) {
        host.clone()
    } else {
        let mut merged = boxed.clone();
        merged.set_text(merge_text(&change.base_text().ok()??, &host.read_text().ok()?, &boxed.read_text().ok()?)?);
        merged.meta.attrs.mtime = Time::now();
        merged
    };
    merged.meta.attrs = crate::Attrs { mtime: merged.meta.attrs.mtime, ..attrs };
    Some(merged)
}

/// Returns `base` with the edits of both sides, unless those overlap.
pub fn merge_text(base: &[u8], host: &[u8], boxed: &[u8]) -> Option<Vec<u8>> {
    let merge = TextMergeConfig::new().merge_lines(base, host, boxed);
    let mut text = Vec::new();
    (!merge.is_conflicted() && merge.to_writer(&mut text).is_ok()).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_keeps_every_byte_of_both_edits() {
        let merged = merge_text(b"a\r\nb\r\nc\r\nd", b"\xe9\r\nb\r\nc\r\nd", b"a\r\nb\r\nc\r\nend");
        assert_eq!(merged.unwrap(), b"\xe9\r\nb\r\nc\r\nend");
    }

    #[test]
    fn edits_that_overlap_or_would_join_two_lines_do_not_merge() {
        assert_eq!(merge_text(b"a\n", b"a\nhost\n", b"a\nbox\n"), None);
        assert_eq!(merge_text(b"a\nb\n", b"a\nb\nhost\n", b"a\nbox"), None);
    }
}
