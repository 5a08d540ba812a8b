//! Builds the demo's server, with the debug information that lets a report name its guilty line, and links the unwinder.

use std::env;
use std::path::PathBuf;

fn main() {
    // In place of libgcc_s, which every run of a box would load, and then copy at each fork.
    println!("cargo::rustc-link-lib=static:+whole-archive,-bundle=gcc_eh");
    println!("cargo::rerun-if-changed=src/demo/greeter.c");
    let folder = env::current_dir().expect("the package's folder").join("src/demo");
    let mut compiler = cc::Build::new().opt_level(0).debug(true).get_compiler().to_command();
    compiler.current_dir(&folder).arg(format!("-fdebug-prefix-map={}=.", folder.display()));
    let program = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("greeter");
    let status = compiler.args(["greeter.c", "-o"]).arg(program).status();
    assert!(status.is_ok_and(|status| status.success()), "cannot compile the demo's server");
}
