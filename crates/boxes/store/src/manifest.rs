//! `box.json`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use cordon_base::{Context, Diagnostic, Result};
use cordon_confine::Owner;
use serde::{Deserialize, Serialize};

use crate::layout::{MANIFEST, read_json};
use crate::{BoxName, BoxOptions, error};

/// Raised only when an older cordon would misread a box.
const FORMAT: u32 = 2;

/// The oldest format that will do. A cordon that ignored an option of a later one would leave the box less protected.
fn format_for(options: &BoxOptions) -> u32 {
    if options.secrets().next().is_some() || !options.discard.is_empty() || !options.pin.is_empty() { 2 } else { 1 }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub owner: Owner,
    pub options: BoxOptions,
}

impl Manifest {
    pub fn new(owner: Owner, options: BoxOptions) -> Self {
        Self { format: format_for(&options), owner, options }
    }

    /// Reads the one in `directory`, which is that of the box `name`.
    pub fn read(directory: &Path, name: &BoxName) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let file = directory.join(MANIFEST);
        let missing = || error::no_such_box(name);
        let Version { format } = read_json(&file, name)?.ok_or_else(missing)?;
        if format > FORMAT {
            return Err(Diagnostic::new(format_args!("box \"{name}\" was made by a newer cordon"), "upgrade cordon"));
        }
        read_json(&file, name)?.ok_or_else(missing)
    }

    /// Writes it in a `directory` that nobody can see yet. That needs no draft, and spares every start a wait for the disk.
    pub fn create(&self, directory: &Path) -> Result<()> {
        let path = directory.join(MANIFEST);
        let write = || {
            let mut file = File::create_new(&path)?;
            std::os::unix::fs::fchown(&file, Some(self.owner.uid), None)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.sync_data()
        };
        write().cannot_at("write", &path)
    }
}
