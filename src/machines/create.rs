//! `create --machine`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};
use cordon_base::Result;
use cordon_machine::Recipe;
use cordon_store::{BoxName, BoxOptions, Home};

use crate::ui::Terminal;

#[derive(clap::Args)]
#[command(next_help_heading = "Machine options")]
pub struct MachineFlags {
    /// Give it an operating system of its own, under QEMU: by default a small Debian, which is built once
    #[arg(long)]
    pub machine: bool,
    /// Boot this bzImage, with its modules from ../lib/modules
    #[arg(long, requires = "machine", value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// Start from a copy of this disk: a raw or qcow2 image, or a folder
    #[arg(long, requires = "machine", value_name = "FILE")]
    image: Option<PathBuf>,
    /// Copy a file or folder into the guest; a DST that ends in / is the folder to put it in
    #[arg(long, requires = "machine", value_name = "SRC:DST", value_parser = OsStringValueParser::new().try_map(parse_copy))]
    copy: Vec<(PathBuf, PathBuf)>,
    /// Use KVM for runs that are not recorded
    #[arg(long, requires = "machine")]
    kvm: bool,
}

fn parse_copy(text: OsString) -> Result<(PathBuf, PathBuf), &'static str> {
    let bytes = text.as_bytes();
    let colon = bytes.windows(2).position(|it| it == b":/").filter(|at| *at > 0);
    let colon = colon.ok_or("give a path on the host, a colon, and an absolute path in the guest")?;
    let [from, to] = [&bytes[..colon], &bytes[colon + 1..]].map(|part| Path::new(OsStr::from_bytes(part)));
    let name = from.file_name().filter(|_| bytes.ends_with(b"/"));
    Ok((from.into(), name.map_or(to.into(), |name| to.join(name))))
}

impl MachineFlags {
    pub fn create(self, home: &Home, name: &BoxName, options: impl FnOnce() -> Result<BoxOptions>) -> Result<()> {
        let recipe = Recipe { kernel: self.kernel, image: self.image, kvm: self.kvm };
        cordon_runtime::machine::create(home, name, options, &recipe, &self.copy, &Terminal)
    }
}
