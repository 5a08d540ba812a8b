//! Work on a box's files that needs more power than their owner has outside a user namespace.

use std::os::fd::OwnedFd;

use cordon_base::{Context, Diagnostic, Result};
use cordon_sys::channel::Channel;
use cordon_sys::fork_server::{self, Program};
use cordon_sys::process::Child;
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::UnshareFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Owner;
use crate::namespaces::{self, BOX};

/// The work of an [`OwnerProcess`].
pub trait OwnerJob: Serialize + DeserializeOwned {
    /// Runs in that process, which has one thread. An error is returned by [`OwnerProcess::finish`].
    fn run(self, descriptors: Vec<OwnedFd>) -> Result<()>;
}

/// A child that may read and change all of the owner's files, whatever modes a box gave them. It dies with its parent.
pub struct OwnerProcess {
    process: Child,
    outcome: Channel<(), Result<()>>,
}

impl OwnerProcess {
    /// This process must have one thread, or a [fork server](fork_server).
    pub fn spawn(owner: &Owner, job: impl OwnerJob, descriptors: Vec<OwnedFd>) -> Result<Self> {
        Self::spawn_in(UnshareFlags::empty(), owner, job, descriptors)
    }

    fn spawn_in(more: UnshareFlags, owner: &Owner, job: impl OwnerJob, mut descriptors: Vec<OwnedFd>) -> Result<Self> {
        let (outcome, far) = Channel::pair().cannot("make a socket")?;
        descriptors.push(far);
        let program = AsOwner { owner: owner.clone(), job };
        let process = fork_server::spawn(more | namespaces::user_namespace(owner), program, descriptors);
        Ok(Self { process: process.map_err(namespaces::refusal)?, outcome })
    }

    /// Waits for the job to end.
    pub fn finish(self) -> Result<()> {
        let outcome = self.outcome.receive();
        // This fails only if SIGCHLD is ignored, and then there is nothing to reap.
        let _ = self.process.wait();
        outcome.unwrap_or_else(|| Err(Diagnostic::from_message("one of cordon's processes was killed")))
    }

    /// Fails as starting a box would if this user cannot have namespaces.
    pub fn check_namespaces() -> Result<()> {
        Self::spawn_in(BOX, &Owner::current(), TryNamespaces, Vec::new())?.finish()
    }
}

#[derive(Serialize, Deserialize)]
struct AsOwner<J> {
    owner: Owner,
    job: J,
}

impl<J: OwnerJob> Program for AsOwner<J> {
    fn main(self, mut descriptors: Vec<OwnedFd>) -> u8 {
        let Some(socket) = descriptors.pop() else { return 1 };
        let work = || {
            set_parent_process_death_signal(Some(Signal::KILL)).cannot("tie a process to its parent")?;
            namespaces::map_ids(&self.owner, false)?;
            self.job.run(descriptors)
        };
        Channel::<_, ()>::new(socket).send(&work()).map_or(1, |()| 0)
    }
}

#[derive(Serialize, Deserialize)]
struct TryNamespaces;

impl OwnerJob for TryNamespaces {
    fn run(self, _: Vec<OwnedFd>) -> Result<()> {
        namespaces::isolate(None)
    }
}
