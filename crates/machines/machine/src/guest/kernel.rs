//! A kernel, and an initramfs with the modules that init needs before it has a disk.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use cordon_base::{Context, Diagnostic, Result};

use super::{INIT, KERNEL, MODULES, tool};

/// Each needs only those before it. Any may be built in.
#[rustfmt::skip]
const NEEDED: [&str; 18] = [
    "virtio", "virtio_ring", "virtio_pci_legacy_dev", "virtio_pci_modern_dev", "virtio_pci",
    "failover", "net_failover", "virtio_net", "af_packet", "virtio_blk", "rng-core", "virtio-rng", "vmgenid",
    "crc16", "crc32c_generic", "mbcache", "jbd2", "ext4",
];

/// Copies a bzImage into `directory`, with its modules from `../lib/modules` beside it, or else from the host's.
pub fn import(path: &Path, directory: &Path) -> Result<()> {
    let image = fs::read(path).cannot_at("read", path)?;
    let release = release_of(&image).ok_or_else(|| {
        Diagnostic::new(
            format_args!("{path:?} is not a Linux kernel for x86"),
            "give a bzImage, such as /boot/vmlinuz-*",
        )
    })?;
    let beside = path.canonicalize().cannot_at("read", path)?.with_file_name("..");
    let places = [beside.join("lib/modules"), beside.join("usr/lib/modules"), "/lib/modules".into()];
    let mut found = HashMap::new();
    if let Some(modules) = places.iter().map(|place| place.join(release)).find(|modules| modules.is_dir()) {
        find_modules(&modules, &mut found).cannot_at("list", &modules)?;
    }
    let mut archive = entry("modules", libc::S_IFDIR, &[]);
    for (module, letter) in NEEDED.iter().filter_map(|name| found.get(*name)).zip('a'..) {
        archive.extend(entry(&format!("modules/{letter}"), libc::S_IFREG, &read_module(module)?));
    }
    fs::write(directory.join(KERNEL), image)
        .and_then(|()| fs::write(directory.join(MODULES), archive))
        .cannot_at("write in", directory)
}

pub fn initramfs(modules: &[u8]) -> Vec<u8> {
    [modules, &entry("init", libc::S_IFREG, INIT), &entry("TRAILER!!!", 0, &[])].concat()
}

/// Reads the kernel's release from the boot protocol's header.
fn release_of(image: &[u8]) -> Option<&str> {
    let pointer = image.get(0x202..)?.strip_prefix(b"HdrS")?.get(8..)?.first_chunk()?;
    let version = image.get(0x200 + usize::from(u16::from_le_bytes(*pointer))..)?;
    str::from_utf8(version.split(|byte| b" \0/".contains(byte)).next()?).ok().filter(|release| !release.is_empty())
}

fn find_modules(directory: &Path, found: &mut HashMap<String, PathBuf>) -> std::io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            find_modules(&entry.path(), found)?;
        } else if let Some((name, _)) = entry.file_name().to_string_lossy().split_once(".ko") {
            found.insert(name.into(), entry.path());
        }
    }
    Ok(())
}

fn read_module(path: &Path) -> Result<Vec<u8>> {
    let (program, package) = match path.extension().and_then(|it| it.to_str()) {
        Some("xz") => ("xz", "xz-utils"),
        Some("zst") => ("zstd", "zstd"),
        Some("gz") => ("gzip", "gzip"),
        _ => return fs::read(path).cannot_at("read", path),
    };
    let unpacked = tool::find(program, package).and_then(|mut tool| tool::run(tool.arg("-dc").arg(path)));
    unpacked.map_err(|error| error.because_of(format_args!("cannot unpack the kernel's module {path:?}")))
}

/// One file of a cpio archive, in the "newc" format.
fn entry(name: &str, kind: u32, content: &[u8]) -> Vec<u8> {
    let fields = [0, kind | 0o755, 0, 0, 1, 0, content.len() as u32, 0, 0, 0, 0, name.len() as u32 + 1, 0];
    let mut bytes = format!("070701{}{name}\0", fields.map(|field| format!("{field:08x}")).concat()).into_bytes();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes.extend(content);
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
