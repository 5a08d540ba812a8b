//! What differs between one kind of box and another.

use std::ffi::OsString;

use cordon_base::Result;
use cordon_store::{BoxName, BoxOptions, LockedBox, StoredBox};
use cordon_supervisor::{Driver, Job};

use crate::Ui;
use crate::spec::Protection;

/// What a box is started for.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    /// The first job, if it is known.
    pub job: Option<&'a Job>,
    pub protection: &'a Protection,
    /// The snapshot to resume. Only a kind that has snapshots is given one.
    pub snapshot: Option<&'a BoxName>,
}

/// Its methods are called in a client's process, which has one thread and must have one again when they return.
pub trait Kind {
    /// Refuses the options that this kind cannot honour here. Otherwise it may return a note on how it will.
    fn check_options(&self, options: &BoxOptions) -> Result<Option<String>>;

    /// Checks `start`, does any slow work that the user should be able to watch and interrupt, and returns what will boot
    /// the box in its supervisor.
    fn driver(&self, locked: &LockedBox, start: Start, ui: &dyn Ui) -> Result<Box<dyn Driver>>;

    /// Names what earlier runs have left in the box that removing it would lose, if there is anything.
    fn earlier_work(&self, locked: &LockedBox) -> Result<Option<&'static str>>;

    /// Makes an independent copy of a stopped box. This one may also be called in a supervisor.
    fn clone_box(&self, locked: &LockedBox, name: &BoxName) -> Result<()>;

    /// The command that `cordon shell` runs.
    fn shell(&self) -> Vec<OsString>;

    /// Fails, with the reason, unless the box's files can be compared with the host's and committed.
    fn check_reviewable(&self, stored: &StoredBox) -> Result<()>;
}
