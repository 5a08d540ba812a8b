//! One side of a change: an entry's metadata, and the way to its content.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_base::{Context, Diagnostic, Result};
use rustix::fs::{MemfdFlags, OFlags, memfd_create};

use crate::content::{self, Digest, MAX_TEXT, is_text};
use crate::dir::{Entry, Place, in_sight};
use crate::meta::{Kind, Meta};
use crate::overlay::is_carried;

#[derive(Clone, Debug)]
pub struct Version {
    pub meta: Meta,
    pub(crate) source: PathBuf,
    /// A file's content, where that is not its source's but was made for the commit: a merge, or a launcher.
    pub(crate) text: Option<Arc<[u8]>>,
}

/// Why a file has no text to show or merge.
#[derive(Debug, thiserror::Error)]
pub enum NotText {
    #[error("a binary file")]
    Binary,
    #[error("too large")]
    TooLarge,
    #[error("the version that the box started from was not kept")]
    NotKept,
    #[error(transparent)]
    Unreadable(#[from] Diagnostic),
}

impl Version {
    pub(crate) fn new(meta: Meta, source: PathBuf) -> Self {
        Self { meta, source, text: None }
    }

    /// The host's entry at `path`, if there is one in sight.
    pub fn on_host(path: &Path) -> Result<Option<Self>> {
        let place = in_sight(Place::of(path)).cannot_at("read", path)?;
        place.map_or(Ok(None), |place| Self::of_host_entry(place.entry(), path.into()))
    }

    /// As [`Self::on_host`], where the directory is open.
    pub(crate) fn of_host_entry(entry: Entry, path: PathBuf) -> Result<Option<Self>> {
        Ok(in_sight(entry.meta()).cannot_at("read", &path)?.flatten().map(|mut meta| {
            meta.attrs.xattrs.retain(|name, _| is_carried(name));
            Self::new(meta, path)
        }))
    }

    pub(crate) fn set_text(&mut self, text: Vec<u8>) {
        self.meta.size = text.len() as u64;
        self.text = Some(text.into());
    }

    /// Returns this version without the text that was made for the commit.
    pub fn as_stored(&self) -> Self {
        Self { text: None, ..self.clone() }
    }

    /// Opens a regular file for reading.
    pub fn open(&self) -> Result<File> {
        self.open_file().cannot_at("read", &self.source)
    }

    pub(crate) fn open_file(&self) -> io::Result<File> {
        let Some(text) = &self.text else { return Place::of(&self.source)?.entry().open_file(OFlags::RDONLY) };
        let mut file = File::from(memfd_create("text", MemfdFlags::CLOEXEC)?);
        file.write_all(text)?;
        file.rewind().map(|()| file)
    }

    pub fn read_text(&self) -> Result<Vec<u8>, NotText> {
        let bytes = self.read_start(MAX_TEXT + 1)?;
        match bytes {
            _ if is_text(&bytes) => Ok(bytes),
            _ if bytes.contains(&0) => Err(NotText::Binary),
            _ => Err(NotText::TooLarge),
        }
    }

    /// Returns the bytes of a file that has at `most` so many, or a link's target.
    pub fn read(&self, most: u64) -> Result<Vec<u8>> {
        if self.meta.kind == Kind::Symlink {
            return Ok(self.target()?.into_os_string().into_encoded_bytes());
        }
        let bytes = Some(self.read_start(most + 1)?).filter(|bytes| bytes.len() as u64 <= most);
        bytes.ok_or(io::ErrorKind::FileTooLarge).cannot_at("read", &self.source)
    }

    fn read_start(&self, length: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open()?.take(length).read_to_end(&mut bytes).cannot_at("read", &self.source).map(|_| bytes)
    }

    /// Fills the empty file `to` with this file's bytes.
    pub fn copy_to(&self, to: &File) -> Result<()> {
        content::copy(&self.open()?, to).cannot_at("copy", &self.source)
    }

    /// Where it is stored: in an upper layer, in a pin or on the host.
    pub fn source(&self) -> &Path {
        &self.source
    }

    /// Hashes the content. It returns `None` if the entry cannot be read.
    pub(crate) fn digest(&self) -> Option<Digest> {
        match &self.text {
            Some(text) => Some(content::digest_of(text)),
            None => self.place().ok()?.entry().digest(&self.meta),
        }
    }

    /// Where a symbolic link points.
    pub fn target(&self) -> Result<PathBuf> {
        self.place()?.entry().read_link().cannot_at("read", &self.source)
    }

    fn place(&self) -> Result<Place> {
        Place::of(&self.source).cannot_at("read", &self.source)
    }

    /// Whether both are files with the same bytes, or links to the same place. What cannot be read is not the same.
    pub(crate) fn same_content(&self, other: &Self) -> bool {
        match self.meta.kind {
            kind if kind != other.meta.kind => false,
            Kind::File if self.meta.size != other.meta.size => false,
            Kind::File => matches!(
                (self.open(), other.open()),
                (Ok(ours), Ok(theirs)) if content::starts_with(&ours, &theirs).unwrap_or(false)
            ),
            Kind::Symlink => matches!((self.target(), other.target()), (Ok(ours), Ok(theirs)) if ours == theirs),
            Kind::Dir | Kind::Fifo | Kind::Socket | Kind::Device => self.meta.device == other.meta.device,
        }
    }
}
