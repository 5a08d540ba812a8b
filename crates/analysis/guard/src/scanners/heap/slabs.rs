//! Small objects. In the pages that were written, every header, every canary and every freed object is checked.

use std::ops::Range;

use cordon_abi::PAGE;
use cordon_abi::heap::{CLASS, Canary, Class, HEADER, Header, Shape, Tier, word};
use cordon_tracee::Result;

use super::pages::Pages;
use super::view::{View, an_object, overwritten};
use crate::ranges::split_aligned;
use crate::{Allocation, Finding};

/// One slab, as its shape said it was.
struct Slab<'a, P> {
    view: &'a View,
    subject: &'a P,
    address: u64,
    class: &'static Class,
    shape: Shape,
}

pub fn audit(view: &View, subject: &mut impl Pages) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for tier in Tier::ALL {
        let (start, size) = (view.layout.slab(tier, 0), tier.slab_size());
        let count = view.words[word::SLABS + tier as usize].min(tier.most_slabs());
        let runs = if count == 0 { continue } else { subject.written_in_slabs(start..start + count * size)? };
        let Some((first, last)) = runs.first().zip(runs.last()) else { continue };
        let (first, last) = ((first.start - start) / size, (last.end - 1 - start) / size);
        let shapes: Vec<u32> = subject.read(view.layout.shapes(tier) + 4 * first, last - first + 1)?;
        let subject = &*subject;
        let slab_at = |address: u64| {
            let shape = shapes[((address - start) / size - first) as usize];
            Slab::new(view, subject, tier, address & !(size - 1), shape)
        };
        // The header of a page's first slot is on the page before. For a small slot it is cheapest to read both.
        let with_header = |run: Range<u64>| match slab_at(run.start).header_before(run.start) {
            Some(header) if run.start - header < PAGE => header..run.end,
            _ => run,
        };
        let pieces = runs.into_iter().flat_map(|run| split_aligned(run, size)).map(with_header);
        subject.read_each(pieces, |address, words| {
            let pages = address & !(PAGE - 1)..address + 8 * words.len() as u64;
            findings.extend(slab_at(address).check(address, words).map(|finding| Finding { pages, ..finding }));
        })?;
    }
    Ok(findings)
}

/// The object, live or freed, whose slot has `address`.
pub fn object_at(
    view: &View,
    subject: &impl Pages,
    tier: Tier,
    index: u64,
    address: u64,
) -> Result<Option<Allocation>> {
    if index >= tier.most_slabs() {
        return Ok(None);
    }
    let shape = subject.read(view.layout.shapes(tier) + 4 * index, 1)?[0];
    let slab = Slab::new(view, subject, tier, view.layout.slab(tier, index), shape);
    Ok(slab.header_before(address).and_then(|header| slab.object(header)).map(|(object, _)| object))
}

impl<'a, P: Pages> Slab<'a, P> {
    /// Whatever the program has made of the shape, this one is safe to walk.
    fn new(view: &'a View, subject: &'a P, tier: Tier, address: u64, shape: u32) -> Self {
        let shape = Shape::unpack(shape);
        match CLASS.get(usize::from(shape.class)).filter(|class| class.tier() == tier) {
            Some(class) => {
                Self { view, subject, address, class, shape: Shape { ready: shape.ready.min(class.slots), ..shape } }
            }
            None => Self { view, subject, address, class: &CLASS[0], shape: Shape { ready: 0, ..shape } },
        }
    }

    /// Returns the addresses from the first header to the last, which has no slot.
    fn slots(&self) -> Range<u64> {
        self.address + self.class.header(0)..self.address + self.class.header(self.shape.ready.into())
    }

    fn header_before(&self, address: u64) -> Option<u64> {
        self.slots()
            .contains(&address)
            .then(|| self.address + self.class.header(self.class.index(address - self.address)))
    }

    /// Finds the first thing that is wrong in `words`, which are at `start`.
    fn check(&self, start: u64, words: &[u64]) -> Option<Finding> {
        let (end, slots, canary) = (start + 8 * words.len() as u64, self.slots(), self.view.canary);
        let between = |from: u64, to: u64| &words[((from - start) / 8) as usize..((to - start) / 8) as usize];
        let step = u64::from(self.class.slot);
        let mut header = self.header_before(start).unwrap_or(if start < slots.start { slots.start } else { slots.end });
        while header < slots.end.min(end) {
            if header >= start {
                header = self.skip_intact(header, between(header, slots.end.min(end)));
                if header >= slots.end.min(end) {
                    break;
                }
            }
            let word = if header < start { self.subject.word(header)? } else { between(header, end)[0] };
            let Some(Header { is_live, slack, .. }) = canary.open(header, word) else {
                return Some(self.blame_header(header, word));
            };
            let object = header + HEADER;
            header += step;
            let from = if is_live { header.saturating_sub(slack.into()).max(object) } else { object }.max(start);
            if from < header.min(end) && !canary.fills(between(from, header.min(end)), from % 8) {
                return self.blame(object - HEADER, self.view.first_wrong(between(from, header.min(end)), from)?);
            }
        }
        if self.shape.ready > 0 && (start..end).contains(&slots.end) {
            let word = between(slots.end, end)[0];
            if canary.open(slots.end, word).is_none() {
                return Some(self.blame_header(slots.end, word));
            }
        }
        let used = if self.shape.ready > 0 { slots.start..slots.end + HEADER } else { end..end };
        let unused = [start..used.start.clamp(start, end), used.end.clamp(start, end)..end];
        let stray = |range: Range<u64>| {
            let words = between(range.start, range.end);
            let index =
                (words.iter().fold(0, |any, word| any | word) != 0).then(|| words.iter().position(|it| *it != 0))??;
            Some(range.start + 8 * index as u64 + u64::from(words[index].trailing_zeros() / 8))
        };
        let address = unused.into_iter().filter(|_| !self.shape.busy).find_map(stray)?;
        let summary = format!("write to {address:#x}, where the heap has no object, or has freed them all");
        Some(Finding { damage: Some((address, vec![0])), ..Finding::new(summary) })
    }

    /// Skips the slots that lie whole in `words` and are intact, which is nearly all the work of an audit. Returns the
    /// header of the first that is not.
    #[inline(never)]
    fn skip_intact(&self, mut header: u64, words: &[u64]) -> u64 {
        let (canary, step) = (self.view.canary, u64::from(self.class.slot));
        for slot in words.chunks_exact(step as usize / 8) {
            let from = match canary.open(header, slot[0]) {
                Some(Header { is_live: true, slack: 0, .. }) => None,
                Some(Header { is_live: true, slack, .. }) => Some(step.saturating_sub(slack.into()).max(HEADER)),
                Some(_) => Some(HEADER),
                None => break,
            };
            if from.is_some_and(|from| !canary.fills(&slot[from as usize / 8..], from % 8)) {
                break;
            }
            header += step;
        }
        header
    }

    /// The object in the slot that begins at `header`, and whether it is live.
    fn object(&self, header: u64) -> Option<(Allocation, bool)> {
        let Header { is_live, slack, site } = self.view.canary.open(header, self.subject.word(header)?)?;
        let size = self.class.room().saturating_sub(slack.into());
        Some((self.view.allocation(self.subject, header + HEADER, size, site), is_live))
    }

    /// Blames the wrong byte at `address` on the object whose slot begins at `header`.
    fn blame(&self, header: u64, address: u64) -> Option<Finding> {
        let damage = self.view.damage(address, header + u64::from(self.class.slot) + Canary::IN_HEADER);
        let finding = match self.object(header) {
            Some((object, is_live)) => overwritten(object, is_live, address),
            None => Finding::new(format!("the canary at {address:#x} was overwritten")),
        };
        Some(Finding { damage, ..finding })
    }

    fn blame_header(&self, header: u64, word: u64) -> Finding {
        let wrong = self.view.first_wrong(&[word], header).filter(|address| *address < header + Canary::IN_HEADER);
        let previous = Some(header - u64::from(self.class.slot)).filter(|_| header > self.slots().start);
        let overflow = wrong.zip(previous).and_then(|(address, previous)| self.blame(previous, address));
        overflow.unwrap_or_else(|| self.blame_underflow(header, word, wrong))
    }

    /// `wrong` is the first of the header's canary bytes that has been changed, if any has.
    fn blame_underflow(&self, header: u64, word: u64, wrong: Option<u64>) -> Finding {
        let (address, room) = (header + HEADER, self.class.room());
        // If only one byte was written, the checksum tells which, and what it was.
        let mut repairs =
            (0..HEADER).rev().flat_map(|byte| (1..256).map(move |bits| (byte, word ^ bits << (8 * byte))));
        let repaired = repairs.find_map(|(byte, word)| {
            let Header { slack, site, .. } = self.view.canary.open(header, word)?;
            let object = self.view.allocation(self.subject, address, room.checked_sub(slack.into())?, site);
            Some((object, (header + byte, word.to_le_bytes()[byte as usize..].to_vec())))
        });
        let (object, damage) = repaired.unzip();
        let in_canary = wrong.and_then(|wrong| self.view.damage(wrong, header + Canary::IN_HEADER));
        // Failing both, the last byte is the one that an underflow reaches first.
        let damage = damage.or(in_canary).or(Some((address - 1, Vec::new())));
        let what = object.map_or(format!("the object at {address:#x}"), |object| an_object(object.size));
        Finding { damage, object, ..Finding::new(format!("write just before {what}")) }
    }
}
