//! What a warden can do with a running machine, from any thread.

use std::fs::File;
use std::io::{Read, Seek};
use std::sync::Arc;

use cordon_base::{Context, Diagnostic, Result};
use cordon_log::schema::Fact;
use cordon_log::schema::machine::Position;
use cordon_log::{Recording, RecordingName};
use cordon_sandbox::{Launch, Stdio};

use super::command::{self, Outcome};
use super::core::Running;
use super::ending::End;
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
        &self.0.rig.ram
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
        self.0.end(End::Stopped);
    }

    pub fn has_ended(&self) -> bool {
        self.0.link.is_closed()
    }

    /// Lets a foreground run return with an alarm, while the machine stays as it is until it is stopped.
    pub fn sound_siren(&self, notes: Vec<String>) {
        self.0.supervisor.iter().for_each(|(_, siren)| siren.sound(notes.clone()));
    }

    /// Adds a line to the log of the machine's service, if it has one.
    pub fn tell(&self, note: &str) {
        self.0.supervisor.iter().for_each(|(_, siren)| siren.log(note.into()));
    }

    pub fn recording(&self) -> Option<(&RecordingName, &Recording)> {
        self.0.recorder.as_ref().map(|recorder| (&recorder.name, &recorder.recording))
    }

    /// Where a recorded guest is now. QEMU cannot be asked while it is paused or gone, so then it is the last known.
    pub fn position(&self) -> Option<Position> {
        self.0.position()
    }

    /// Adds an event to the recording, if there is one.
    pub fn note(&self, fact: Fact) {
        self.0.log(|| fact);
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
        let stdio =
            Stdio { streams: [parcel.into_file()?.into(), output()?, output()?], terminal: None, in_foreground: false };
        // To init, no command means this.
        let launch = Launch {
            argv: vec![],
            program: "".into(),
            env: vec![],
            cwd: "/".into(),
            umask: 0,
            ignored_signals: 0,
            open_files: None,
            prelude: None,
        };
        if let Outcome::Exited(0) = command::run(&self.0, self.0.link.fresh_id(), &launch, stdio, &None, |_| Ok(()))? {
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
