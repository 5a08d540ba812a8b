//! Making a guest's OpenSSL reseed after each restore.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub const PROVIDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libprovider.so"));
pub const SETTINGS: &str = include_str!("../../../../reset/openssl/openssl.cnf.in");

const MODULE: &str = "usr/lib/x86_64-linux-gnu/ossl-modules/cordon.so";

/// `tree` is a Debian that has OpenSSL 3.
pub fn add_provider(tree: &Path) -> io::Result<()> {
    fs::write(tree.join(MODULE), PROVIDER)?;
    fs::write(tree.join("etc/ssl/cordon.cnf"), SETTINGS.replace("@MODULE@", &format!("/{MODULE}")))?;
    // Whatever the umask, every user's programs must find both.
    for file in [MODULE, "etc/ssl/cordon.cnf"] {
        fs::set_permissions(tree.join(file), Permissions::from_mode(0o644))?;
    }
    writeln!(File::options().append(true).open(tree.join("etc/ssl/openssl.cnf"))?, "\n.include /etc/ssl/cordon.cnf")
}
