//! Builds the guest's first process and the default guest's OpenSSL provider, which the crate embeds.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    build_init(&out.join("init"));
    build_provider(&out);
}

/// It is the same wherever and in whichever profile it is built, so that one cached guest serves them all.
fn build_provider(out: &Path) {
    let rustc = |name: &str, directory: &str, kind: &str| {
        println!("cargo::rerun-if-changed=../../{directory}/src");
        let mut rustc = Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"));
        rustc.current_dir("../..").arg(format!("{directory}/src/lib.rs")).arg("--out-dir").arg(out);
        rustc.args(["--edition=2024", "-Copt-level=2", "-Cpanic=abort", "--crate-name", name, "--crate-type", kind]);
        rustc
    };
    let library = rustc("cordon_reset", "reset", "rlib");
    let mut provider = rustc("provider", "reset/openssl", "cdylib");
    provider.args(["-Clto", "-Cstrip=symbols", "--extern", "cordon_reset", "-L"]).arg(out);
    for mut step in [library, provider] {
        assert!(step.status().is_ok_and(|status| status.success()), "cannot compile the guest's OpenSSL provider");
    }
}

fn build_init(program: &Path) {
    println!("cargo::rerun-if-changed=init");
    // None of the host's flags: it runs on the guest's processor, and is the same in every profile.
    let status = Command::new(cc::Build::new().get_compiler().path())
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
