//! The files that a run left changed, with diffs of those that are text.

use std::path::Path;
use std::time::{Duration, Instant};

use cordon_base::{Result, escape};
use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, ChangeTag};

use super::findings::Finding;
use super::mask::{Mask, Secrets};
use super::text::{line, plain};
use crate::files::{Before, Item, Version};
use crate::layout::Layout;
use crate::regenerate::ByteRequests;
use crate::words::count;
use crate::{Files, Investigation};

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

/// The changes that the page is to list, with the contents that it is to compare.
pub struct Chosen<'a> {
    files: &'a Files,
    /// Each with whether it is notable.
    items: Vec<(&'a Item, bool)>,
    /// A place in `items`, and what it held before and after.
    contents: Vec<(usize, [Vec<u8>; 2])>,
    trouble: Option<String>,
}

impl<'a> Chosen<'a> {
    pub fn new(investigation: Investigation, files: &'a Files, findings: &[Finding]) -> Result<Self> {
        let has_finding = |item: &Item| findings.iter().any(|finding| finding.path == item.path);
        let rank = |item: &Item| match (&item.now, item.before) {
            _ if has_finding(item) => 0,
            (Version::File(_), Before::Content(..)) => 1,
            (Version::Directory { .. }, _) => 3,
            _ => 2,
        };
        let mut items = Vec::from_iter(&files.items);
        items.sort_by_key(|item| (rank(item), &item.path));
        items.truncate(MOST_LISTED);

        let compared = Vec::from_iter(
            items.iter().enumerate().filter_map(|(index, item)| Some((index, sides(item)?))).take(MOST_COMPARED),
        );
        let layouts = compared.iter().flat_map(|(_, (before, now))| [before, *now]);
        let (contents, trouble) =
            match contents_of(investigation, ByteRequests::new(files.spool.as_ref()), &Vec::from_iter(layouts)) {
                Ok(contents) => (contents, None),
                // The rest of the page needs no replay, and is still worth having on a CPU that cannot make one.
                Err(error) if !error.is_io() => (
                    Vec::new(),
                    Some(format!("There are no diffs, since replay failed: {}", plain(&error.to_string()))),
                ),
                Err(error) => return Err(error),
            };

        let mut contents = contents.into_iter();
        let contents = compared.iter().map_while(|(index, _)| Some((*index, [contents.next()?, contents.next()?])));
        let (contents, items) = (contents.collect(), items.iter().map(|item| (*item, rank(item) < 2)).collect());
        Ok(Self { files, items, contents, trouble })
    }

    pub fn add_secrets_to(&self, secrets: &mut Secrets) {
        for (index, texts) in &self.contents {
            for text in texts.iter().filter(|text| !text.contains(&0)) {
                secrets.learn_file(&self.items[*index].0.path, text);
            }
        }
    }

    pub fn show(self, mask: &Mask) -> Changes {
        let Self { files, items, contents, trouble } = self;
        let mut listed =
            Vec::from_iter(items.iter().map(|(item, is_notable)| describe(item, files, *is_notable, mask)));
        let (deadline, mut room) = (Instant::now() + MOST_EFFORT, MOST_BYTES_SHOWN);
        for (index, [before, now]) in &contents {
            let change = &mut listed[*index];
            if before.contains(&0) || now.contains(&0) {
                change.remark += ", binary";
            } else if room > 0 {
                change.diff = diff([before, now], |text| mask.file(&items[*index].0.path, text), deadline);
                room = room.saturating_sub(change.diff.iter().map(|(_, text)| text.len()).sum());
            }
        }
        Changes { more: files.items.len() - listed.len(), listed, trouble }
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
pub fn contents_of(
    investigation: Investigation,
    mut requests: ByteRequests,
    layouts: &[&Layout],
) -> Result<Vec<Vec<u8>>> {
    let mut contents = Vec::from_iter(layouts.iter().map(|it| vec![0; it.size as usize]));
    for (index, layout) in layouts.iter().enumerate() {
        layout.request(index, &mut requests);
    }
    requests.fill(investigation, Path::new("memory"), &mut |index, offset, bytes| {
        contents[index][offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    })?;
    Ok(contents)
}

fn describe(item: &Item, files: &Files, is_notable: bool, mask: &Mask) -> Change {
    let escape = |path| escape(&mask.path(path)).to_string();
    let mode = item.mode.map(|mode| format!(", mode {mode:o}")).unwrap_or_default();
    let remark = match &item.now {
        Version::File(layout) => count(layout.size, "byte") + &mode,
        Version::SameAs(other) => format!("a hard link to {}", escape(&files.items[*other].path)),
        Version::Directory { .. } => format!("a folder{mode}"),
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
    Change { path: escape(&item.path), verb, remark, is_notable, diff: Vec::new() }
}

/// It compares the true lines and shows the masked ones, so that a secret which was changed is seen to have been.
fn diff(texts: [&[u8]; 2], mask: impl Fn(&[u8]) -> Vec<u8>, deadline: Instant) -> Vec<(&'static str, String)> {
    let masked = texts.map(mask);
    let [before, now, shown_before, shown_now] = [texts[0], texts[1], &masked[0], &masked[1]]
        .map(|text| Vec::from_iter(text.split_inclusive(|byte| *byte == b'\n')));
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, &before, &now, Some(deadline));
    let hunks = similar::group_diff_ops(steps, 3);
    let mut lines = hunks.iter().flat_map(|hunk| {
        let changes = hunk.iter().flat_map(|step| step.iter_changes(&shown_before, &shown_now)).map(|change| {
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
