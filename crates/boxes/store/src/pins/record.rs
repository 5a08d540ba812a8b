//! What is written down about each pin.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cordon_base::{Result, durable, os_text};
use cordon_changes::{Pin, Pins};
use serde::{Deserialize, Serialize};

use crate::BoxName;
use crate::layout::{PINS, read_json};

const RECORD: &str = "pin.json";
pub(super) const COPY: &str = "copy";

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(with = "os_text")]
    pub directory: PathBuf,
    /// The value of `--pin` that it was taken for.
    #[serde(with = "os_text")]
    pub named: PathBuf,
    pub taken: SystemTime,
    #[serde(with = "os_text::list")]
    pub left_out: BTreeSet<PathBuf>,
    /// The values of `--expose` that `left_out` takes account of.
    #[serde(with = "os_text::list")]
    pub expose: BTreeSet<PathBuf>,
}

impl Record {
    pub fn write(&self, place: &Path) -> io::Result<()> {
        durable::replace(&place.join(RECORD), &serde_json::to_vec(self)?)
    }
}

/// Every finished pin and where it is, whether or not the box's options still ask for it.
pub(super) fn records(of_box: &Path, name: &BoxName) -> Result<Vec<(PathBuf, Record)>> {
    let mut records = Vec::new();
    loop {
        let place = of_box.join(PINS).join(records.len().to_string());
        let Some(record) = read_json(&place.join(RECORD), name)? else { return Ok(records) };
        records.push((place, record));
    }
}

/// The pins of the box in the directory `of_box` that were taken for one of the `wanted` folders.
pub(crate) fn pins(of_box: &Path, name: &BoxName, wanted: &BTreeSet<PathBuf>) -> Result<Pins> {
    let records = if wanted.is_empty() { Vec::new() } else { records(of_box, name)? };
    let pins = records.into_iter().filter(|(_, record)| wanted.contains(&record.named));
    let pin = |(place, Record { directory, taken, left_out, .. }): (PathBuf, Record)| {
        (directory, Pin { copy: place.join(COPY), taken, left_out })
    };
    Ok(Pins(pins.map(pin).collect()))
}
