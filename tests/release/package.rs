//! `scripts/package`, given the binary under test.

use std::process::Command;

use cordon_testkit::Scene;

use crate::project;

#[test]
fn each_package_holds_a_cordon_that_works_wherever_it_is_unpacked() {
    let scene = Scene::user();
    let mut package = Command::new(project("scripts/package"));
    package.arg(scene.path("out")).env("CORDON", &scene.binary).env("CARGO", env!("CARGO"));
    let made = package.env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/reset")).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));

    scene.host_sh("dpkg-deb --field out/*.deb Depends").run().shows("libc6 (>= 2.");
    scene
        .host_sh("dpkg-deb --extract out/*.deb deb; mkdir tar; tar -xf out/*.tar.gz -C tar --strip-components 1")
        .run();
    for (folder, prefix, libraries) in [("deb/usr", "/usr", "lib/x86_64-linux-gnu"), ("tar", "/usr/local", "lib")] {
        let sh = |script: &str| scene.host_sh(script).current_dir(scene.path(folder)).run();
        sh("bin/cordon demo");
        sh("zcat share/man/man1/cordon-run.1.gz").shows(r"\-\-record");
        sh("bash -n share/bash-completion/completions/cordon; ls share/zsh/*/_cordon share/fish/*/cordon.fish");
        sh("cat share/cordon/apparmor").shows(&format!("profile cordon {prefix}/bin/cordon "));
        sh(&format!("ls include/cordon_reset.h {libraries}/libcordon_reset.a {libraries}/ossl-modules/cordon.so"));
        sh(&format!("cat {libraries}/pkgconfig/cordon-reset.pc")).shows(&format!("{prefix}/{libraries}"));
    }
}
