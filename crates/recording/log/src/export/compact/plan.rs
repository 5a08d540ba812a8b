//! Decides what to leave out.
//!
//! It walks the recordings together, and lets an event rely only on sends that the walk has passed. So no gap depends
//! on itself, by way of however many recordings, and whatever their clocks say.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use cordon_abi::Role;
use cordon_base::{Context, Result};

use super::matcher::{Finding, Matcher, Moment};
use super::spool::{Send, Spool, roles};
use super::steps::PART_BYTES;
use super::{Gap, Log, Omission, Source};
use crate::content::has_large_holes;
use crate::schema::{Act, Event, Point};
use crate::{Hash, Reader, Store};

pub struct Plan {
    /// The sends that the gaps are filled from. It is empty.
    pub spool: Spool,
    /// For each recording, in the order of its records.
    pub omissions: Vec<Vec<Omission>>,
}

impl Plan {
    /// `spool` has all that the recordings sent.
    pub fn new(sources: &[Source], spool: &Spool, directory: &Path) -> Result<Self> {
        let walkers = sources.iter().map(Walker::new).collect::<Result<_>>()?;
        let (matcher, passed) = (Matcher::new(spool, sources.len())?, vec![0; sources.len()]);
        let mut walk = Walk { matcher, store: &sources[0].recording.store, walkers, passed, kept: HashSet::new() };
        walk.run()?;
        let mut omissions = Vec::from_iter(walk.walkers.into_iter().map(|walker| walker.omissions));
        // What one recording needs whole, the others may as well have.
        for list in &mut omissions {
            list.retain(|it| it.content.is_none_or(|hash| !walk.kept.contains(&hash)));
        }
        let mut gaps = Vec::from_iter(omissions.iter_mut().flatten().flat_map(|omission| &mut omission.gaps));
        Ok(Self { spool: shorten(spool, &mut gaps, directory)?, omissions })
    }

    /// The contents that restoring makes.
    pub fn generated(&self) -> HashSet<Hash> {
        self.omissions.iter().flatten().filter_map(|omission| omission.content).collect()
    }
}

/// Makes a spool of only the sends that gaps use, and points them at it.
fn shorten(spool: &Spool, gaps: &mut [&mut Gap], directory: &Path) -> Result<Spool> {
    let mut is_used = vec![false; spool.sends.len()];
    for gap in gaps.iter() {
        is_used[spool.sends_in(gap.from, gap.length)].fill(true);
    }
    let used = Vec::from_iter(spool.sends.iter().zip(is_used).filter(|(_, is_used)| *is_used).map(|(send, _)| *send));
    let short = Spool::new(used.clone(), directory)?;
    for gap in gaps {
        let index = used.partition_point(|send| send.range().end <= gap.from);
        gap.from -= used[index].start - short.sends[index].start;
    }
    Ok(short)
}

struct Walk<'a> {
    matcher: Matcher<'a>,
    store: &'a Store,
    walkers: Vec<Walker>,
    passed: Vec<u64>,
    /// Contents that are exported as they are.
    kept: HashSet<Hash>,
}

struct Walker {
    reader: Reader<Log>,
    /// The event that it stands before, and the send that this waits for.
    event: Option<Event>,
    awaited: Option<Send>,
    named: HashSet<Hash>,
    omissions: Vec<Omission>,
}

impl Walker {
    fn new(source: &Source) -> Result<Self> {
        let mut reader = source.read()?;
        Ok(Self { event: reader.next_event()?, reader, awaited: None, named: HashSet::new(), omissions: Vec::new() })
    }

    /// When its event happened, by its host's clock.
    fn time(&self) -> Option<u64> {
        self.event.as_ref().map(|event| self.reader.header().started.saturating_add(event.time))
    }
}

impl Walk<'_> {
    fn run(&mut self) -> Result<()> {
        loop {
            let is_stuck = |recording: usize| {
                let moment = Moment { passed: &self.passed, recording };
                self.walkers[recording].awaited.is_some_and(|send| !moment.follows(&send))
            };
            let walkers = self.walkers.iter().enumerate();
            // If all are stuck, some awaited send is for bytes that only happen to be the same: most likely the
            // earliest.
            let next = walkers.filter_map(|(index, walker)| Some((is_stuck(index), walker.time()?, index))).min();
            let Some((is_stuck, _, recording)) = next else { return Ok(()) };
            self.step(recording, !is_stuck)?;
        }
    }

    /// Passes a recording's next event, unless it had better wait, and may.
    fn step(&mut self, recording: usize, may_wait: bool) -> Result<()> {
        let (walker, moment) = (&self.walkers[recording], Moment { passed: &self.passed, recording });
        let Some(event) = &walker.event else { return Ok(()) };
        let (record, bytes) = walker.reader.latest_record();
        let (mut findings, mut fresh) = (Vec::new(), HashSet::new());
        for hash in event.contents() {
            let hash = Hash::from_field(hash)?;
            if !walker.named.contains(&hash) && !self.kept.contains(&hash) && fresh.insert(hash) {
                findings.push((Some(hash), self.find_content(hash, moment)?));
            }
        }
        if may_have_received(event) {
            findings.push((None, self.matcher.find(bytes, moment)?));
        }

        let walker = &mut self.walkers[recording];
        walker.awaited = findings.iter().find_map(|(_, finding)| finding.awaited).filter(|_| may_wait);
        if walker.awaited.is_some() {
            return Ok(());
        }
        for (content, Finding { gaps, .. }) in findings {
            walker.named.extend(content);
            if gaps.is_empty() {
                self.kept.extend(content);
            } else {
                walker.omissions.push(Omission { record, content, gaps });
            }
        }
        self.passed[recording] += 1;
        walker.event = walker.reader.next_event()?;
        Ok(())
    }

    /// Finds no gaps in a content that is mostly not in the spool: it is an input, with a few common bytes. Nor are
    /// large holes searched.
    fn find_content(&self, hash: Hash, moment: Moment) -> Result<Finding> {
        let (file, mut whole, mut size, mut part) = (self.store.open(hash)?, Finding::default(), 0, Vec::new());
        if has_large_holes(&file).cannot_at("read", &self.store.path(hash))? {
            return Ok(whole);
        }
        while (&file).take(PART_BYTES).read_to_end(&mut part).cannot_at("read", &self.store.path(hash))? > 0 {
            let Finding { gaps, awaited } = self.matcher.find(&part, moment)?;
            whole.gaps.extend(gaps.into_iter().map(|gap| Gap { at: size + gap.at, ..gap }));
            whole.awaited = whole.awaited.or(awaited);
            size += part.len() as u64;
            part.clear();
        }
        if whole.gaps.iter().map(|gap| gap.length).sum::<u64>() < size / 2 {
            whole.gaps.clear();
        }
        Ok(whole)
    }
}

/// Other events have structures full of zeros, which would match something and compress worse for it.
fn may_have_received(event: &Event) -> bool {
    match &event.point {
        Some(Point::Call(call)) if roles(call).is_some_and(|(roles, _)| roles.contains(&Role::Source)) => true,
        None if event.outcome.is_some() => true,
        _ => event.acts().any(|act| matches!(act, Act::Amend(_))),
    }
}
