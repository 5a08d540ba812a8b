//! `files` and `shell --at`, checked against what the kernel itself showed at the time.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use cordon_testkit::{OWN_ERROR, Scene};

use crate::{entries, exec_with, record};

/// Prints all that must come back right. A folder's count of links depends on the layers beneath it.
const SURVEY: &str = r"
    find . \( -type d -printf '%p/ %m\n' \) -o -printf '%p %y %m %l\n' | sort
    find . -type f -exec cksum {} + | sort -k3
    find . -type f -links +1 -printf '%p has %n names\n' | sort";

/// Runs `steps` on top of `before`. After each, a box made from the recording must look as the run's own did.
fn comes_back(before: &str, steps: &[&str]) {
    for (scene, flags) in Scene::everyone().zip([&["--record"][..], &["--record", "--strict"]]) {
        scene.host_sh(before).run();
        let survey = scene.write("../survey", SURVEY);
        let script = (0..).zip(steps).map(|(index, step)| {
            format!("{{\n{step}\n}} >&2\n/bin/true after-{index}; sh {}; echo ===\n", survey.display())
        });
        let run = scene.sh_with("b", &[flags, &["--rm"]].concat(), &String::from_iter(script)).run();
        assert_eq!(run.stdout.matches("===\n").count(), steps.len());
        for (index, seen) in run.stdout.split_terminator("===\n").enumerate() {
            let at = exec_with(&scene, &format!("after-{index}"))["event"].to_string();
            let again = scene.cordon(["shell", "b.1", "--at", &at]).stdin(SURVEY).run();
            let difference = seen.lines().zip(again.stdout.lines()).find(|(then, now)| then != now);
            assert!(again.stdout == seen, "after {}:\n{difference:?}\n{}", steps[index], again.stderr);
            assert!(!again.stderr.contains("left out"), "{}", again.stderr);
        }
        assert_eq!(scene.cordon(["ls", "--json"]).json()["boxes"], cordon_testkit::json!([]));
    }
}

#[test]
fn redirections_appends_and_truncation() {
    let steps = [
        "echo one >new; echo more >>old; exec 3>dup 4>&3; echo a >&3; echo b >&4; sh -c 'echo inherited >&4'",
        "echo c >&3; mv dup moved; echo d >&4; echo x | dd of=big bs=1 seek=7000 conv=notrunc; : >emptied",
        "truncate -s 100 big; truncate -s 1M new; fallocate -l 5000 roomy; cp big copy; cat old new >joined",
        "seq 9000 >holed; fallocate -p -o 4096 -l 8192 holed; touch stamped; echo late >>stamped; rm old",
        "umask 077; mkdir private; echo s >private/s; chmod 751 copy untouched; mkfifo fifo; echo again >old",
    ];
    comes_back("echo host >old; seq 30000 >big; for f in emptied stamped untouched; do echo x >$f; done", &steps);
}

#[test]
fn links_and_renamed_folders() {
    let before = "mkdir -p real/deep/er tree/sub gone; ln -s real/deep short; ln -s ../real tree/up
        seq 500 >tree/sub/a; : >tree/empty; echo b >gone/b; echo t >target; ln -s target pointer";
    let steps = [
        "echo 1 >short/f; mkdir short/er/new; ln -s f short/g; echo 2 >>short/g; echo 3 >>pointer",
        "mv tree moved; echo more >>moved/sub/a; rm -r gone; mkdir gone; rm moved/up/deep/g",
        "echo h >one; ln one two; echo i >>two; ln two three; rm one; cd moved; mv ../moved ../again; echo j >j; cd ..",
        "mkdir tree; mv again tree/inner; mv pointer pointer2; ln -sf nowhere short2; mv -T short2 short",
    ];
    comes_back(before, &steps);
}

#[test]
fn git_tar_and_editors() {
    let steps = [
        "git init -q repo; cp notes repo; cd repo; git add .; git -c user.name=a -c user.email=a@b commit -qm 1; cd ..",
        "git -C repo gc -q; tar czf all.tgz repo; mkdir out; tar xf all.tgz -C out; cp -a out/repo/.git kept",
        "sed -i s/1/one/ notes; vim -u NONE -es -c 'set backupcopy=no writebackup' -c '%s/2/two/' -c wq notes",
    ];
    comes_back("seq 2000 >notes", &steps);
}

#[test]
fn databases_and_mapped_files() {
    let program = r#"/usr/bin/python3 -I - <<'E'
import ctypes, mmap, os, subprocess
with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
    view[10:15] = b"hello"
    if os.fork() == 0:
        view[5000:5005] = b"child"
        os._exit(0)
    os.wait()
    os.pwrite(file.fileno(), b"call", 20)
with open("mapped", "ab") as file:
    file.write(b"after")
for name in "mapped", "appended":
    appender = os.open(name, os.O_CREAT | os.O_WRONLY | os.O_APPEND)
    for word in b"one", b"two", b"three":
        os.pwrite(appender, word, 0)
os.pwritev(os.open("appended", os.O_WRONLY), [b"four"], 1, os.RWF_APPEND)
unnamed = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o640)
os.writev(unnamed, [b"from ", b"nowhere"])
os.link(f"/proc/self/fd/{unnamed}", "named", src_dir_fd=unnamed, follow_symlinks=True)
reader, writer = os.pipe()
os.write(writer, b"spliced")
os.splice(reader, os.open("spliced", os.O_CREAT | os.O_RDWR), 7)
folder = os.open(".", os.O_DIRECTORY)
subprocess.run("true")
os.mkdir("made", dir_fd=folder)
assert ctypes.CDLL(None).renameat2(-100, b"spliced", -100, b"other", 2) == 0
E"#;
    let steps = [
        "sqlite3 db 'pragma journal_mode=wal; pragma mmap_size=9999999; insert into t select randomblob(99999)'",
        "sqlite3 db 'pragma journal_mode=delete; delete from t where rowid = 1; vacuum'",
        program,
    ];
    comes_back("seq 3000 >mapped; echo o >other; sqlite3 db 'create table t(a); insert into t values (1)'", &steps);
}

#[test]
fn a_file_is_seen_while_it_is_still_mapped() {
    let scene = Scene::user();
    let program = "import mmap, os
file = os.open('live', os.O_CREAT | os.O_RDWR)
os.ftruncate(file, 5)
view = mmap.mmap(file, 5)
view[:] = b'early'
os.mkdir('marker')
view[:] = b'later'";
    crate::record_python(&scene, program);
    let at = entries(&scene, &["--path", "marker"])[0]["event"].to_string();
    scene.cordon(["files", "b", "--at", &at, "--to", "then"]).run();
    scene.cordon(["files", "b", "--to", "end"]).run();
    let live = |folder: &str| scene.read(format!("{folder}{}/live", scene.work.display()));
    assert_eq!([live("then"), live("end")], ["early", "later"]);
}

#[test]
fn processes_that_share_a_descriptor_lose_none_of_their_lines() {
    let scene = Scene::user();
    let writer = "i=0; while [ $i -lt 2000 ]; do i=$((i+1)); echo $0 $i; done";
    let run = record(&scene, &format!("(sh -c '{writer}' a & sh -c '{writer}' bcd; wait) >log; sort log"));
    scene.cordon(["files", "b", "--to", "out"]).run();
    assert!(scene.host("sort").arg(format!("out{}/log", scene.work.display())).run().stdout == run.stdout);
}

#[test]
fn only_what_changed_is_written_and_only_beneath_the_folder() {
    let scene = Scene::user();
    scene.write("read", "host");
    scene.write("opened", "host");
    let outside = scene.mkdir("outside");
    let script = format!("cat read; : <>opened; ln -s {} link; cp /bin/true suid; chmod 6755 suid", outside.display());
    record(&scene, &format!("{script}; echo shm >/dev/shm/x; echo deleted >gone; /bin/true mark; rm gone"));
    let at = exec_with(&scene, "mark")["event"].to_string();
    scene.cordon(["files", "b", "--at", &at, "--to", "out"]).run().says("wrote 4 files");
    let out = scene.path(format!("out{}", scene.work.display()));
    assert_eq!(scene.host("ls").arg(&out).run().stdout, "gone\nlink\nsuid\n");
    assert_eq!(fs::read_link(out.join("link")).unwrap(), outside);
    assert_eq!(out.join("suid").metadata().unwrap().mode() & 0o7777, 0o755);
    assert_eq!(scene.read("out/dev/shm/x"), "shm\n");

    symlink(&outside, scene.mkdir("planted").join("var")).unwrap();
    scene.cordon(["files", "b", "--to", "planted"]).status(OWN_ERROR).run().says("not empty");
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
    scene.cordon(["files", "b", "--at", "99999999", "--to", "x"]).status(OWN_ERROR).run().says("there is no event");
    scene.cordon(["shell", "b", "--at", "99999999"]).status(OWN_ERROR).run().says("there is no event");
    assert_eq!(scene.cordon(["ls", "--json"]).json()["boxes"], cordon_testkit::json!([]));
}

#[test]
fn an_export_is_enough_once_the_hosts_files_have_changed() {
    let scene = Scene::user();
    scene.write("folder/inner", "as it was\n");
    record(&scene, "mv folder moved; echo added >>moved/inner");
    scene.cordon(["export", "b", "./run.cordon"]).run();
    scene.host_sh("rm -r folder").run();
    scene.cordon(["--home", "other", "files", "./run.cordon", "--to", "out"]).run();
    assert_eq!(scene.read(format!("out{}/moved/inner", scene.work.display())), "as it was\nadded\n");
}
