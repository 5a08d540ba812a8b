//! The image that lies beneath a machine's own changes.

use std::fs::File;
use std::path::Path;

use cordon_base::{Context, Result};

use super::{BASE, tool};
use crate::Qemu;

/// The room that a disk made from a directory has left. It takes none on the host until it is used.
const FREE: u64 = 8 << 30;

/// Copies an image, or makes one from a directory, into `directory`.
pub fn import(qemu: &Qemu, from: &Path, directory: &Path) -> Result<()> {
    let made = from.is_dir().then(|| format(from, directory)).transpose()?;
    let from = made.as_ref().map_or(from, |made| made.path());
    let (image, base) = (File::open(from).cannot_at("open", from)?, directory.join(BASE));
    qemu.import_image(&image, &File::create_new(&base).cannot_at("make", &base)?)
}

fn format(tree: &Path, scratch: &Path) -> Result<tempfile::NamedTempFile> {
    let image = tempfile::NamedTempFile::new_in(scratch).cannot_at("write in", scratch)?;
    let size = size_of(tree).cannot_at("list", tree)? / 4 * 5 + FREE;
    image.as_file().set_len(size.next_multiple_of(1 << 20)).cannot_at("write in", scratch)?;
    let mut mke2fs = tool::find("mke2fs", "e2fsprogs")?;
    if !rustix::process::getuid().is_root() {
        // What is the user's becomes root's.
        let program = std::mem::replace(&mut mke2fs, tool::find("unshare", "util-linux")?);
        mke2fs.arg("--map-root-user").arg(program.get_program());
    }
    // Left to itself, the guest would fill the overlay with zeros.
    mke2fs.args(["-q", "-F", "-t", "ext4", "-m", "0", "-E", "lazy_itable_init=0,lazy_journal_init=0", "-d"]);
    tool::run(mke2fs.arg(tree).arg(image.path())).map(|_| image)
}

fn size_of(directory: &Path) -> std::io::Result<u64> {
    std::fs::read_dir(directory)?.try_fold(0, |sum, entry| {
        let entry = entry?;
        let found = entry.metadata()?;
        Ok(sum + if found.is_dir() { size_of(&entry.path())? } else { found.len() })
    })
}
