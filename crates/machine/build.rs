//! Builds the guest's first process, which the crate embeds.

use std::env;
use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=init");
    let program = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("init");
    // None of the host's flags: it runs on the guest's processor, and is the same in every profile.
    let status = std::process::Command::new(cc::Build::new().get_compiler().path())
        .current_dir("init")
        .args(["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-march=x86-64", "-s"])
        .args([
            "-static",
            "-nostdlib",
            "-ffreestanding",
            "-fno-pie",
            "-no-pie",
            "-fno-stack-protector",
            "-U_FORTIFY_SOURCE",
        ])
        .args(["commands.c", "init.c", "link.c", "linux.c", "spawn.c", "system.c", "unpack.c", "-o"])
        .arg(program)
        .status();
    assert!(status.is_ok_and(|status| status.success()), "cannot compile the guest's init");
}
