//! Disk images, by way of `qemu-img`. Any of them may be hostile, so it too is jailed.

use std::fs::File;
use std::os::unix::fs::FileExt;

use cordon_base::{Context, Diagnostic, Result};
use cordon_confine::Jail;
use serde_json::json;

use super::{Qemu, inherited};
use crate::error;
use crate::error::last_lines;
use crate::sparse::Tail;

/// The size of an image that is there for its snapshots, or only to fill a slot.
pub(crate) const SMALL_IMAGE: u64 = 1 << 20;

const MAGIC: [u8; 4] = *b"QFI\xfb";

impl Qemu {
    /// Makes `into` an image of `size` bytes that holds nothing.
    pub(crate) fn create_image(&self, into: &File, size: u64) -> Result<()> {
        self.image_tool(&["create", "-f", "qcow2", &inherited(into), &size.to_string()], vec![into])
    }

    /// Makes `into` an image as large as `base`, that shows what that holds.
    pub(crate) fn create_overlay(&self, into: &File, base: &File) -> Result<()> {
        let mut size = [0; 8];
        base.read_exact_at(&mut size, 24).cannot("read the disk image")?;
        self.create_image(into, u64::from_be_bytes(size))
    }

    /// Copies a raw or qcow2 image to a qcow2 image that holds no zeros.
    pub(crate) fn import_image(&self, from: &File, into: &File) -> Result<()> {
        let mut header = [0; 16];
        from.read_exact_at(&mut header, 0).cannot("read the disk image")?;
        let format = if header.starts_with(&MAGIC) { "qcow2" } else { "raw" };
        if format == "qcow2" && header[8..] != [0; 8] {
            return Err(Diagnostic::new(
                "the image has a backing file",
                "join the two with `qemu-img convert -O qcow2`",
            ));
        }
        self.image_tool(&["convert", "-f", format, "-O", "qcow2", &inherited(from), &inherited(into)], vec![from, into])
    }

    /// Copies what an overlay shows to `into`, in `format`.
    pub(crate) fn flatten_image(&self, disk: &File, base: &File, into: &File, format: &str) -> Result<()> {
        let layer = |file, backing| json!({"driver": "qcow2", "file": {"driver": "file", "filename": inherited(file)}, "backing": backing});
        let source = format!("json:{}", layer(disk, Some(layer(base, None))));
        self.image_tool(&["convert", "-O", format, &source, &inherited(into)], vec![disk, base, into])
    }

    fn image_tool(&self, arguments: &[&str], files: Vec<&File>) -> Result<()> {
        let program = self.program.with_file_name("qemu-img");
        if !program.is_file() {
            return Err(Diagnostic::new(
                format_args!("there is no {program:?}"),
                "install it; Debian has it in qemu-utils",
            ));
        }
        let (mut command, mut complaints) = (self.command(&program), Tail::new("complaints")?);
        command.args(arguments);
        let mut tool = self.spawn(command, Jail { files, ..Jail::default() }, &complaints.file)?;
        let status = tool.child.wait().cannot("wait for qemu-img")?;
        if status.success() { Ok(()) } else { Err(error::qemu_failed(last_lines(&complaints.take(), 1))) }
    }
}
