//! The log of bases: what a box's supervisor has noted since the ledger was last written.
//!
//! Each record is its length in four bytes, and then a [`Record`]. One that a crash has torn ends the log.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cordon_base::{Context, Result};
use serde::{Deserialize, Serialize};

use super::entry::Base;
use crate::Layers;
use crate::dir::found;

/// It is stored: add variants only at the end.
#[derive(Serialize, Deserialize)]
pub(super) enum Record {
    /// The box had no version of its own at `path`. The call may have failed, so this outdates all earlier notes.
    First { path: OsString, base: Base },
    /// Overlayfs had copied the directory for the sake of something in it. An earlier note knows better.
    CopiedDirectory { path: OsString, base: Base },
    /// The call may have failed.
    Rename { from: OsString, to: OsString },
    /// A change could not be followed.
    Gap,
}

impl Record {
    pub fn framed(&self) -> io::Result<Vec<u8>> {
        let body = postcard::to_stdvec(self).map_err(io::Error::other)?;
        Ok([&(body.len() as u32).to_le_bytes()[..], &body].concat())
    }

    /// The first record in `bytes`, if it is whole, and its length.
    fn parse(bytes: &[u8]) -> Option<(Self, usize)> {
        let (length, rest) = bytes.split_first_chunk()?;
        let body = rest.get(..u32::from_le_bytes(*length) as usize)?;
        Some((postcard::from_bytes(body).ok()?, length.len() + body.len()))
    }
}

pub(super) fn path(layers: &Layers) -> PathBuf {
    layers.directory.join("bases")
}

/// How many of the log's bytes are whole records.
pub(super) fn whole_length(bytes: &[u8]) -> usize {
    let mut end = 0;
    while let Some((_, length)) = Record::parse(&bytes[end..]) {
        end += length;
    }
    end
}

/// The log, as far as it has been read.
#[derive(Default)]
pub(crate) struct BaseLog {
    path: PathBuf,
    file: Option<File>,
    unparsed: Vec<u8>,
    first: HashMap<OsString, Base>,
    copied_directories: HashMap<OsString, Base>,
    /// Each rename's old and new path, in the order that they were made.
    pub renames: Vec<(PathBuf, PathBuf)>,
    pub has_gap: bool,
}

impl BaseLog {
    pub fn read(layers: &Layers) -> Result<Self> {
        let mut log = Self { path: path(layers), ..Self::default() };
        log.catch_up().map(|()| log)
    }

    /// Reads what a running box has added. A base is logged before its change is made, so the log is never behind what
    /// the caller has already seen of the upper layer.
    pub fn catch_up(&mut self) -> Result<()> {
        if self.file.is_none() {
            self.file = found(File::open(&self.path)).cannot_at("read", &self.path)?;
        }
        let Some(file) = &mut self.file else { return Ok(()) };
        file.read_to_end(&mut self.unparsed).cannot_at("read", &self.path)?;
        let mut parsed = 0;
        while let Some((record, length)) = Record::parse(&self.unparsed[parsed..]) {
            parsed += length;
            match record {
                Record::First { path, base } => {
                    self.first.insert(path, base);
                }
                Record::CopiedDirectory { path, base } => {
                    self.copied_directories.entry(path).or_insert(base);
                }
                Record::Rename { from, to } => self.renames.push((from.into(), to.into())),
                Record::Gap => self.has_gap = true,
            }
        }
        self.unparsed.drain(..parsed);
        Ok(())
    }

    /// The base of `path`, unless the ledger `has_note` of a better one.
    pub fn base(&self, path: &OsStr, has_note: bool) -> Option<&Base> {
        self.first.get(path).or_else(|| self.copied_directories.get(path).filter(|_| !has_note))
    }

    /// Removes the log. Call it only once the ledger holds what the log did.
    pub fn remove(layers: &Layers) -> Result<()> {
        let path: &Path = &path(layers);
        found(fs::remove_file(path)).map(drop).cannot_at("remove", path)
    }
}
