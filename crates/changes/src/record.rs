//! This crate's own files, which are replaced whole or not at all.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Doing, Error, Result};

const HEADER: &[u8] = b"cordon changes 1\n";

pub(crate) fn load<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    let Some(bytes) = crate::dir::found(fs::read(file)).doing("read", file)? else { return Ok(None) };
    let value = bytes.strip_prefix(HEADER).and_then(|body| postcard::from_bytes(body).ok());
    value.map(Some).ok_or_else(|| Error::Damaged(file.to_owned()))
}

pub(crate) fn save(file: &Path, value: &impl Serialize) -> Result<()> {
    let write = || {
        let bytes = postcard::to_extend(value, HEADER.to_vec()).map_err(io::Error::other)?;
        let folder = file.parent().unwrap_or(file);
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        // Under sudo, the file must stay readable by the user whose state directory this is.
        let owner = folder.metadata()?;
        if rustix::process::geteuid().is_root() {
            fchown(&draft, Some(owner.uid()), Some(owner.gid()))?;
        }
        draft.write_all(&bytes)?;
        draft.as_file().sync_data()?;
        draft.persist(file)?;
        io::Result::Ok(())
    };
    write().doing("write", file)
}
