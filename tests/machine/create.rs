//! `create --machine`, with the user's own kernel, disk and files.

use cordon_machine::{Cache, Qemu};
use cordon_testkit::{OWN_ERROR, Scene, USAGE};

use crate::boxes;

/// The smallest guest: a folder with one static program, and that as a raw image.
const TINY: &str = r#"
    mkdir -p tree/bin
    echo 'int puts(const char *); int main(void) { return puts("tiny") < 0; }' | gcc -static -x c - -o tree/bin/hello
    mke2fs -q -t ext4 -d tree disk.raw 16M"#;

#[test]
fn a_disk_can_be_a_folder_or_a_raw_or_qcow2_image_and_is_never_written() {
    let scene = Scene::caller();
    scene.host_sh(TINY).run();
    let qemu = Qemu::find(&Cache::at(scene.cache())).unwrap();
    let libraries = qemu.program().with_file_name("../lib/x86_64-linux-gnu");
    let convert = || scene.host(qemu.program().with_file_name("qemu-img")).env("LD_LIBRARY_PATH", &libraries);
    convert().args(["convert", "-O", "qcow2", "disk.raw", "disk.qcow2"]).run();
    let sums = || scene.host_sh("cksum disk.*; find tree").run().stdout;
    let before = sums();
    for (name, image) in [("folder", "tree"), ("raw", "disk.raw"), ("qcow2", "disk.qcow2")] {
        scene.machine(name).args(["--image", image]).run();
        assert_eq!(scene.cordon(["run", "--box", name, "--", "hello"]).run().stdout, "tiny\n");
    }
    assert_eq!(sums(), before);

    // It could name any file of the host's.
    convert().args(["create", "-f", "qcow2", "-F", "raw", "-b", "disk.raw", "over.qcow2"]).run();
    scene.machine("over").args(["--image", "over.qcow2"]).status(OWN_ERROR).run().says("has a backing file");
}

#[test]
fn files_are_copied_in_with_their_modes_and_links() {
    let scene = Scene::caller();
    scene
        .host_sh("mkdir -p app/deep; echo 'echo ran' >app/deep/go; chmod 750 app/deep/go; ln -s deep/go app/link")
        .run();
    scene.write("note", "hello\n");
    let copies = ["app:/opt/", "note:/etc/new/name"].map(|copy| ["--copy", copy]);
    scene.machine("m").args(copies.as_flattened()).args(["--memory", "256M"]).run();
    let script =
        "cd /opt/app; sh link; readlink link; stat -c '%a %u' deep/go; cat /etc/new/name; uname -r | cut -d. -f1,2
        awk '/MemTotal/ { print ($2 > 180000 && $2 < 262144) }' /proc/meminfo";
    assert_eq!(scene.sh("m", script).run().stdout, "ran\ndeep/go\n750 0\nhello\n6.12\n1\n");
}

#[test]
fn what_cannot_make_a_machine_is_refused_and_leaves_nothing() {
    let scene = Scene::caller();
    scene.write("zeros", vec![0; 1 << 20]);
    for (options, status, cause) in [
        (["--kernel", "zeros"], OWN_ERROR, "give a bzImage"),
        (["--image", "missing"], OWN_ERROR, "No such file"),
        (["--image", "zeros"], OWN_ERROR, "no file system"),
        (["--copy", "missing:/x"], OWN_ERROR, "cannot copy"),
        (["--copy", "zeros:/etc"], OWN_ERROR, "cannot make \"/etc\" in the guest"),
        (["--copy", "zeros:relative"], USAGE, "an absolute path"),
        (["--memory", "8G"], OWN_ERROR, "128M to 3G"),
        (["--pids", "9"], OWN_ERROR, "does not apply to a machine"),
    ] {
        scene.machine("m").args(options).status(status).run().says(cause);
        assert_eq!(boxes(&scene), [], "{options:?}");
    }
    scene.sh("m", "true").status(OWN_ERROR).run().says("meant to be a machine");
    scene.cordon(["rm", "m"]).run();
    scene.sh("m", "true").run();
}

#[test]
fn a_missing_or_old_qemu_is_explained() {
    let scene = Scene::caller();
    let old = scene.write("qemu", "#!/bin/sh\necho QEMU emulator version 7.2.0\n");
    scene.host_sh("chmod +x qemu").run();
    for (qemu, cause) in [(old, "it is version 7.2.0"), (scene.path("missing"), "No such file")] {
        scene.machine("m").env("CORDON_QEMU", &qemu).status(OWN_ERROR).run().says(cause).says("QEMU 10");
        scene.cordon(["doctor"]).env("CORDON_QEMU", &qemu).run().shows(cause).shows("bookworm-backports");
    }
}

#[test]
fn a_cache_that_was_partly_deleted_is_filled_again() {
    let scene = crate::with_machine();
    let own = scene.mkdir("cache");
    // Other tests may be filling the cache meanwhile.
    let script = r#"for entry in "$0"/*; do case $entry in *.new | *.lock) ;; *) cp -as "$entry" cache ;; esac; done
        rm cache/booted-*/ram"#;
    scene.host_sh(script).arg(scene.cache()).run();
    assert_eq!(scene.sh("m", "echo up").env("CORDON_CACHE", own).run().stdout, "up\n");
}
