//! Links the agent into a flat image, which the recorder embeds.
//!
//! Cargo cannot give one crate of a build its own panic strategy and linker script, so this calls rustc itself.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../injected");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let compile = |name: &str, options: &[String]| {
        println!("cargo::rerun-if-changed={}", crates.join(name).display());
        let status = Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"))
            .arg(crates.join(name).join("src/lib.rs"))
            .args(["--edition=2024", "--cap-lints=allow", "--cfg=image", &format!("--crate-name=cordon_{name}")])
            .args(["-Copt-level=2", "-Cpanic=abort", "-Ccodegen-units=1", "-Crelocation-model=static"])
            .arg(format!("--remap-path-prefix={}=", crates.display()))
            .args(options)
            .current_dir(&out)
            .status();
        assert!(status.is_ok_and(|status| status.success()), "cannot compile the {name} for the agent's image");
    };
    compile("abi", &["--crate-type=rlib".into()]);

    let link = [
        "-nostdlib".into(),
        "-static".into(),
        format!("-Wl,-T,{}", crates.join("agent/image.ld").display()),
        format!("-Wl,--defsym=CODE={},--oformat=binary,--build-id=none,-z,norelro", cordon_abi::agent::CODE),
    ];
    let options = ["--crate-type=bin", "-Clto", "--extern=cordon_abi=libcordon_abi.rlib", "-o", "agent.bin"];
    let link = link.map(|option: String| format!("-Clink-arg={option}"));
    compile("agent", &[&options.map(String::from)[..], &link].concat());
}
