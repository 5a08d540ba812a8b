//! This crate's own files, which are replaced whole or not at all.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::Path;

use cordon_base::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error;

const HEADER: &[u8] = b"cordon changes 2\n";
const FIRST_HEADER: &[u8] = b"cordon changes 1\n";

/// Version 2 added fields only at the end of a record, and a zero byte spells each of them as empty.
const FIELDS_ADDED: [u8; 2] = [0; 2];

pub(crate) fn load<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    let Some(mut bytes) = crate::dir::found(fs::read(file)).cannot_at("read", file)? else { return Ok(None) };
    if bytes.starts_with(FIRST_HEADER) {
        bytes.splice(..FIRST_HEADER.len(), HEADER.iter().copied());
        bytes.extend(FIELDS_ADDED);
    }
    let value = bytes.strip_prefix(HEADER).and_then(|body| postcard::from_bytes(body).ok());
    value.map(Some).ok_or_else(|| error::damaged(file))
}

pub(crate) fn save(file: &Path, value: &impl Serialize) -> Result<()> {
    let bytes = postcard::to_extend(value, HEADER.to_vec()).map_err(io::Error::other);
    bytes.and_then(|bytes| cordon_base::durable::replace(file, &bytes)).cannot_at("write", file)
}

/// Makes a private directory in the state directory, unless it is there. Says whether it was not.
pub(crate) fn make_directory(directory: &Path) -> io::Result<bool> {
    match DirBuilder::new().mode(0o700).create(directory) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        made => made.and_then(|()| give_to_owner(directory)).map(|()| true),
    }
}

/// Under sudo, what is made in the state directory must belong to the user whose directory it is.
pub(crate) fn give_to_owner(path: &Path) -> io::Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let owner = path.parent().unwrap_or(path).metadata()?;
    lchown(path, Some(owner.uid()), Some(owner.gid()))
}
