//! What its guard can do with a running machine, from any thread.

use std::fs::File;
use std::io::{Read, Seek};
use std::sync::Arc;

use cordon_base::{Context, Diagnostic, Result};
use cordon_log::schema::Fact;
use cordon_log::schema::machine::Position;
use cordon_log::{Recording, RecordingName};
use cordon_supervisor::Stdio;
use cordon_sys::command::CommandSpec;

use super::command::{self, Exit};
use super::running::Running;
use crate::Parcel;
use crate::error::last_lines;
use crate::sparse::memfd;

#[derive(Clone)]
pub struct Controls(pub(super) Arc<Running>);

/// The guest stands still for as long as any of these lives.
pub struct Paused(Arc<Running>);

impl Controls {
    /// An address in the guest is an offset in this file. It is the same file for the whole run, and cannot shrink.
    pub fn ram(&self) -> &File {
        &self.0.shared.rig.ram
    }

    /// Returns once the guest stands still. It waits while the machine is being saved or taken back.
    pub fn pause(&self) -> Paused {
        self.0.pause();
        Paused(self.0.clone())
    }

    /// Whether anyone is keeping it still.
    pub fn is_paused(&self) -> bool {
        self.0.is_paused()
    }

    /// Ends the machine at once, even if it is paused. Its recording still replays to there.
    pub fn kill(&self) {
        self.0.kill();
    }

    pub fn has_ended(&self) -> bool {
        self.0.shared.link.is_closed()
    }

    pub fn recording(&self) -> Option<(&RecordingName, &Recording)> {
        self.0.shared.recorder.as_ref().map(|recorder| (&recorder.name, &recorder.recording))
    }

    /// Where a recorded guest is now. QEMU cannot be asked while it is paused or gone, so then it is the last known.
    pub fn position(&self) -> Option<Position> {
        self.0.position()
    }

    /// Adds an event to the recording, if there is one.
    pub fn note(&self, fact: Fact) {
        self.0.shared.log(|| fact);
    }

    /// Takes a recorded machine's memory and disk back to `position`, with a new generation, and lets its command go on
    /// from there. Output that has not been admitted is dropped. Returns where it is, which is a little later if the
    /// disk was at work. If this fails, the machine has ended.
    pub fn roll_back(&self, position: Position) -> Result<Position> {
        self.0.roll_back(position)
    }

    /// Makes files in the guest.
    pub fn put(&self, parcel: Parcel) -> Result<()> {
        let mut said = memfd("said")?;
        let output = || said.try_clone().map(Into::into).cannot("make a file in memory");
        let stdio = Stdio::plain([parcel.into_file()?.into(), output()?, output()?]);
        // To init, no command means this.
        let launch = CommandSpec { cwd: "/".into(), ..CommandSpec::default() };
        if let Exit::Status(0) =
            command::run(&self.0.shared, self.0.shared.link.fresh_id(), &launch, stdio, &None, |_| Ok(()))?
        {
            return Ok(());
        }
        let mut path = Vec::new();
        said.rewind().and_then(|()| said.take(4096).read_to_end(&mut path)).cannot("read a file in memory")?;
        let cause = format!("cannot make {:?} in the guest", last_lines(&path, 1));
        Err(Diagnostic::new(
            cause,
            "a folder may be in the way of a file or a file of a folder, or the disk may be full",
        ))
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        self.0.unpause();
    }
}
