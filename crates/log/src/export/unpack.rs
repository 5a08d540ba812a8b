//! Opening an export, which may have been made by an enemy, and importing what it holds.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use super::envelope;
use super::manifest::{Manifest, garbled, read_number};
use crate::error::Doing;
use crate::scratch::Scratch;
use crate::{Claims, Error, Inventory, Recording, RecordingName, Result, Shelf, Store};

/// Longer than any box's name.
const LONGEST_NAME: usize = 200;

/// The recordings of an export, in a folder that lasts as long as this does.
#[derive(Debug)]
pub struct Unpacked {
    pub recordings: Vec<(RecordingName, Recording, Inventory)>,
    scratch: Scratch,
}

impl Unpacked {
    /// Checks and unpacks the file `path`, in the state directory of `shelf`.
    pub fn open(shelf: &Shelf, path: &Path) -> Result<Self> {
        let (size, input) = envelope::open(path)?;
        let mut input = Inside { input, failure: None };
        let manifest = Manifest::read(&mut input)?;
        let scratch = Scratch::new(shelf)?;
        admit(&manifest, size, &scratch)?;

        let store = Store::at(scratch.path().join("content"));
        let recording = |index| Recording { log: scratch.path().join(format!("{index}.log")), store: store.clone() };
        for (index, entry) in manifest.recordings.iter().enumerate() {
            let log = recording(index).log;
            input.part(entry.bytes, |part| {
                File::create(&log).and_then(|mut it| io::copy(part, &mut it)).doing("write", &log)
            })?;
        }
        let mut left = manifest.content_bytes;
        for _ in 0..manifest.contents {
            let size = read_number(&mut input)?;
            left = left.checked_sub(size).ok_or_else(|| Error::damaged("it holds more than it says"))?;
            input.part(size, |part| store.put_stream(part))?;
        }

        let recordings = manifest.recordings.iter().enumerate().map(|(index, entry)| {
            let name = RecordingName::parse(&entry.name).filter(|_| entry.name.len() <= LONGEST_NAME);
            let name = name.ok_or_else(|| Error::damaged("a recording in it has an impossible name"))?;
            let inventory = recording(index).inventory()?;
            if inventory.head.0[..] != entry.head {
                return Err(Error::damaged(format!("{name} does not have the head that the file gives")));
            }
            Ok((name, recording(index), inventory))
        });
        Ok(Self { recordings: recordings.collect::<Result<_>>()?, scratch })
    }

    /// Moves the recordings to the shelf, each under its box's next number, and returns their new names.
    pub fn import(&self, shelf: &Shelf) -> Result<Vec<RecordingName>> {
        let (claims, mut moved) = (Claims::in_store(&shelf.content_folder()), HashSet::new());
        for (_, recording, inventory) in &self.recordings {
            for &hash in inventory.contents.iter().filter(|hash| moved.insert(**hash)) {
                claims.claim(hash)?;
                let place = shelf.store().path(hash);
                let made = place.parent().map_or(Ok(()), fs::create_dir_all);
                made.and_then(|()| fs::rename(recording.store.path(hash), &place)).doing("store", &place)?;
            }
        }
        // The user may remove the file next, so no log may reach the disk without its content.
        let folder = self.scratch.path();
        File::open(folder).and_then(|it| Ok(rustix::fs::syncfs(it)?)).doing("write", folder)?;
        let names = self.recordings.iter().map(|(name, recording, _)| {
            let name = shelf.next_name(&name.of_box)?;
            let place = shelf.get(&name).log;
            fs::rename(&recording.log, &place).doing("make", &place).map(|()| name)
        });
        names.collect()
    }
}

/// Refuses a bomb, and what would fill the disk.
fn admit(manifest: &Manifest, size: u64, scratch: &Scratch) -> Result<()> {
    let (needed, room) = (manifest.unpacked_bytes(), scratch.room()?);
    if size < envelope::least_size(needed) {
        return Err(Error::damaged(format!("its {size} bytes would unpack to {needed}, more than the format allows")));
    }
    if needed > room {
        let cause = format!("it unpacks to {needed} bytes, and the state directory has room for {room}");
        return Err(Error::refused(cause, "free some space, or give another state directory with --home"));
    }
    Ok(())
}

/// What an export holds. It remembers a failure to read, which means damage, where a failure to write does not.
struct Inside<R> {
    input: R,
    failure: Option<io::Error>,
}

impl<R: Read> Inside<R> {
    /// Lets `consume` read the next `length` bytes, which must be there.
    fn part<T>(&mut self, length: u64, consume: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<()> {
        let mut part = self.take(length);
        consume(&mut part)?;
        match part.limit() {
            0 => Ok(()),
            _ => Err(garbled(self.failure.take().unwrap_or(io::ErrorKind::UnexpectedEof.into()))),
        }
    }
}

impl<R: Read> Read for Inside<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.input.read(buffer).unwrap_or_else(|failure| {
            self.failure = Some(failure);
            0
        }))
    }
}
