//! Settling a conflict by taking the edits of both sides.

use similar::TextMergeConfig;

use crate::change::{Change, Conflict, Sharing};
use crate::meta::{Kind, Time};
use crate::version::Version;

impl Change {
    /// Whether it is in a conflict that a merge would settle.
    pub fn can_merge(&self) -> bool {
        self.merged().is_some()
    }

    /// Says whether it could.
    pub(crate) fn merge(&mut self) -> bool {
        let Some(merged) = self.merged() else { return false };
        self.same_content = self.host.as_ref().is_some_and(|host| merged.same_content(host));
        (self.boxed, self.conflict) = (Some(merged), None);
        true
    }

    fn merged(&self) -> Option<Version> {
        let (base, host, boxed) = (self.start.as_ref()?.base.snapshot()?, self.host.as_ref()?, self.boxed.as_ref()?);
        let are_files = [base.kind, host.meta.kind, boxed.meta.kind] == [Kind::File; 3];
        // The box's other links to the file would be left with its own version.
        let is_alone = matches!(self.sharing, Sharing::Alone | Sharing::Host { stale: true, .. });
        if self.conflict != Some(Conflict::Changed) || !are_files || !is_alone {
            return None;
        }
        // Each side's edits to the attributes hold, unless the order in which they are taken matters.
        let attrs = host.meta.attrs.merge(&base.attrs, &boxed.meta.attrs);
        if !attrs.same_but_for_time(&boxed.meta.attrs.merge(&base.attrs, &host.meta.attrs)) {
            return None;
        }
        let mut merged = if base.has_content_of(host) || self.same_content {
            boxed.clone()
        } else if base.has_content_of(boxed) {
            host.clone()
        } else {
            let mut merged = boxed.clone();
            merged.set_text(merge_text(&self.base_text().ok()??, &host.read_text().ok()?, &boxed.read_text().ok()?)?);
            merged.meta.attrs.mtime = Time::now();
            merged
        };
        merged.meta.attrs = crate::Attrs { mtime: merged.meta.attrs.mtime, ..attrs };
        Some(merged)
    }
}

/// `None` if the edits overlap.
pub(crate) fn merge_text(base: &[u8], host: &[u8], boxed: &[u8]) -> Option<Vec<u8>> {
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
