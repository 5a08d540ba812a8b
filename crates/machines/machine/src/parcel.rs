//! Files on their way into a guest, as `init/unpack.c` reads them.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cordon_base::{Context, Diagnostic, Result};

pub struct Parcel(File);

impl Parcel {
    pub fn new() -> Result<Self> {
        tempfile::tempfile().map(Self).cannot("make a temporary file")
    }

    /// Adds a regular file with these permissions.
    pub fn add_bytes(&mut self, at: &Path, permissions: u32, bytes: &[u8]) -> Result<()> {
        self.add(at, libc::S_IFREG | permissions, 0, bytes.len() as u64, bytes).cannot_at("pack", at)
    }

    /// Adds a file or a whole directory of the host's. Links within a directory stay links.
    pub fn add_tree(&mut self, from: &Path, at: &Path) -> Result<()> {
        self.add_entry(&from.canonicalize().cannot_at("copy", from)?, at)
    }

    fn add_entry(&mut self, from: &Path, at: &Path) -> Result<()> {
        let found = from.symlink_metadata().cannot_at("copy", from)?;
        let mut add = |size, content: &mut dyn Read| self.add(at, found.mode(), found.mtime(), size, content);
        if found.is_file() {
            File::open(from).and_then(|mut file| add(found.len(), &mut file)).cannot_at("copy", from)
        } else if found.is_symlink() {
            let target = fs::read_link(from).cannot_at("copy", from)?.into_os_string().into_encoded_bytes();
            add(target.len() as u64, &mut &target[..]).cannot_at("copy", from)
        } else if found.is_dir() {
            let entries = add(0, &mut io::empty()).and_then(|()| fs::read_dir(from)?.collect::<io::Result<Vec<_>>>());
            entries
                .cannot_at("copy", from)?
                .iter()
                .try_for_each(|it| self.add_entry(&it.path(), &at.join(it.file_name())))
        } else {
            Err(Diagnostic::new(
                format_args!("cannot copy {from:?}"),
                "only files, folders and symbolic links can be copied",
            ))
        }
    }

    fn add(&mut self, at: &Path, mode: u32, modified: i64, size: u64, content: impl Read) -> io::Result<()> {
        let path = at.as_os_str().as_encoded_bytes();
        let numbers = [mode, path.len() as u32].map(u32::to_le_bytes);
        self.0.write_all(&[numbers.as_flattened(), &size.to_le_bytes(), &modified.to_le_bytes(), path].concat())?;
        let is_whole = io::copy(&mut content.take(size), &mut self.0)? == size;
        if is_whole { Ok(()) } else { Err(io::Error::other("it shrank while it was read")) }
    }

    pub(crate) fn into_file(mut self) -> Result<File> {
        self.0.rewind().map(|()| self.0).cannot("read a temporary file")
    }
}
