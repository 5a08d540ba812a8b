//! Links the canary allocator into shared libraries for boxes and for machines, which the guard embeds.
//!
//! Cargo cannot give one crate of a build its own panic strategy and optimisation, so this calls rustc itself.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../injected");
    let compile = |name: &str, options: &[&str]| {
        println!("cargo::rerun-if-changed={}", crates.join(name).display());
        let status = Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"))
            .arg(crates.join(name).join("src/lib.rs"))
            .args(["--edition=2024", "--cap-lints=allow", "--cfg=image", &format!("--crate-name=cordon_{name}")])
            .args(["-Copt-level=3", "-Cpanic=abort", "-Ccodegen-units=1", "-Cforce-unwind-tables"])
            .arg(format!("--remap-path-prefix={}=", crates.display()))
            .args(options)
            .current_dir(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"))
            .status();
        assert!(status.is_ok_and(|status| status.success()), "cannot compile the {name} for the allocator's image");
    };
    compile("abi", &["--crate-type=rlib"]);
    // It names no C library, so that it takes whichever the program has.
    let link = ["--crate-type=cdylib", "-Clto", "-Cstrip=debuginfo", "-Clink-arg=-nostdlib"];
    for variant in [&["-o", "heap.so"][..], &["--cfg=guest", "-o", "guest-heap.so"]] {
        compile("heap", &[&link[..], &["--extern=cordon_abi=libcordon_abi.rlib"], variant].concat());
    }
}
