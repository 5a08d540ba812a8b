//! The canary heap: giving it to each program, and checking it. Its layout is in [`cordon_abi::heap`].

mod cells;
mod coverage;
mod pages;
mod slabs;
mod view;

use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use cordon_abi::heap::{AT_BASE, AT_CANARY, Canary, Complaint, LIBRARY, Layout, Place, word};
use cordon_tracee::{Doing, Result, procfs};
use rustix::fs::{Mode, OFlags};
use rustix::rand::{GetRandomFlags, getrandom};
use zerocopy::IntoBytes;

pub use self::pages::Pages;
use self::view::{View, an_object};
use crate::files::{FileCache, FileVersion, open_as};
use crate::start::reading;
use crate::{Allocation, Finding, Incident, Scanner, Start, Subject};

const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/heap.so"));
/// The build of the allocator that a machine's programs preload.
pub const GUEST_ALLOCATOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest-heap.so"));

#[derive(Clone, Default)]
pub struct Heap {
    /// The library, as it was put in the box before anything ran there.
    installed: Arc<OnceLock<FileVersion>>,
    obstacles: FileCache<Option<&'static str>>,
    /// It is `None` in a program that has not been given the allocator.
    secrets: Option<(Layout, Canary)>,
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
        getrandom(bits.as_mut_bytes(), GetRandomFlags::empty()).doing("choose a canary")?;
        let (layout, canary) = *self.secrets.insert((Layout::random(bits[0]), Canary::random(bits[1])));
        start.preload(LIBRARY, &[[AT_BASE, layout.base], [AT_CANARY, canary.0]]).map(|()| None)
    }

    fn audit(&mut self, subject: &mut Subject) -> Result<Vec<Finding>> {
        self.secrets.map_or(Ok(Vec::new()), |(layout, canary)| check(layout, canary, subject))
    }

    fn on_incident(&mut self, subject: &mut Subject, incident: Incident) -> Result<Option<Finding>> {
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
    /// Returns why the program cannot be given the allocator, if it cannot.
    fn obstacle(&self, start: &Start) -> Result<Option<&'static str>> {
        let library = || {
            let file = open_as(start.tid(), Path::new(LIBRARY))?;
            file.map(|file| reading(file.metadata()).map(|it| FileVersion::of(&it))).transpose()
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

/// Finds what is wrong with one heap, in a box or in a machine.
pub fn check(layout: Layout, canary: Canary, subject: &mut impl Pages) -> Result<Vec<Finding>> {
    let view = View::new(layout, canary, subject)?;
    let mut findings = [slabs::audit(&view, subject)?, cells::audit(&view, subject)?].concat();
    // Damage can make a correct call look wrong, so the damage is reported first.
    if findings.is_empty() {
        findings.extend(complaint(&view, subject)?);
    }
    Ok(findings)
}

/// Puts the allocator in the box. The first program has yet to run, so the box's /run is as cordon made it.
fn install(start: &Start) -> io::Result<FileVersion> {
    let path = procfs::path(start.tid(), &format!("root{LIBRARY}"));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = std::fs::File::from(rustix::fs::open(path, flags, Mode::empty())?);
    file.write_all(IMAGE)?;
    rustix::fs::fchmod(&file, Mode::from_raw_mode(0o555))?;
    Ok(FileVersion::of(&file.metadata()?))
}

/// Describes the bad `free` that the allocator has noted, if any.
fn complaint(view: &View, subject: &impl Pages) -> Result<Option<Finding>> {
    let (kind, address) = (view.words[word::COMPLAINT], view.words[word::ADDRESS]);
    if kind == 0 {
        return Ok(None);
    }
    let object = match view.layout.place(address).filter(|_| kind == Complaint::DoubleFree as u64) {
        Some(Place::Slab(tier, index)) => slabs::object_at(view, subject, tier, index, address)?,
        Some(Place::Cell(order, index)) => cells::object_at(view, subject, order, index)?.map(|(it, _)| it),
        None => None,
    };
    let summary = match object {
        Some(object) => format!("double free of {}", an_object(object.size)),
        None if kind == Complaint::DoubleFree as u64 => format!("double free of the object at {address:#x}"),
        None => format!("free of {address:#x}, where no object begins"),
    };
    let freed_at = view.words[word::CALLER];
    let object = Some(Allocation { freed_at, ..object.unwrap_or(Allocation { address, ..Allocation::default() }) });
    // The culprit is the call in which the allocator wrote its complaint.
    let damage = Some((view.layout.base + 8 * word::COMPLAINT as u64, vec![0]));
    Ok(Some(Finding { object, damage, ..Finding::new(summary) }))
}
