//! Opening an export, which may have been made by an attacker, and importing what it holds.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Diagnostic, Result, durable};
use rustix::fs::OFlags;

use super::compact::Regenerate;
use super::compact::restore::Restoration;
use super::compact::spool::Spool;
use super::manifest::{Manifest, garbled, read_number};
use super::{envelope, sparse};
use crate::scratch::Scratch;
use crate::{Catalog, Inventory, Recording, RecordingName, Store, damaged};

/// Longer than any box's name.
const LONGEST_NAME: usize = 200;

/// The recordings of an export, in a directory that lasts as long as this does.
#[derive(Debug)]
pub struct Unpacked {
    pub recordings: Vec<UnpackedRecording>,
    _scratch: Scratch,
}

#[derive(Debug)]
pub struct UnpackedRecording {
    /// Its name where it was made.
    pub name: RecordingName,
    pub recording: Recording,
    pub inventory: Inventory,
    /// It has the same events as when it was exported, but another head: it is from a compact export, and this release
    /// compresses them differently.
    pub is_repacked: bool,
}

impl Unpacked {
    /// Checks and unpacks the file `path`, in the state directory of `catalog`. A compact one is replayed by
    /// `regenerator`.
    pub fn open<S: Regenerate>(catalog: &Catalog, path: &Path, regenerator: &S) -> Result<Self> {
        // Opening a named pipe would wait for a writer.
        let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path);
        Self::from_file(catalog, file.cannot_at("open", path)?, path, regenerator)
    }

    /// As [`Self::open`], for a stream that errors call `path`. Its hash comes last, so it is copied to a file first.
    pub fn receive<S: Regenerate>(catalog: &Catalog, input: impl Read, path: &Path, regenerator: &S) -> Result<Self> {
        let scratch = Scratch::new(catalog)?;
        let file = scratch.file()?;
        envelope::receive(input, &file, path)?;
        Self::from_file(catalog, file, path, regenerator)
    }

    pub(super) fn from_file<S: Regenerate>(
        catalog: &Catalog,
        file: File,
        path: &Path,
        regenerator: &S,
    ) -> Result<Self> {
        let (size, input) = envelope::open(file, path)?;
        let mut input = Inside { input, failure: None };
        let manifest = Manifest::read(&mut input)?;
        let scratch = Scratch::new(catalog)?;
        admit(&manifest, size, &scratch)?;

        let (directory, store) = (scratch.path(), Store::at(scratch.path().join("content"), catalog.store().tuning));
        let started = fs::metadata(directory).and_then(|it| it.modified()).cannot_at("look at", directory)?;
        if let Some(mut restoration) = extract(&manifest, &mut input, directory, &store)? {
            regenerator.replay(&mut restoration, &store)?;
            restoration.finish()?;
        }
        let recordings = manifest.recordings.iter().enumerate().map(|(index, entry)| {
            let name = RecordingName::parse(&entry.name).filter(|_| entry.name.len() <= LONGEST_NAME);
            let name = name.ok_or_else(|| damaged("a recording in it has an impossible name"))?;
            let recording = Recording { log: log_in(directory, index), store: store.clone() };
            // Time spent unpacking is no time taken by the run.
            File::open(&recording.log).and_then(|log| log.set_modified(started)).cannot_at("write", &recording.log)?;
            let inventory = Inventory::of(recording.read()?, &store, entry.restored_bytes)?;
            let is_repacked = inventory.head.0[..] != entry.head;
            if is_repacked && manifest.compact.is_none() {
                return Err(damaged(format!("{name} does not have the head that the file gives")));
            }
            Ok(UnpackedRecording { name, recording, inventory, is_repacked })
        });
        Ok(Self { recordings: recordings.collect::<Result<_>>()?, _scratch: scratch })
    }

    /// Moves the recordings to the catalog, each under its box's next number, and returns their new names. They are on
    /// disk by then, since the user may remove the file next.
    pub fn import(&self, catalog: &Catalog) -> Result<Vec<RecordingName>> {
        let mut moved = HashSet::new();
        for UnpackedRecording { recording, inventory, .. } in &self.recordings {
            let mut fresh = inventory.contents.iter().filter(|hash| moved.insert(**hash));
            fresh.try_for_each(|hash| catalog.store().take_from(&recording.store, *hash))?;
        }
        // No log may get its name before it is on disk with its content.
        catalog.store().sync()?;
        let names = self.recordings.iter().map(|UnpackedRecording { name, recording, .. }| {
            let name = catalog.next_name(&name.of_box)?;
            let place = catalog.get(&name).log;
            durable::sync(&recording.log)
                .and_then(|()| fs::rename(&recording.log, &place))
                .cannot_at("make", &place)?;
            Ok(name)
        });
        let names = names.collect::<Result<_>>()?;
        durable::sync(catalog.log_directory()).cannot_at("write", catalog.log_directory()).map(|()| names)
    }
}

fn log_in(directory: &Path, index: usize) -> PathBuf {
    directory.join(format!("{index}.log"))
}

/// Writes out all that follows the manifest. Returns what is left to do, if the export is compact.
fn extract(
    manifest: &Manifest,
    input: &mut Inside<impl Read>,
    directory: &Path,
    store: &Store,
) -> Result<Option<Restoration>> {
    let too_much = || damaged("it holds more than it says");
    let mut restoration = None;
    if let Some(compact) = manifest.compact {
        let spool = Spool::read_table(input, compact.sends, directory)?;
        if spool.len() > compact.spool_bytes {
            return Err(too_much());
        }
        restoration = Some(Restoration::new(spool, store.clone()));
    }
    for (index, entry) in manifest.recordings.iter().enumerate() {
        let log = log_in(directory, index);
        let path = if restoration.is_some() { log.with_extension("steps") } else { log.clone() };
        let copy = |part: &mut dyn Read| File::create(&path).and_then(|mut it| io::copy(part, &mut it));
        input.part(entry.bytes, |part| copy(part).cannot_at("write", &path))?;
        if let Some(restoration) = &mut restoration {
            restoration.add(entry, &path, &log)?;
        }
    }
    let mut left = manifest.content_bytes;
    let mut spend = |bytes| left.checked_sub(bytes).map(|rest| left = rest).ok_or_else(too_much);
    for _ in 0..manifest.contents {
        let size = read_number(input)?;
        spend(size)?;
        input.part(size, |part| store.put_stream(part))?;
    }
    (0..manifest.sparse_contents).try_for_each(|_| sparse::unpack(input, directory, store, &mut spend))?;
    Ok(restoration)
}

/// Refuses a bomb, and what would fill the disk.
fn admit(manifest: &Manifest, size: u64, scratch: &Scratch) -> Result<()> {
    let (unpacked, needed, room) = (manifest.unpacked_bytes(), manifest.stored_bytes(), scratch.room()?);
    if size < envelope::least_size(unpacked) {
        return Err(damaged(format!("its {size} bytes would unpack to {unpacked}, more than the format allows")));
    }
    if needed > room {
        let cause = format!("it unpacks to {needed} bytes, and the state directory has room for {room}");
        return Err(Diagnostic::new(cause, "free some space, or give another state directory with --home"));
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
