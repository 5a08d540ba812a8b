//! Writing an alarm's files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use cordon_alarm::Alarm;
use cordon_base::OrLog;

/// A program may be a sparse file of any size.
const LARGEST_COPY: u64 = 1 << 30;

/// Creates the file `name` and has `write` fill it. The alarm then lists the file, or says why it is missing.
pub fn keep(alarm: &mut Alarm, directory: &Path, name: &str, write: impl FnOnce(&File) -> io::Result<()>) {
    let path = directory.join(name);
    // The file is never executable, whatever it is a copy of.
    let created = File::options().write(true).create_new(true).mode(0o600).open(&path);
    let written = created.and_then(|file| {
        write(&file).inspect_err(|_| {
            fs::remove_file(&path).or_log("remove incomplete evidence");
        })
    });
    match written {
        Ok(()) => alarm.evidence.push(name.into()),
        Err(error) => alarm.missing.push(format!("{name}: {error}")),
    }
}

pub fn copy_program(program: File, mut file: &File) -> io::Result<()> {
    io::copy(&mut program.take(LARGEST_COPY), &mut file).map(drop)
}
