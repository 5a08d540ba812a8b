//! The files that a run left changed, with diffs of those that are text.

use std::path::Path;
use std::time::{Duration, Instant};

use cordon_changes::escape;
use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, ChangeTag};

use super::findings::Finding;
use super::line;
use crate::files::{Before, Item, Layout, Version};
use crate::regenerate::Orders;
use crate::words::count;
use crate::{Case, Error, Files, Result};

const MOST_LISTED: usize = 1000;
const MOST_COMPARED: usize = 200;
const LARGEST_COMPARED: u64 = 512 << 10;
/// Of one diff, and of all together.
const MOST_LINES: usize = 400;
const MOST_BYTES_SHOWN: usize = 4 << 20;
/// After this, comparisons settle for a longer diff than the shortest.
const MOST_EFFORT: Duration = Duration::from_secs(2);

pub struct Changes {
    pub listed: Vec<Change>,
    pub more: usize,
    /// Why there are no diffs.
    pub trouble: Option<String>,
}

pub struct Change {
    pub path: String,
    pub verb: &'static str,
    pub remark: String,
    /// It is a file of the host's, or has a finding.
    pub is_notable: bool,
    /// Each line, with its class in the style sheet.
    pub diff: Vec<(&'static str, String)>,
}

impl Changes {
    pub fn new(case: Case, files: &Files, findings: &[Finding]) -> Result<Self> {
        let has_finding = |item: &Item| findings.iter().any(|finding| finding.path == item.path);
        let rank = |item: &Item| match (&item.now, item.before) {
            _ if has_finding(item) => 0,
            (Version::File(_), Before::Content(..)) => 1,
            (Version::Folder { .. }, _) => 3,
            _ => 2,
        };
        let mut items = Vec::from_iter(&files.items);
        items.sort_by_key(|item| (rank(item), &item.path));
        items.truncate(MOST_LISTED);

        let compared = Vec::from_iter(
            items.iter().enumerate().filter_map(|(index, item)| Some((index, sides(item)?))).take(MOST_COMPARED),
        );
        let layouts = compared.iter().flat_map(|(_, (before, now))| [before, *now]);
        let (contents, trouble) = match contents_of(case, Orders::new(files.spool.as_ref()), &Vec::from_iter(layouts)) {
            Ok(contents) => (contents, None),
            // The rest of the page needs no replay, and is still worth having on a processor that cannot make one.
            Err(Error::Replay(error)) => (
                Vec::new(),
                Some(format!("There are no diffs, since replay failed: {}", super::plain(&error.to_string()))),
            ),
            Err(error) => return Err(error),
        };

        let mut listed = Vec::from_iter(items.iter().map(|item| describe(item, files, rank(item) < 2)));
        let (deadline, mut room) = (Instant::now() + MOST_EFFORT, MOST_BYTES_SHOWN);
        for ((index, _), [before, now]) in compared.iter().zip(contents.as_chunks().0) {
            let change = &mut listed[*index];
            if before.contains(&0) || now.contains(&0) {
                change.remark += ", binary";
            } else if room > 0 {
                change.diff = diff(before, now, deadline);
                room = room.saturating_sub(change.diff.iter().map(|(_, text)| text.len()).sum());
            }
        }
        Ok(Self { more: files.items.len() - listed.len(), listed, trouble })
    }
}

/// What a file held before the run and after it, if both are known and small.
fn sides(item: &Item) -> Option<(Layout, &Layout)> {
    let Version::File(now) = &item.now else { return None };
    let before = match item.before {
        Before::Content(source, length) => Layout::of(Some((source, length)), &[])?,
        Before::Nothing | Before::SomethingElse => Layout::default(),
    };
    (before.size.max(now.size) <= LARGEST_COMPARED).then_some((before, now))
}

/// The caller has checked their sizes.
pub fn contents_of(case: Case, mut orders: Orders, layouts: &[&Layout]) -> Result<Vec<Vec<u8>>> {
    let mut contents = Vec::from_iter(layouts.iter().map(|it| vec![0; it.size as usize]));
    layouts.iter().enumerate().for_each(|(index, layout)| layout.order(index, &mut orders));
    orders.fill(case, Path::new("memory"), &mut |index, offset, bytes| {
        contents[index][offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    })?;
    Ok(contents)
}

fn describe(item: &Item, files: &Files, is_notable: bool) -> Change {
    let mode = item.mode.map(|mode| format!(", mode {mode:o}")).unwrap_or_default();
    let remark = match &item.now {
        Version::File(layout) => count(layout.size, "byte") + &mode,
        Version::SameAs(other) => format!("a hard link to {}", escape(&files.items[*other].path)),
        Version::Folder { .. } => format!("a folder{mode}"),
        Version::Link(target) => format!("a link to {}", escape(target)),
        Version::Pipe => format!("a named pipe{mode}"),
        Version::Deleted => String::new(),
        Version::Unknown => format!("its content is not in the recording{mode}"),
    };
    let verb = match (&item.now, item.before) {
        (Version::Deleted, _) => "deleted",
        (_, Before::Nothing) => "added",
        (Version::File(_), Before::SomethingElse) => "replaced",
        _ => "modified",
    };
    Change { path: escape(&item.path).to_string(), verb, remark, is_notable, diff: Vec::new() }
}

fn diff(before: &[u8], now: &[u8], deadline: Instant) -> Vec<(&'static str, String)> {
    let [before, now] = [before, now].map(|text| Vec::from_iter(text.split_inclusive(|byte| *byte == b'\n')));
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, &before, &now, Some(deadline));
    let hunks = similar::group_diff_ops(steps, 3);
    let mut lines = hunks.iter().flat_map(|hunk| {
        let changes = hunk.iter().flat_map(|step| step.iter_changes(&before, &now)).map(|change| {
            let (class, sign) = match change.tag() {
                ChangeTag::Equal => ("same", ' '),
                ChangeTag::Delete => ("old", '-'),
                ChangeTag::Insert => ("new", '+'),
            };
            (class, format!("{sign}{}", line(change.value().strip_suffix(b"\n").unwrap_or(change.value()))))
        });
        [("hunk", UnifiedHunkHeader::new(hunk).to_string())].into_iter().chain(changes)
    });
    let mut shown = Vec::from_iter(lines.by_ref().take(MOST_LINES));
    shown.extend(lines.next().map(|_| ("hunk", "… cordon files gives all of it".into())));
    shown
}
