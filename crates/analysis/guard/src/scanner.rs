//! What a scanner is. docs/scanners.md shows how to write one.

use std::ops::Range;

use cordon_gate::hold::{PartialMatch, Piece};
use cordon_tracee::{Registers, Result};

use crate::start::Start;
use crate::subject::Subject;

/// Looks for one kind of harm, in whichever of these places that shows.
///
/// Each program gets a clone of the scanner that the guard was given, and each forked child a clone of its parent's, so
/// a scanner's fields are what it knows of one address space. An error fails the whole guard.
pub trait Scanner: dyn_clone::DynClone + Send + Sync {
    /// Returns the name that its alarms carry.
    fn name(&self) -> &'static str;

    /// Checks a program that is about to run its first instruction. It is called on the tracer's thread, with the task
    /// stopped.
    fn start(&mut self, _start: &mut Start) -> Result<Option<Finding>> {
        Ok(None)
    }

    /// Checks what has been written since it last did. It is called on any thread, and the program may be running.
    fn audit(&mut self, _subject: &mut Subject) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// Checks an incident at which one of the program's threads is stopped. It is called on the tracer's thread.
    fn on_incident(&mut self, _subject: &mut Subject, _incident: Incident) -> Result<Option<Finding>> {
        Ok(None)
    }

    /// Checks output that is about to leave the box. This and the next two methods are called on a copy that belongs to
    /// no program, by several of the gate's threads at once.
    fn check_output(&self, _piece: &Piece) -> Option<Finding> {
        None
    }

    /// Returns how many of a flow's earlier bytes [`Self::check_output`] needs.
    fn lookbehind(&self) -> usize {
        0
    }

    /// Given the last bytes of a flow, returns those that [`Self::check_output`] may object to once it has seen more.
    fn partial_match(&self, _end: &[u8]) -> Option<PartialMatch> {
        None
    }
}

dyn_clone::clone_trait_object!(Scanner);

/// Something that a program does which a scanner may need to see as it happens.
#[derive(Clone, Copy, Debug)]
pub enum Incident<'a> {
    /// The process is a new copy of its parent.
    Forked,
    /// The loader is about to map a library.
    Loading,
    /// Memory is about to be made read-only, by a call with these registers.
    Sealing(&'a Registers),
    /// An instruction has faulted on this address.
    Fault(u64),
    /// cordon is about to write these bytes here.
    Patch(u64, &'a [u8]),
}

/// The harm that a scanner has found.
#[derive(Clone, Debug, Default)]
pub struct Finding {
    pub summary: String,
    /// If not empty, the finding counts only if an audit of these pages finds it again with the program halted.
    pub pages: Range<u64>,
    /// The first wrong byte, which is what the search for the culprit watches, and what should be there and after it.
    pub damage: Option<(u64, Vec<u8>)>,
    pub object: Option<Allocation>,
}

/// A heap object. Its call sites are return addresses, or 0 if they are unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allocation {
    pub address: u64,
    pub size: u64,
    pub allocated_at: u64,
    pub freed_at: u64,
}

impl Finding {
    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..Self::default() }
    }

    /// Whether it cannot be a torn read, and so needs no confirmation.
    pub fn is_certain(&self) -> bool {
        self.pages.is_empty()
    }
}

/// A finding, with the name of the scanner that made it.
#[derive(Clone, Debug)]
pub struct Detection {
    pub scanner: &'static str,
    pub finding: Finding,
}
