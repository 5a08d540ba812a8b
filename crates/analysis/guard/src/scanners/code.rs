//! Code that no longer matches its file, and read-only relocations that no longer are as the loader left them.
//!
//! A page of code that still is the file's own cannot differ, so only private copies are read.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use cordon_abi::PAGE;
use cordon_tracee::Register::Rip;
use cordon_tracee::{DirtyPages, Registers, Result, Tid, procfs};
use object::LittleEndian as LE;
use object::elf::{DF_TEXTREL, DT_FLAGS, DT_TEXTREL, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use zerocopy::IntoBytes;

use super::loaded::{Loaded, Part};
use crate::files::open_mapped;
use crate::ranges::intersection;
use crate::start::reading;
use crate::{Finding, Incident, Scanner, Start, Subject, Trigger};

/// cordon's patches to a program's code are shorter. Longer ones go to memory that is no file's.
const LONGEST_PATCH: u64 = 64;
/// A program could pass off any amount of memory as relocations.
const MAX_SEALED: usize = (256 << 20) / PAGE as usize;
/// Parts that are no further apart are scanned in one go.
const GAP: u64 = 1 << 20;
/// How many bytes of the right content go with a finding.
const SHOWN: usize = 48;
const UNFENCED_AUDITS: u32 = 32;

type Page = Arc<[u8]>;

#[derive(Clone, Default)]
pub struct Code {
    /// Where the code is that may seal relocations: the loader's or, if there is none, the program's.
    loader: Range<u64>,
    /// Whether that is code of its own, and not a C library through which the program could seal them again.
    is_loader_apart: bool,
    loaded: Loaded,
    is_current: bool,
    /// How many audits there have been, up to [`UNFENCED_AUDITS`].
    audits: u32,
    sealed: BTreeMap<u64, Page>,
    /// The pages of each sealing, for as long as they are mapped.
    seals: Vec<Range<u64>>,
    patches: BTreeMap<u64, Arc<[u8]>>,
    /// Private pages of code, as they were when they last passed.
    passed: BTreeMap<u64, Page>,
}

impl Scanner for Code {
    fn name(&self) -> &'static str {
        "code"
    }

    fn start(&mut self, start: &mut Start) -> Result<Option<Finding>> {
        let entry = start.entry();
        if let Some(area) = procfs::areas(start.tid())?.into_iter().find(|area| area.range.contains(&entry)) {
            let is_static = start.auxiliary(libc::AT_BASE) == 0 && !start.is_loader();
            (self.loader, self.is_loader_apart) = (area.range, !is_static && !area.name.contains("musl"));
        }
        Ok(None)
    }

    fn on_incident(&mut self, subject: &mut Subject, incident: Incident) -> Result<Option<Finding>> {
        match incident {
            Incident::Forked => self.audits = 0,
            Incident::Loading => {
                // The new library may take the place of one that was unloaded.
                for pages in self.seals.extract_if(.., |pages| subject.memory.word(pages.start).is_none()) {
                    self.sealed.retain(|page, _| !pages.contains(page));
                }
                self.is_current = false;
            }
            Incident::Sealing(registers) if self.loader.contains(&registers[Rip]) => self.seal(subject, registers)?,
            Incident::Patch(address, bytes) if bytes.len() as u64 <= LONGEST_PATCH => {
                self.patches.insert(address, bytes.into());
            }
            _ => {}
        }
        Ok(None)
    }

    fn audit(&mut self, subject: &mut Subject) -> Result<Vec<Finding>> {
        if !self.is_current || subject.trigger != Trigger::Output {
            self.loaded.refresh(subject.memory, |page| self.sealed.contains_key(&page))?;
            self.is_current = true;
        }
        let parts = std::mem::take(&mut self.loaded.parts);
        let findings = self.check(subject, &parts);
        self.loaded.parts = parts;
        findings
    }
}

impl Code {
    fn seal(&mut self, subject: &Subject, registers: &Registers) -> Result<()> {
        let [start, length, ..] = registers.args();
        if !start.is_multiple_of(PAGE) || length / PAGE > MAX_SEALED.saturating_sub(self.sealed.len()) as u64 {
            return Ok(());
        }
        let pages = start..start.saturating_add(length) & !(PAGE - 1);
        self.is_current = false;
        if !self.seals.contains(&pages) && self.is_loader_apart {
            self.seals.push(pages.clone());
        }
        subject.read_each([pages], |address, words| {
            for (page, content) in (address..).step_by(PAGE as usize).zip(words.as_bytes().chunks(PAGE as usize)) {
                if self.is_loader_apart || !self.sealed.contains_key(&page) {
                    self.sealed.insert(page, content.into());
                }
            }
        })
    }

    fn check(&mut self, subject: &mut Subject, parts: &[Part]) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        // A fence slows the mapping of code that has yet to run, and makes each later audit several times quicker.
        self.audits += u32::from(self.audits < UNFENCED_AUDITS);
        let fences = self.audits == UNFENCED_AUDITS && subject.trigger != Trigger::Last;
        for near in parts.chunk_by(|one, next| next.pages.start <= one.pages.end + GAP) {
            let span = near[0].pages.start..near[near.len() - 1].pages.end;
            let found = subject.find(span, if fences { DirtyPages::glance } else { DirtyPages::peek_private })?;
            for part in near {
                let mut pages = Vec::from_iter(found.iter().filter_map(|range| intersection(range, &part.pages)));
                if fences && !pages.is_empty() {
                    pages = subject.find(part.pages.clone(), DirtyPages::fence)?;
                }
                let (mut file, mut outcome) = (None, Ok(()));
                subject.read_each(pages, |address, words| {
                    for (page, found) in (address..).step_by(PAGE as usize).zip(words.as_bytes().chunks(PAGE as usize))
                    {
                        if outcome.is_ok() {
                            let checked = self.check_page(subject.tid(), &mut file, part, page, found);
                            outcome = checked.map(|finding| findings.extend(finding));
                        }
                    }
                })?;
                outcome?;
            }
        }
        Ok(findings)
    }

    /// `file` caches the outcome of looking for the part's file.
    fn check_page(
        &mut self,
        tid: Tid,
        file: &mut Option<Option<File>>,
        part: &Part,
        page: u64,
        found: &[u8],
    ) -> Result<Option<Finding>> {
        let known = if part.is_code { &self.passed } else { &self.sealed }.get(&page);
        let expected = match known {
            Some(known) if **known == *found => return Ok(None),
            Some(sealed) if !part.is_code => Some(sealed.to_vec()),
            None if !part.is_code => return Ok(None),
            _ => {
                let file = match file {
                    Some(file) => file,
                    None => file.insert(open_mapped(tid, &part.path, part.inode)?),
                };
                self.expected_code(file.as_ref(), part, page, found)?
            }
        };
        if expected.as_deref() != Some(found) {
            return Ok(Some(difference(part, page, found, expected)));
        }
        self.passed.insert(page, found.into());
        Ok(None)
    }

    /// Returns the file's page, with those of cordon's patches that have been made. `None` if there is no way to tell.
    fn expected_code(&self, file: Option<&File>, part: &Part, page: u64, found: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut patches = self.patches.range(page.saturating_sub(LONGEST_PATCH)..page + PAGE).peekable();
        let mut expected = match (file, self.passed.get(&page)) {
            (Some(file), _) if relocates_its_code(file) => return Ok(Some(found.to_vec())),
            (Some(file), _) => {
                let mut content = vec![0; PAGE as usize];
                reading(file.read_at(&mut content, part.offset + (page - part.pages.start)))?;
                content
            }
            (None, Some(passed)) => passed.to_vec(),
            // The file has been deleted, and only cordon has cause to have made this copy.
            (None, None) => return Ok(patches.peek().map(|_| found.to_vec())),
        };
        for (address, byte) in patches.flat_map(|(start, bytes)| (*start..).zip(bytes.iter())) {
            let index = address.wrapping_sub(page) as usize;
            if found.get(index) == Some(byte) {
                expected[index] = *byte;
            }
        }
        Ok(Some(expected))
    }
}

fn difference(part: &Part, page: u64, found: &[u8], expected: Option<Vec<u8>>) -> Finding {
    let first = expected.as_ref().and_then(|expected| found.iter().zip(expected).position(|(one, other)| one != other));
    let offset = part.offset + (page - part.pages.start) + first.unwrap_or(0) as u64;
    let what = if part.is_code { "the code" } else { "a read-only relocation" };
    let damage =
        first.zip(expected).map(|(it, right)| (page + it as u64, right.into_iter().skip(it).take(SHOWN).collect()));
    let summary = format!("{what} of {:?} was changed in memory, at offset {offset:#x} of the file", part.path);
    Finding { pages: page..page + PAGE, damage, ..Finding::new(summary) }
}

/// Whether the file asks the loader to write to its code.
fn relocates_its_code(file: &File) -> bool {
    let data = &object::ReadCache::new(file);
    let segments = FileHeader64::<LE>::parse(data).and_then(|header| header.program_headers(LE, data));
    // A file that cannot be parsed is given no licence.
    let Ok(segments) = segments else { return false };
    let mut entries = segments.iter().filter_map(|segment| segment.dynamic(LE, data).ok()?).flatten();
    entries.any(|entry| match entry.d_tag.get(LE) as u32 {
        DT_TEXTREL => true,
        DT_FLAGS => entry.d_val.get(LE) & u64::from(DF_TEXTREL) != 0,
        _ => false,
    })
}
