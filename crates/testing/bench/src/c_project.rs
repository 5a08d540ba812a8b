//! A real C project to build: zstd, whose sources cargo has already fetched.

use std::path::PathBuf;
use std::process::Command;

use cordon_testkit::{Scene, Value};

const MAKEFILE: &str = "\
CFLAGS = -O1 -DZSTD_DISABLE_ASM
libzstd.a: $(patsubst %.c,%.o,$(wildcard lib/common/*.c lib/compress/*.c lib/decompress/*.c lib/dictBuilder/*.c))
\t$(AR) rcs $@ $^
clean:
\trm -f libzstd.a lib/*/*.o
";

/// Puts the project in the working directory, ready for `make` and `make clean`.
pub fn unpack(scene: &Scene) {
    // By way of tar, since the scene's user may not be able to read cargo's files.
    let archive = Command::new("tar").arg("-C").arg(sources()).args(["-c", "lib"]).output().expect("tar");
    scene.host("tar").arg("-x").stdin(archive.stdout).run();
    scene.write("Makefile", MAKEFILE);
}

fn sources() -> PathBuf {
    let listed = Command::new("cargo")
        .args(["metadata", "--format-version=1", "--filter-platform=x86_64-unknown-linux-gnu"])
        .output();
    let listed: Value = serde_json::from_slice(&listed.expect("cargo").stdout).expect("cargo's list of packages");
    let zstd = listed["packages"].as_array().into_iter().flatten().find(|package| package["name"] == "zstd-sys");
    PathBuf::from(zstd.and_then(|it| it["manifest_path"].as_str()).expect("the zstd-sys crate")).with_file_name("zstd")
}
