//! `create --machine` and `clone`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::{OsStringValueParser, TypedValueParser};
use cordon_machine::{Live, Machine, Parcel, Recipe, Setup};
use cordon_sandbox::{BoxName, BoxOptions, Home, LockedBox};

use super::{memory_of, tools, with_bar};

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
    pub fn create(self, home: &Home, name: &BoxName, options: BoxOptions) -> Result<()> {
        let (memory, (qemu, cache), mut parcel) = (memory_of(&options)?, tools()?, Parcel::new()?);
        self.copy.iter().try_for_each(|(from, to)| parcel.add_tree(from, to))?;
        let recipe = Recipe { kernel: self.kernel, image: self.image, kvm: self.kvm };
        home.create_filled_box(name, BoxOptions { machine: true, ..options }, |folder| {
            let machine = Machine::of(folder);
            let state = with_bar(|progress| {
                machine.create(&recipe, &qemu, &cache, progress)?;
                machine.booted(&qemu, &cache, memory, false, progress)
            })?;
            // This also finds out now whether the user's own kernel and disk go together.
            if !self.copy.is_empty() || recipe.kernel.is_some() || recipe.image.is_some() {
                Live::deliver(Setup::new(qemu, machine, state, name.as_str()), parcel)?;
            }
            Ok(())
        })?;
        Ok(())
    }
}

pub fn clone(locked: &LockedBox, name: &BoxName) -> Result<()> {
    locked.check_owner()?;
    locked.home().create_filled_box(name, locked.options().clone(), |folder| {
        locked.copy_to(folder)?;
        Machine::of(locked.path()).clone_to(&Machine::of(folder))
    })?;
    Ok(())
}
