//! Making, stopping and removing boxes.

use std::time::Duration;

use cordon_base::{Diagnostic, ErrorKind, OrLog, Result};
use cordon_log::RecordingName;
use cordon_store::{BoxName, BoxOptions, Home, LockedBox, StoredBox};
use cordon_supervisor::{Client, Removal, Started};

use crate::kind::Start;
use crate::processes::pins;
use crate::spec::{Protection, profiles};
use crate::{Ui, catalog, kind_of, without_credentials};

/// Makes a box of processes, and runs nothing in it.
pub fn create(home: &Home, name: &BoxName, options: BoxOptions, ui: &dyn Ui) -> Result<()> {
    let options = profiles::over_default(options, ui)?;
    let note = kind_of(&options).check_options(&options)?;
    let made = LockedBox::create(home, name, without_credentials(options))?;
    if let Err(error) = pins::take(&made, None, ui) {
        made.remove().or_log("remove a box that could not be pinned");
        return Err(error);
    }
    home.forget_intent(name)?;
    made.sync_name()?;
    if let Some(note) = note {
        ui.note(&note);
    }
    Ok(())
}

/// Asks a box's processes to end, and kills them after `grace`. A box that is already stopped is as the user wants it.
pub fn stop(stored: &StoredBox, grace: Duration, ui: &dyn Ui) -> Result<()> {
    loop {
        match Client::connect(stored).and_then(|client| client.stop(grace)) {
            Err(Diagnostic { kind: ErrorKind::NotRunning, .. }) => {}
            stopped => return stopped.map(|notes| notes.iter().for_each(|note| ui.note(note))),
        }
        // It may be stopping by itself. The lock is free once it has.
        match stored.lock() {
            Ok(_) | Err(Diagnostic { kind: ErrorKind::NotFound, .. }) => return Ok(()),
            Err(Diagnostic { kind: ErrorKind::Running, .. }) => {}
            Err(error) => return Err(error),
        }
    }
}

/// Removes a box with all its changes or, given `BOX.N`, a recording. With `force`, a box that is running is killed first.
pub fn remove(home: &Home, name: &str, force: bool, ui: &dyn Ui) -> Result<()> {
    if let Some(recording) = RecordingName::parse(name) {
        return catalog(home).remove(&recording);
    }
    let name: BoxName = name.parse().map_err(|why| Diagnostic::new(format_args!("there is no box {name:?}"), why))?;
    let was_intended = home.forget_intent(&name)?;
    match LockedBox::remove_named(home, &name) {
        Err(Diagnostic { kind: ErrorKind::NotFound, .. }) if was_intended => Ok(()),
        Err(Diagnostic { kind: ErrorKind::Running, .. }) if force => {
            stop(&home.open_box(&name)?, Duration::ZERO, ui)?;
            match LockedBox::remove_named(home, &name) {
                // It was run with --rm.
                Err(Diagnostic { kind: ErrorKind::NotFound, .. }) => Ok(()),
                removed => removed,
            }
        }
        removed => removed,
    }
}

/// Brings a real box up and down, which tries overlayfs, `/proc`, seccomp and all the rest together. Returns its notes.
pub fn try_box(home: &Home, ui: &dyn Ui) -> Result<Vec<String>> {
    let name = BoxName::fresh();
    let locked = LockedBox::create(home, &name, BoxOptions::default())?;
    let start = Start { job: None, protection: &Protection::default(), snapshot: None };
    let try_it = || {
        let driver = kind_of(locked.options()).driver(&locked, start, ui)?;
        let Started { client, notes, .. } = Client::start(locked, Removal::Never, driver)?;
        client.stop(Duration::ZERO).map(|_| notes)
    };
    let notes = try_it();
    LockedBox::remove_named(home, &name)?;
    notes
}
