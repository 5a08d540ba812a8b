//! Making a guest: its kernel, its disk, and its first boot.

mod boot;
mod debian;
mod disk;
mod kernel;
mod openssl;
mod tool;

use std::path::PathBuf;

pub(crate) use self::boot::booted;
pub(crate) use self::debian::default_guest;
pub(crate) use self::disk::import as import_disk;
pub(crate) use self::kernel::import as import_kernel;

pub(crate) const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));

/// The files that make a guest, and never change.
pub(crate) const KERNEL: &str = "kernel";
pub(crate) const MODULES: &str = "modules.cpio";
pub(crate) const BASE: &str = "base.qcow2";

/// The sizes that RAM may have. Within these, an address in the guest is an offset in the file.
pub const MEMORY: std::ops::RangeInclusive<u64> = 128 << 20..=3 << 30;
pub const USUAL_MEMORY: u64 = 512 << 20;

/// What a new machine is made of. Whatever is not given comes from the default guest.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub kernel: Option<PathBuf>,
    /// A raw image, a qcow2 image or a directory.
    pub image: Option<PathBuf>,
    pub kvm: bool,
}

/// Hears what is being done, and how many hundredths of it are over.
pub type Progress<'a> = &'a dyn Fn(&'static str, u64);

/// Fails as building the default guest would for want of a program.
pub fn check_builders() -> cordon_base::Result<()> {
    let tools = [("mmdebstrap", "mmdebstrap"), ("mke2fs", "e2fsprogs"), ("xz", "xz-utils")];
    tools.into_iter().try_for_each(|(name, package)| tool::find(name, package).map(drop))
}
