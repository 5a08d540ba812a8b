//! `create`, `stop`, `suspend`, `resume` and `rm`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use cordon_base::{Diagnostic, ErrorKind};
use cordon_log::Freed;
use cordon_sandbox::{BoxName, Client, Home, LockedBox, StoredBox};

use super::BoxFlags;
use crate::failure::{report, say};

pub fn create(home: &Home, name: &BoxName, flags: &BoxFlags) -> Result<()> {
    let made = home.create_box(name, super::without_credentials(flags.resolve()?))?;
    home.forget_intent(name)?;
    made.sync_name()?;
    cordon_sandbox::explain_quotas(&made.options().quotas)?.inspect(|how| say(how));
    Ok(())
}

pub fn clone(locked: &LockedBox, name: &BoxName) -> Result<()> {
    if locked.options().machine { crate::machines::clone(locked, name) } else { Ok(locked.clone_as(name).map(drop)?) }
}

/// A box that is already stopped is as the user wants it.
pub fn stop(stored: &StoredBox, seconds: u32) -> Result<()> {
    match Client::connect(stored).and_then(|client| client.stop(Duration::from_secs(seconds.into()))) {
        // It may be stopping by itself. The lock is free once it has.
        Err(Diagnostic { kind: ErrorKind::NotRunning, .. }) => match stored.lock() {
            Ok(_) | Err(Diagnostic { kind: ErrorKind::NotFound, .. }) => {}
            Err(Diagnostic { kind: ErrorKind::Running, .. }) => return stop(stored, seconds),
            Err(error) => return Err(error.into()),
        },
        stopped => stopped?.iter().for_each(say),
    }
    Ok(())
}

pub fn suspend(stored: &StoredBox) -> Result<()> {
    let name = stored.name();
    Client::connect(stored)?.suspend()?.iter().for_each(|how| say(format_args!("box \"{name}\" is {how}")));
    Ok(())
}

pub fn resume(stored: &StoredBox) -> Result<()> {
    Ok(Client::connect(stored)?.resume().map(drop)?)
}

/// Removes all that it can, as rm(1) does, and fails if any is left.
pub fn remove(home: &Home, names: &[String], force: bool) -> Result<ExitCode> {
    let failures: Vec<_> = names.iter().filter_map(|name| remove_one(home, name, force).err()).collect();
    let status = failures.iter().map(report).fold(ExitCode::SUCCESS, |_, status| status);
    home.sweep()?;
    Ok(status)
}

/// Removes the half-made and half-removed boxes that killed commands have left.
pub fn collect_garbage(home: &Home) -> Result<Freed> {
    let (files, bytes) = home.sweep()?;
    Ok(Freed { files, bytes })
}

fn remove_one(home: &Home, name: &str, force: bool) -> Result<()> {
    if let Some(recording) = cordon_log::RecordingName::parse(name) {
        return Ok(crate::recordings::catalog(home).remove(&recording)?);
    }
    let name: BoxName = name.parse().map_err(|why| Diagnostic::new(format_args!("there is no box {name:?}"), why))?;
    let was_intended = home.forget_intent(&name)?;
    match home.remove_box(&name) {
        Err(Diagnostic { kind: ErrorKind::NotFound, .. }) if was_intended => Ok(()),
        Err(Diagnostic { kind: ErrorKind::Running, .. }) if force => {
            stop(&home.open_box(&name)?, 0)?;
            match home.remove_box(&name) {
                // It was run with --rm.
                Err(Diagnostic { kind: ErrorKind::NotFound, .. }) => Ok(()),
                removed => Ok(removed?),
            }
        }
        removed => Ok(removed?),
    }
}
