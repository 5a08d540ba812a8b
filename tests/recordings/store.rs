//! Nothing that is damaged or stale in the store, or in a cache, spoils a new recording.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cordon_testkit::{Disk, Scene, UNFAITHFUL, until};

use crate::{PYTHON, compile, files_in, record, recording, unlock};

/// Prints the first byte of a file, which it maps.
const PEEK: &str = "#include <fcntl.h>\n#include <stdio.h>\n#include <sys/mman.h>
    int main(int n, char **words) { putchar(*(char *)mmap(0, 1, PROT_READ, MAP_PRIVATE, open(words[1], 0), 0)); }";

/// Waits until files are old enough for cordon to remember what they hold.
fn let_settle(paths: &[PathBuf]) {
    let latest = paths.iter().map(|path| fs::metadata(path).unwrap().ctime()).max().unwrap();
    until("they have settled", || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 > latest + 2);
}

fn contents(scene: &Scene, name: &str) -> Vec<PathBuf> {
    let recording = recording(scene, name);
    recording.inventory().unwrap().contents.into_iter().map(|hash| recording.store.path(hash)).collect()
}

/// Changes one bit, and puts the time back.
fn flip(path: &Path) {
    let (file, mut byte) = (File::options().read(true).write(true).open(unlock(path)).unwrap(), [0]);
    let before = file.metadata().unwrap();
    file.read_exact_at(&mut byte, before.len() / 2).unwrap();
    file.write_all_at(&[byte[0] ^ 1], before.len() / 2).unwrap();
    file.set_modified(before.modified().unwrap()).unwrap();
}

fn empty(path: &Path) {
    File::create(unlock(path)).unwrap();
}

fn zero(path: &Path) {
    let size = fs::metadata(path).unwrap().len();
    File::create(unlock(path)).unwrap().set_len(size).unwrap();
}

#[track_caller]
fn peek(scene: &Scene, file: &str, expected: &str) {
    assert_eq!(record(scene, "b", &format!("./peek {file}")).run().stdout, expected);
    assert_eq!(scene.cordon(["replay", "b"]).run().stdout, expected);
}

#[test]
fn a_new_recording_or_an_import_mends_damaged_content() {
    let scene = Scene::user();
    scene.host_sh("seq 1000 >small; seq 300000 >large").run();
    let script = "cksum small large";
    record(&scene, "old", script).run();
    scene.cordon(["export", "old", "run.cordon"]).run();
    let stored = contents(&scene, "old");
    // The first damage is to files that are remembered as sound.
    let_settle(&stored);
    record(&scene, "b", script).run();
    for damage in [flip, empty, zero] {
        for mend in [record(&scene, "b", script), scene.cordon(["import", "run.cordon"])] {
            stored.iter().for_each(|path| damage(path));
            scene.cordon(["verify", "old.1"]).status(UNFAITHFUL).run();
            mend.run();
            ["old.1", "b"].into_iter().for_each(|name| drop(scene.cordon(["verify", name]).run()));
        }
    }
}

#[test]
fn content_that_rotted_while_its_disk_was_away_is_mended() {
    let Some(disk) = Disk::new(Scene::user(), 48 << 20) else { return };
    let mark = b"the start of a large file";
    compile(&disk, "peek", PEEK);
    disk.write("large", [&mark[..], &[1; 1 << 20]].concat());
    peek(&disk, "large", "t");
    let_settle(&contents(&disk, "b"));
    peek(&disk, "large", "t");
    disk.settle();
    disk.cut();
    let image = disk.top.join("cut.img");
    let at = fs::read(&image).unwrap().chunks(4096).position(|block| block.starts_with(mark)).unwrap();
    File::options().write(true).open(image).unwrap().write_all_at(b"X", at as u64 * 4096).unwrap();
    disk.boot();
    peek(&disk, "large", "t");
}

#[test]
fn a_damaged_list_of_instructions_to_disarm_is_made_again() {
    let scene = Scene::user();
    let source = "#include <cpuid.h>\n#include <stdio.h>
        int main() { unsigned a, b, c, d; __cpuid(1, a, b, c, d); printf(\"%x\\n\", c); }";
    compile(&scene, "ask", source);
    let shown = || scene.sh_with("b", &["--record", "--cpu", "baseline"], "./ask").run().stdout;
    let masked = shown();
    assert_ne!(masked, scene.host("./ask").run().stdout);
    for damage in [flip, empty, zero] {
        files_in(&scene, "content/derived").iter().for_each(|path| damage(path));
        assert_eq!(shown(), masked);
        scene.cordon(["verify", "b"]).run();
    }
}

#[test]
fn a_file_that_changed_through_a_shared_mapping_is_stored_again() {
    let scene = Scene::user();
    compile(&scene, "peek", PEEK);
    scene.host_sh("truncate -s 1M large; truncate -s 4K small; mkfifo gate").run();
    let mut gate = File::options().read(true).write(true).open(scene.path("gate")).unwrap();
    // Only the first write to a page changes the file's times.
    let script = "import mmap
maps = [mmap.mmap(file.fileno(), 0) for file in [open('large', 'r+b'), open('small', 'r+b')]]
for line in open('gate', 'rb', 0):
    for it in maps: it[0] = line[0]
    print(chr(line[0]), end='', flush=True)";
    let writer = scene.host(PYTHON).args(["-c", script]).spawn();
    for letter in ["a", "b"] {
        writeln!(gate, "{letter}").unwrap();
        until("it is written", || writer.stdout().ends_with(letter));
        let_settle(&["large", "small"].map(|name| scene.path(name)));
        ["large", "small"].into_iter().for_each(|name| peek(&scene, name, letter));
    }

    // The same within one run.
    scene.host_sh("mkfifo go").run();
    let mut go = File::options().read(true).write(true).open(scene.path("go")).unwrap();
    writeln!(gate, "c").unwrap();
    until("it is written", || writer.stdout().ends_with('c'));
    let_settle(&[scene.path("small")]);
    let script = r#"exec "$0" run --box b --record -- sh -c './peek small; read go; ./peek small' <go"#;
    let running = scene.host_sh(script).arg(&scene.binary).spawn();
    until("it has looked once", || running.stdout() == "c");
    writeln!(gate, "d").unwrap();
    until("it is written", || writer.stdout().ends_with('d'));
    writeln!(go).unwrap();
    assert_eq!(running.wait().stdout, "cd");
    assert_eq!(scene.cordon(["replay", "b"]).run().stdout, "cd");
}

#[test]
fn twins_on_two_disks_are_told_apart() {
    let Some(disk) = Disk::new(Scene::user(), 48 << 20) else { return };
    compile(&disk, "peek", PEEK);
    // A copy of an image has the same inodes and times.
    let script = r#"mkdir tree one two; (printf 'a twin'; seq 200000) >tree/file; mkfs.ext4 -q -d tree one.img 8M
        LC_ALL=C sed 's/a twin/b twin/' one.img >two.img
        mount -o loop,ro one.img one; mount -o loop,ro two.img two"#;
    let root = Scene::caller();
    root.host_sh(script).current_dir(&disk.work).run();
    let_settle(&[disk.path("one/file")]);
    peek(&disk, "one/file", "a");
    peek(&disk, "two/file", "b");
    // The other image now gets the same place, and as a rule the same device.
    root.host_sh("umount one two; mount -o loop,ro two.img one").current_dir(&disk.work).run();
    peek(&disk, "one/file", "b");
    root.host_sh("umount one").current_dir(&disk.work).run();
}

#[test]
fn a_large_file_that_has_not_changed_is_not_read_again() {
    let scene = Scene::user();
    compile(&scene, "peek", PEEK);
    scene.write("large", vec![b'a'; 1 << 20]);
    peek(&scene, "large", "a");
    let_settle(&contents(&scene, "b"));
    peek(&scene, "large", "a");
    // Reading a file again replaces the link that remembers it.
    let name = format!("-{:x}", fs::metadata(scene.path("large")).unwrap().ino());
    let link = files_in(&scene, "content/known").into_iter().find(|it| it.to_str().unwrap().ends_with(&name)).unwrap();
    let state = || (fs::read_link(&link).unwrap(), fs::symlink_metadata(&link).unwrap().modified().unwrap());
    let before = state();
    peek(&scene, "large", "a");
    // What it says changes at midnight.
    assert!(state() == before || state().0 != before.0);

    let other = cordon_log::Hash::of(b"another").to_string() + &before.0.to_str().unwrap()[64..];
    fs::remove_file(&link).and_then(|()| std::os::unix::fs::symlink(other, &link)).unwrap();
    peek(&scene, "large", "a");
}

#[test]
fn a_damaged_list_of_checkpoints_is_not_believed() {
    let scene = Scene::user();
    let busy = "timeout 0.5 sh -c 'while :; do :; done' || true";
    scene.sh_with("b", &["--record", "--checkpoint-every", "20ms"], busy).run();
    let places = recording(&scene, "b").checkpoints().unwrap();
    assert!(!places.is_empty());
    for damage in [flip, zero] {
        damage(&scene.state.join("recordings/b.1.checkpoints"));
        assert_eq!(recording(&scene, "b").checkpoints().unwrap(), places);
    }
}
