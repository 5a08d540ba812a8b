//! The canary heap: giving it to each program, and checking it. Its layout is in [`cordon_abi::heap`].

mod cells;
mod coverage;
mod pages;
mod slabs;

use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use cordon_abi::heap::{AT_BASE, AT_CANARY, Canary, Complaint, LIBRARY, Layout, Place, word};
use cordon_tracee::{Doing, Result, procfs};
use rustix::fs::{Mode, OFlags};

pub use self::pages::Pages;
use crate::files::{Memo, Version, open_as};
use crate::start::reading;
use crate::{Allocation, Finding, Incident, Scanner, Start, Subject};

const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/heap.so"));
/// The build of the allocator that a machine's programs preload.
pub const GUEST_ALLOCATOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest-heap.so"));

/// How many bytes of the right content go with a finding.
const SHOWN: u64 = 48;

#[derive(Clone, Default)]
pub struct Heap {
    /// The library, as it was put in the box before anything ran there.
    installed: Arc<OnceLock<Version>>,
    obstacles: Memo<Option<&'static str>>,
    /// `None` in a program that is not covered.
    secrets: Option<(Layout, Canary)>,
}

/// One program's heap, during one audit.
struct View {
    layout: Layout,
    canary: Canary,
    /// The first words of its tables.
    words: Vec<u64>,
}

impl Scanner for Heap {
    fn name(&self) -> &'static str {
        "heap"
    }

    fn start(&mut self, start: &mut Start) -> Result<Option<Finding>> {
        if self.installed.get().is_none() {
            let version = install(start).doing("put the allocator in the box")?;
            self.installed.get_or_init(|| version);
        }
        start.notes.extend(coverage::note_if_wine(&start.path));
        if let Some(why) = self.obstacle(start)? {
            start.notes.push(format!("the heap of {:?} is not checked: {why}", start.path));
            return Ok(None);
        }
        let mut bits = [0u64; 2];
        let random = rustix::rand::getrandom(
            zerocopy::IntoBytes::as_mut_bytes(&mut bits),
            rustix::rand::GetRandomFlags::empty(),
        );
        random.doing("choose a canary")?;
        let (layout, canary) = *self.secrets.insert((Layout::random(bits[0]), Canary::random(bits[1])));
        start.preload(LIBRARY, &[[AT_BASE, layout.base], [AT_CANARY, canary.0]]).map(|()| None)
    }

    fn audit(&mut self, subject: &mut Subject) -> Result<Vec<Finding>> {
        self.secrets.map_or(Ok(Vec::new()), |(layout, canary)| judge(layout, canary, subject))
    }

    fn witness(&mut self, subject: &mut Subject, incident: Incident) -> Result<Option<Finding>> {
        let Some((layout, canary)) = self.secrets else { return Ok(None) };
        match incident {
            // What it has inherited is audited in its parent.
            Incident::Forked => subject.dismiss(layout.objects(), &[layout.objects()])?,
            Incident::Fault(address) => {
                if let Some(Place::Cell(order, index)) = layout.place(address) {
                    let view = View::new(layout, canary, subject)?;
                    return cells::explain_fault(&view, subject, order, index, address);
                }
            }
            _ => {}
        }
        Ok(None)
    }
}

impl Heap {
    /// Why the program cannot be given the allocator.
    fn obstacle(&self, start: &Start) -> Result<Option<&'static str>> {
        let library = || {
            let file = open_as(start.tid(), Path::new(LIBRARY))?;
            file.map(|file| reading(file.metadata()).map(|it| Version::of(&it))).transpose()
        };
        Ok(if !start.is_64_bit() {
            Some("it is a 32-bit program")
        } else if start.auxiliary(libc::AT_BASE) == 0 && !start.is_loader() {
            Some("it is linked statically")
        } else if start.auxiliary(libc::AT_SECURE) != 0 {
            Some("its real and effective ids differ, so its loader refuses the allocator")
        } else if library()?.as_ref() != self.installed.get() {
            Some("/run/cordon/heap.so is out of its reach, or has been changed")
        } else {
            reading(self.obstacles.get(&start.file, |file| Ok(coverage::obstacle(file))))?
        })
    }
}

/// What is wrong with one heap, in a box or in a machine.
pub fn judge(layout: Layout, canary: Canary, subject: &mut impl Pages) -> Result<Vec<Finding>> {
    let view = View::new(layout, canary, subject)?;
    let mut findings = [slabs::audit(&view, subject)?, cells::audit(&view, subject)?].concat();
    // Damage can make a sound call look wrong, so it comes first.
    if findings.is_empty() {
        findings.extend(view.complaint(subject)?);
    }
    Ok(findings)
}

/// The first program has yet to run, so the box's /run is as cordon made it.
fn install(start: &Start) -> io::Result<Version> {
    let path = procfs::path(start.tid(), &format!("root{LIBRARY}"));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = std::fs::File::from(rustix::fs::open(path, flags, Mode::empty())?);
    file.write_all(IMAGE)?;
    rustix::fs::fchmod(&file, Mode::from_raw_mode(0o555))?;
    Ok(Version::of(&file.metadata()?))
}

impl View {
    fn new(layout: Layout, canary: Canary, subject: &impl Pages) -> Result<Self> {
        Ok(Self { layout, canary, words: subject.read(layout.base, word::COUNT as u64)? })
    }

    fn allocation(&self, subject: &impl Pages, address: u64, size: u64, site: u16) -> Allocation {
        let allocated_at = subject.word(self.layout.sites() + 8 * u64::from(site)).unwrap_or(0);
        Allocation { address, size, allocated_at, freed_at: 0 }
    }

    /// The address of a wrong byte, with the canary that should be there and up to `end`.
    fn damage(&self, address: u64, end: u64) -> Option<(u64, Vec<u8>)> {
        Some((address, (address..end.min(address + SHOWN)).map(|at| self.canary.byte(at)).collect()))
    }

    /// The address of the first byte from `from` on that is not canary, in `words`, which begin at its word.
    fn first_wrong(&self, words: &[u64], from: u64) -> Option<u64> {
        let bytes = (from & !7..).zip(words.iter().flat_map(|word| word.to_le_bytes())).skip(from as usize % 8);
        bytes.into_iter().find(|(address, byte)| *byte != self.canary.byte(*address)).map(|(address, _)| address)
    }

    fn complaint(&self, subject: &impl Pages) -> Result<Option<Finding>> {
        let (kind, address) = (self.words[word::COMPLAINT], self.words[word::ADDRESS]);
        if kind == 0 {
            return Ok(None);
        }
        let object = match self.layout.place(address).filter(|_| kind == Complaint::DoubleFree as u64) {
            Some(Place::Slab(tier, index)) => slabs::object_at(self, subject, tier, index, address)?,
            Some(Place::Cell(order, index)) => cells::object_at(self, subject, order, index)?.map(|(it, _)| it),
            None => None,
        };
        let summary = match object {
            Some(object) => format!("double free of {}", an_object(object.size)),
            None if kind == Complaint::DoubleFree as u64 => format!("double free of the object at {address:#x}"),
            None => format!("free of {address:#x}, where no object begins"),
        };
        let freed_at = self.words[word::CALLER];
        let object = Some(Allocation { freed_at, ..object.unwrap_or(Allocation { address, ..Allocation::default() }) });
        // The culprit is the call in which the allocator wrote its complaint.
        let damage = Some((self.layout.base + 8 * word::COMPLAINT as u64, vec![0]));
        Ok(Some(Finding { object, damage, ..Finding::new(summary) }))
    }
}

fn an_object(size: u64) -> String {
    format!("an object of {size} byte{}", if size == 1 { "" } else { "s" })
}

/// Damage to what follows a live object, or to anything in a freed one.
fn overwritten(object: Allocation, is_live: bool, address: u64) -> Finding {
    let (what, offset) = (an_object(object.size), address - object.address);
    let summary = match is_live {
        true => format!("overflow of {what}: byte {offset} was written"),
        false => format!("write after free: byte {offset} of {what} was written"),
    };
    Finding { object: Some(object), ..Finding::new(summary) }
}
