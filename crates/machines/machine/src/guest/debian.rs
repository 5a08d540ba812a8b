//! The default guest: a small Debian 12, with the kernel from its backports, since its own has no vmgenid.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use cordon_base::{Context, Diagnostic, Result};
use cordon_log::Hash;

use super::{BASE, KERNEL, MODULES, Progress, disk, kernel, openssl, tool};
use crate::error::last_lines;
use crate::{Cache, Qemu};

const SUITE: &str = "bookworm";
const USUAL_MIRROR: &str = "http://deb.debian.org/debian";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

const RECIPE: [&str; 7] = [
    "--variant=apt",
    "--include=ca-certificates,curl,iproute2,kmod,procps",
    // The kernel insists on some maker of an initramfs, and this is the quickest.
    "--include=tiny-initramfs,linux-base/bookworm-backports,linux-image-cloud-amd64/bookworm-backports",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    // mmdebstrap leaves the host's there.
    "--customize-hook=cd \"$1\"/etc && rm -f hostname resolv.conf && echo '127.0.0.1 localhost' >hosts",
];

/// How the lines begin by which mmdebstrap tells of its stages, and how far on each is.
const STAGES: [(&str, &str, u64); 6] = [
    ("I: running apt-get update", "fetching Debian's lists", 2),
    ("I: downloading", "downloading Debian", 10),
    ("I: extracting", "unpacking Debian", 20),
    ("I: installing essential", "installing Debian", 30),
    ("I: installing remaining", "installing the kernel and tools", 50),
    ("I: cleaning", "cleaning up", 85),
];

/// The directory in the cache that holds it.
pub fn default_guest(qemu: &Qemu, cache: &Cache, progress: Progress) -> Result<PathBuf> {
    let ingredients = [RECIPE.concat().as_bytes(), openssl::PROVIDER, openssl::SETTINGS.as_bytes()].concat();
    cache.entry(&format!("debian-{:.12}", Hash::of(&ingredients).to_string()), &[KERNEL, MODULES, BASE], |directory| {
        let (archive, tree) = (directory.join("tree.tar"), directory.join("tree"));
        bootstrap(&archive, progress)?;
        progress("making the disk", 90);
        std::fs::create_dir(&tree).cannot_at("make", &tree)?;
        let mut tar = tool::find("tar", "tar")?;
        tar.args(["--extract", "--preserve-permissions", "--numeric-owner", "--exclude=./dev/*", "--file"]);
        tool::run(tar.arg(&archive).arg("--directory").arg(&tree))?;
        openssl::add_provider(&tree).cannot_at("write in", &tree)?;
        kernel::import(&tree.join("vmlinuz"), directory)?;
        disk::import(qemu, &tree, directory)?;
        std::fs::remove_file(archive).and_then(|()| cordon_sys::tree::remove_tree(&tree)).cannot_at("remove", &tree)
    })
}

fn bootstrap(archive: &Path, progress: Progress) -> Result<()> {
    let mirror = mirror();
    let sources = ["", "-backports"].map(|suffix| format!("deb [signed-by={KEYRING}] {mirror} {SUITE}{suffix} main"));
    let mut command = tool::find("mmdebstrap", "mmdebstrap")?;
    command.args(RECIPE).args(["--architectures=amd64", SUITE]).arg(archive).args(sources);
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().cannot("run mmdebstrap")?;
    let mut said = Vec::new();
    for line in child.stderr.take().into_iter().flat_map(|it| BufReader::new(it).split(b'\n')).map_while(Result::ok) {
        if let Some((_, activity, done)) = STAGES.iter().find(|(start, ..)| line.starts_with(start.as_bytes())) {
            progress(activity, *done);
        }
        said.extend(line.into_iter().chain([b'\n']));
    }
    if child.wait().cannot("run mmdebstrap")?.success() {
        return Ok(());
    }
    let remedy = "it needs to reach a Debian mirror (CORDON_MIRROR names another), and root or a range in /etc/subuid; \
                  or give --kernel and --image";
    Err(Diagnostic::new("mmdebstrap could not build the guest", format_args!("{}\n{remedy}", last_lines(&said, 6))))
}

/// `$CORDON_MIRROR`, or where the host gets the same release.
fn mirror() -> String {
    let of_host = || {
        let mut apt = tool::find("apt-get", "apt").ok()?;
        apt.args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)", &format!("Release: {SUITE}")]);
        let listed = String::from_utf8(tool::run(&mut apt).ok()?).ok()?;
        listed.lines().find(|uri| uri.trim_end_matches('/').ends_with("/debian")).map(String::from)
    };
    std::env::var("CORDON_MIRROR").ok().or_else(of_host).unwrap_or_else(|| USUAL_MIRROR.into())
}
