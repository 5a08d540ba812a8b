//! Writing an export.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use cordon_base::{Context, Diagnostic, Result};
use zerocopy::IntoBytes;

use super::Unpacked;
use super::compact::plan::Plan;
use super::compact::spool::{Spool, SpoolFiller};
use super::compact::{Regenerate, Source, steps};
use super::envelope::Envelope;
use super::manifest::{Compact, Entry, MOST_RECORDINGS, Manifest, write_number};
use super::sparse::Sparse;
use crate::scratch::Scratch;
use crate::{Catalog, Hash, Inventory, RecordingName};

/// zstd's levels: for contents and for logs that are compressed already, and for steps. The slowest does a few
/// megabytes a second, so it is kept for short ones.
const QUICK: i32 = 3;
const THOROUGH: i32 = 9;
const SLOWEST: i32 = 19;
const SHORT_STEPS: u64 = 32 << 20;
/// What was sent beyond this is not looked for.
const LONGEST_SPOOL: u64 = 16 << 30;

#[derive(Clone, Debug)]
pub struct Exported {
    pub recordings: Vec<(RecordingName, Inventory)>,
    /// The size of the file, and how much of that is events and how much stored files.
    pub bytes: u64,
    pub log_bytes: u64,
    pub file_bytes: u64,
    /// How much data was left out, to be regenerated.
    pub omitted_bytes: u64,
}

/// Writes recordings, as far as they go now, to `output`, which errors call `path`.
pub fn export(catalog: &Catalog, names: &[RecordingName], output: &mut dyn Write, path: &Path) -> Result<Exported> {
    let packing = Packing::new(catalog, names, path)?;
    let contents = packing.contents(&HashSet::new())?;
    packing.write(output, &packing.manifest(&contents)?, &contents, |output| {
        packing
            .sources()
            .iter()
            .try_for_each(|source| io::copy(&mut source.log()?, output).map(drop).cannot_at("write", path))
    })
}

/// As [`export`], without the data that replay can regenerate. It is opened once before any of it is output, so that
/// one which cannot be restored never takes the place of its recordings.
pub fn export_compact<S: Regenerate>(
    catalog: &Catalog,
    names: &[RecordingName],
    output: &mut dyn Write,
    path: &Path,
    regenerator: &S,
) -> Result<Exported> {
    let scratch = Scratch::new(catalog)?;
    let (packing, mut file) = (Packing::new(catalog, names, scratch.path())?, scratch.file()?);
    let sources = packing.sources();
    let mut spool = Spool::for_all(&sources, LONGEST_SPOOL.min(scratch.room()? / 2), scratch.path())?;
    regenerator.replay(&mut SpoolFiller::new(&mut spool, &sources), catalog.store())?;
    let plan = Plan::new(&sources, &spool, scratch.path())?;
    drop(spool);
    let exported = packing.write_compact(&mut file, &plan, scratch.path())?;
    Unpacked::from_file(catalog, file.try_clone().cannot_at("read", scratch.path())?, scratch.path(), regenerator)?;
    file.rewind().and_then(|()| io::copy(&mut file, output)).cannot_at("write", path)?;
    Ok(exported)
}

#[derive(Default)]
struct Contents {
    plain: Vec<Hash>,
    sparse: Vec<Sparse>,
}

struct Packing<'a> {
    catalog: &'a Catalog,
    recordings: Vec<(RecordingName, Inventory)>,
    path: &'a Path,
}

impl<'a> Packing<'a> {
    fn new(catalog: &'a Catalog, names: &[RecordingName], path: &'a Path) -> Result<Self> {
        if !(1..=MOST_RECORDINGS).contains(&names.len()) {
            let cause = format!("one export holds from 1 to {MOST_RECORDINGS} recordings");
            return Err(Diagnostic::new(cause, "export them to several files"));
        }
        let recordings = names.iter().map(|name| match catalog.get(name).inventory()? {
            inventory if inventory.is_fully_known => Ok((name.clone(), inventory)),
            _ => {
                Err(Diagnostic::new(format!("cannot tell what {name} uses: a later cordon made it"), "upgrade cordon"))
            }
        });
        Ok(Self { catalog, recordings: recordings.collect::<Result<_>>()?, path })
    }

    fn sources(&self) -> Vec<Source<'_>> {
        self.recordings
            .iter()
            .map(|(name, inventory)| Source { recording: self.catalog.get(name), inventory })
            .collect()
    }

    fn contents(&self, except: &HashSet<Hash>) -> Result<Contents> {
        let (mut seen, mut contents) = (except.clone(), Contents::default());
        let named = self.recordings.iter().flat_map(|(_, inventory)| &inventory.contents);
        for hash in named.copied().filter(|hash| seen.insert(*hash)) {
            match Sparse::of(hash, self.catalog.store())? {
                Some(sparse) => contents.sparse.push(sparse),
                None => contents.plain.push(hash),
            }
        }
        Ok(contents)
    }

    fn manifest(&self, Contents { plain, sparse }: &Contents) -> Result<Manifest> {
        let plain_bytes = plain.iter().map(|hash| self.catalog.store().size(*hash)).sum::<Result<u64>>()?;
        let entry = |(name, inventory): &(RecordingName, Inventory)| Entry {
            name: name.to_string(),
            head: inventory.head.0.to_vec(),
            bytes: inventory.log_bytes,
            restored_bytes: inventory.record_bytes,
            ..Entry::default()
        };
        Ok(Manifest {
            recordings: self.recordings.iter().map(entry).collect(),
            contents: plain.len() as u64,
            sparse_contents: sparse.len() as u64,
            content_bytes: plain_bytes + sparse.iter().map(Sparse::data_bytes).sum::<u64>(),
            compact: None,
        })
    }

    fn write_compact(&self, into: &mut dyn Write, plan: &Plan, directory: &Path) -> Result<Exported> {
        let contents = self.contents(&plan.generated())?;
        let compact = Some(Compact { sends: plan.spool.sends.len() as u64, spool_bytes: plan.spool.len() });
        let mut manifest = Manifest { compact, ..self.manifest(&contents)? };

        // The manifest comes first, and gives the steps' length.
        let mut file: File = tempfile::tempfile_in(directory).cannot_at("make a file in", directory)?;
        let (mut output, mut end) = (BufWriter::new(&file), 0);
        for ((source, omissions), entry) in self.sources().iter().zip(&plan.omissions).zip(&mut manifest.recordings) {
            let written = steps::write(source, omissions, &mut output, directory)?;
            let start = std::mem::replace(&mut end, output.stream_position().cannot_at("write", directory)?);
            (entry.bytes, entry.restored_bytes) = (end - start, written.restored_bytes);
            (entry.preamble, entry.digest) = (written.preamble.as_bytes().to_vec(), written.digest.0.to_vec());
        }
        drop(output);
        let exported = self.write(into, &manifest, &contents, |output| {
            let table = plan.spool.write_table(output).and_then(|()| file.rewind());
            table.and_then(|()| io::copy(&mut (&file).take(end), output)).map(drop).cannot_at("write", self.path)
        })?;
        let gaps = plan.omissions.iter().flatten().flat_map(|omission| &omission.gaps);
        Ok(Exported { omitted_bytes: gaps.map(|gap| gap.length).sum(), ..exported })
    }

    /// Logs and contents have a frame each, so that their sizes can be told apart.
    fn write(
        &self,
        into: &mut dyn Write,
        manifest: &Manifest,
        contents: &Contents,
        logs: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<Exported> {
        let level = match manifest.recordings.iter().map(|entry| entry.bytes).sum::<u64>() {
            _ if manifest.compact.is_none() => QUICK,
            ..SHORT_STEPS => SLOWEST,
            _ => THOROUGH,
        };
        let mut envelope = Envelope::new(into, self.path)?;
        let log_bytes = envelope
            .frame(level, |output| manifest.write(output).cannot_at("write", self.path).and_then(|()| logs(output)))?;
        let file_bytes = envelope.frame(QUICK, |output| {
            contents.plain.iter().try_for_each(|hash| {
                let (mut file, size) = (self.catalog.store().open_checked(*hash)?, self.catalog.store().size(*hash)?);
                write_number(output, size)
                    .and_then(|()| io::copy(&mut file, output))
                    .map(drop)
                    .cannot_at("write", self.path)
            })?;
            contents.sparse.iter().try_for_each(|sparse| {
                sparse.write(&self.catalog.store().open(sparse.hash)?, output).cannot_at("write", self.path)
            })
        })?;
        let bytes = envelope.seal(manifest.unpacked_bytes())?;
        Ok(Exported { recordings: self.recordings.clone(), bytes, log_bytes, file_bytes, omitted_bytes: 0 })
    }
}
