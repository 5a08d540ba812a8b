//! Host mounts and other people's files, which a rootless overlay cannot handle by itself.

use std::os::unix::fs::{PermissionsExt, chown};

use cordon_testkit::{OWN_ERROR, Output, Scene};

use crate::{PYTHON, can_act_as_root};

const SHARED_GROUP: u32 = 64001;

/// Runs `script` in a mount namespace of its own, where it may mount. In it, `user COMMAND` runs as the scene's user,
/// `box SCRIPT` runs in that user's box "b", and `own` gives that user the working directory's files.
pub fn with_mounts(scene: &Scene, script: &str) -> Output {
    let (uid, gid) = (scene.uid, scene.gid);
    let (namespaces, become_user, own) = if rustix::process::getuid().is_root() {
        (
            "-m",
            format!("setpriv --reuid {uid} --regid {gid} --groups {SHARED_GROUP}"),
            format!("chown -hR {uid}:{gid} ."),
        )
    } else {
        ("-Urm", String::new(), "true".to_owned())
    };
    let cordon = scene.binary.display();
    let script = format!(
        "user() {{ {become_user} \"$@\"; }}; box() {{ user {cordon} run --box b -- sh -ec \"$1\"; }}; own() {{ {own}; }}
         {script}"
    );
    let mounter = Scene::caller();
    let command = mounter.host("unshare").args([namespaces, "sh", "-ec", &script]).current_dir(&scene.work);
    command.env("HOME", &scene.home).env("CORDON_HOME", &scene.state).run()
}

#[test]
fn mounts_and_what_lies_beside_them_are_copy_on_write() {
    for scene in Scene::everyone() {
        let script = "mkdir -p 'a b/deep' dir; mount -t tmpfs t 'a b/deep'; echo host | tee 'a b/deep/f' small dir/f source >/dev/null
                      touch bound; mount --bind source bound; ln -s small link; own
                      files='a?b/deep/f small dir/f bound link'
                      box \"for f in $files; do echo box >>\\$f; done\"; cat $files | xargs; box \"cat $files | xargs\"";
        let expected = "host host host host host\nhost box host box box host box host box host box box\n";
        assert_eq!(with_mounts(&scene, script).stdout, expected);
    }
}

#[test]
fn changes_outlast_a_change_of_mounts() {
    for scene in Scene::everyone() {
        let script = "mkdir -p usb gone/usb dir; touch dir/deleted; own; box 'echo one >dir/one; rm -r dir/deleted gone'
                      mount -t tmpfs t usb; mount -t tmpfs t gone/usb; mkdir usb/untouched; own; box 'echo two >dir/two; ls | xargs'
                      umount usb gone/usb; rmdir usb; box 'ls | xargs; cat dir/* | xargs'";
        assert_eq!(with_mounts(&scene, script).stdout, "dir usb\ndir\none two\n");
    }
}

#[test]
fn mounting_leaves_no_trace_in_the_times_of_folders() {
    for scene in Scene::everyone() {
        let script =
            "mkdir usb; mount -t tmpfs t usb; touch f; own; touch -d @1000 .; box 'echo x >>f'; box 'stat -c %Y .'";
        assert_eq!(with_mounts(&scene, script).stdout, "1000\n");
    }
}

#[test]
fn a_large_file_beside_a_mount_is_read_only_and_the_user_is_told() {
    let script = "mkdir usb; mount -t tmpfs t usb; head -c 2M /dev/zero >large; own
                  box 'wc -c <large; echo x >>large || echo refused'; wc -c <large";
    let output = with_mounts(&Scene::user(), script);
    assert_eq!(output.says("is read-only in the box").stdout, "2097152\nrefused\n2097152\n");
}

#[test]
fn a_hidden_path_is_hidden_under_every_name_that_mounts_give_it() {
    for scene in Scene::everyone() {
        let script = "mkdir -p ~/.ssh/mounted alias keys; echo sesame >~/.ssh/id; mount --bind ~ alias; mount --bind ~/.ssh keys
                      mount -t tmpfs t ~/.ssh/mounted; echo sesame >~/.ssh/mounted/id; box 'grep -rs sesame . ~ || ls -A alias'";
        assert_eq!(with_mounts(&scene, script).stdout, ".ssh\n");
    }
}

#[test]
fn a_mount_keeps_noexec_and_a_kernel_file_system_looks_empty() {
    for scene in Scene::everyone() {
        let script = "mkdir data pts; mount -t tmpfs -o noexec t data; cp /bin/true data; own; mount -t devpts -o newinstance d pts
                      box 'data/true || echo $?; ls -A pts'";
        assert_eq!(with_mounts(&scene, script).stdout, "126\n");
    }
}

#[test]
fn a_mount_point_cannot_be_moved_or_replaced() {
    for scene in Scene::everyone() {
        let script = "mkdir -p usb other; mount -t tmpfs t usb; echo kept >usb/f; own
                      box 'mkdir new; ! mv -T usb moved; ! mv -T new usb; ls | xargs; cat usb/f'";
        assert_eq!(with_mounts(&scene, script).stdout, "new other usb\nkept\n");
    }
}

#[test]
fn a_mount_among_more_folders_than_open_files_are_allowed() {
    let script =
        "mkdir $(seq 100); touch 99/f; mount -t tmpfs t 1; own; ulimit -Sn 64; box 'echo x >7/f; ls 99; ulimit -n'";
    assert_eq!(with_mounts(&Scene::user(), script).stdout, "f\n64\n");
}

#[test]
fn a_state_directory_that_cannot_hold_layers_is_refused() {
    let script = "mkdir ram; mount -t ramfs r ram; own; CORDON_HOME=$PWD/ram box true || echo $?";
    assert_eq!(with_mounts(&Scene::user(), script).says("set CORDON_HOME").stdout, "125\n");
}

#[test]
fn a_group_that_has_no_id_is_a_clear_error() {
    let scene = Scene::user();
    let run = scene.host_sh("unshare --map-user=$(id -u) $0 run -- true").arg(&scene.binary);
    run.status(OWN_ERROR).run().says("your group has no id");
}

#[test]
fn a_working_directory_that_the_box_lacks_is_a_clear_error() {
    let scene = Scene::user();
    let inner = scene.mkdir("secret/inner");
    scene.sh_with("b", &["--hide", ".."], "true").current_dir(inner).status(OWN_ERROR).run().says("working directory");
}

#[test]
fn a_user_may_write_in_a_box_only_where_they_may_on_the_host() {
    let script = "for f in /new /usr/new /etc/passwd /usr/local/bin/new /var/new /tmp/new$$ /var/tmp/new$$; do
                      if (: >>$f) 2>/dev/null; then echo ${f%$$}; fi
                  done; ls /root 2>/dev/null || echo closed";
    assert_eq!(Scene::user().sh("b", script).run().stdout, "/tmp/new\n/var/tmp/new\nclosed\n");
}

#[test]
fn files_and_folders_of_a_shared_group_can_be_changed() {
    if !can_act_as_root("files_and_folders_of_a_shared_group_can_be_changed") {
        return;
    }
    let scene = Scene::user();
    let share = |path: &str, uid, mode| {
        chown(scene.path(path), Some(uid), Some(SHARED_GROUP)).unwrap();
        std::fs::set_permissions(scene.path(path), PermissionsExt::from_mode(mode)).unwrap();
    };
    for name in ["append", "chmod", "touch", "rename", "link", "truncate", "sub/inner"] {
        scene.write(format!("team/{name}"), "old\n");
        share(&format!("team/{name}"), scene.uid, 0o664);
    }
    for (name, mode) in [("team/theirs", 0o664), ("team/guarded", 0o644)] {
        scene.write(name, "old\n");
        share(name, 0, mode);
    }
    share("team", 0, 0o2775);
    share("team/sub", 0, 0o2775);
    let script = format!(
        "cd team; ln -s $PWD/append by-link; echo new | tee -a by-link theirs sub/inner >/dev/null; chmod 600 chmod; touch touch
         mv rename renamed; ln link linked; {PYTHON} -c 'import os; os.truncate(\\\"truncate\\\", 1); os.rename(\\\"sub\\\", \\\"moved\\\")'
         if (: >>guarded); then exit 1; fi; cat append theirs moved/inner renamed linked truncate | xargs; stat -c %a chmod; ls -A | grep -c ."
    );
    let output = with_mounts(&scene, &format!("box \"{}\"", script.replace("$PWD", "\\$PWD")));
    assert_eq!(output.stdout, "old new old new old new old old o\n600\n11\n");
    assert_eq!(scene.read("team/append"), "old\n");
}

#[test]
fn a_shared_folder_deep_in_a_project_can_be_written() {
    if can_act_as_root("a_shared_folder_deep_in_a_project_can_be_written") {
        let script = format!(
            "mkdir -p a/b/logs/mine a/closed/open; own; chgrp {SHARED_GROUP} a/b/logs; chown -R root: a/closed; chmod 777 a/closed/open
             box 'for d in a/b/logs a/b/logs/mine a/closed/open; do mkdir $d/new; done; ! mkdir a/closed/new'"
        );
        with_mounts(&Scene::user(), &script).says("Permission denied");
    }
}

#[test]
fn a_file_can_be_given_another_of_the_users_groups() {
    if !can_act_as_root("a_file_can_be_given_another_of_the_users_groups") {
        return;
    }
    let scene = Scene::user();
    let (cordon, own) = (scene.binary.display(), scene.gid);
    let script = format!(
        "touch old back; own; chgrp {SHARED_GROUP} back; groups() {{ stat -c '%n %g %a' $(ls) | xargs; }}
         box 'mkdir dir; touch new; chmod 6554 new; chgrp {SHARED_GROUP} old new dir; chgrp {own} back; ! chgrp 0 old
              touch forged; {PYTHON} -c \"import os; os.setxattr(\\\"forged\\\", \\\"user.cordon.group\\\", b\\\"0\\\")\"'
         user {cordon} commit b >&2; groups; user {cordon} undo >&2; groups; user {cordon} commit b >&2; groups"
    );
    let before = format!("back {SHARED_GROUP} 644 old {own} 644");
    let after =
        format!("back {own} 644 dir {SHARED_GROUP} 755 forged {own} 644 new {SHARED_GROUP} 554 old {SHARED_GROUP} 644");
    assert_eq!(with_mounts(&scene, &script).says("not permitted").stdout, format!("{after}\n{before}\n{after}\n"));
}

#[test]
fn root_in_a_box_changes_a_system_file_by_its_descriptor() {
    let script = "import ctypes, os
for file, flags in [('/etc/passwd', os.O_RDONLY), ('/etc/group', os.O_PATH), ('/etc', os.O_RDONLY)]:
    for user in [0, 7]:
        assert ctypes.CDLL(None).fchownat(os.open(file, flags), b'', user, user, 0x1000) == 0
os.fchmod(os.open('/etc/passwd', os.O_RDONLY), 0o640)
os.chmod('/proc/self/fd/%d' % os.open('/etc/group', os.O_PATH), 0o604)
print(*(oct(os.stat(file).st_mode) for file in ['/etc/passwd', '/etc/group']))";
    let output = Scene::user().cordon(["run", "--rm", "--root", "--", PYTHON, "-c", script]).run();
    assert_eq!(output.stdout, "0o100640 0o100604\n");
}

#[test]
fn of_the_hosts_run_a_box_gets_links_and_disks_and_nothing_else() {
    for scene in Scene::everyone().filter(|_| can_act_as_root("of_the_hosts_run_a_box_gets_links_and_disks")) {
        let script = format!(
            "mount -t tmpfs -o mode=755 t /run; mkdir -p system/bin node/bin /run/media/ada/disk /run/shells /run/secrets
             cp /bin/echo system/bin/greet; cp /bin/echo node/bin/hail; ln -s $PWD/system /run/current; ln -s $PWD/node /run/shells/1
             echo sesame | tee /run/secrets/key >/run/token; mount -t tmpfs -o uid={} t /run/media/ada/disk
             PATH=$PATH:/run/current/bin:/run/shells/1/bin; cd /run/media/ada/disk
             box 'greet one >f; hail two >>f; ! grep -r sesame /run'; ls; user {1} diff b --json | grep -c path; user {1} commit b >&2; cat f",
            scene.uid,
            scene.binary.display()
        );
        assert_eq!(with_mounts(&scene, &script).stdout, "1\none\ntwo\n");
    }
}

#[test]
fn ssh_takes_what_roots_configuration_includes() {
    if !can_act_as_root("ssh_takes_what_roots_configuration_includes") {
        return;
    }
    let scene = Scene::user();
    let script = format!(
        "mount -t tmpfs -o mode=755 t /etc/ssh; mkdir /etc/ssh/more; echo 'Include more/*.conf' >/etc/ssh/ssh_config
         echo \"Include $PWD/policy\" >linked; ln -s $PWD/linked /etc/ssh/more/site.conf; echo 'ConnectTimeout 17' >policy
         (cat /etc/passwd; echo tester:x:{}:1::/:/bin/sh) >passwd; mount --bind passwd /etc/passwd
         user {1} run --box b --detach -- sleep 1000; box 'ssh -G nowhere.invalid | grep -i connecttimeout'
         echo 'ConnectTimeout 18' >policy; box 'until ssh -G nowhere.invalid | grep -i \"connecttimeout 18\"; do sleep 0.1; done'
         user {1} stop b; user {1} diff b --json",
        scene.uid,
        scene.binary.display()
    );
    assert_eq!(with_mounts(&scene, &script).stdout, "connecttimeout 17\nconnecttimeout 18\n[]\n");
}

#[test]
fn a_host_folder_is_renamed_with_all_that_it_holds() {
    for scene in Scene::everyone() {
        let make = "mkdir -p d/read-only/empty full/x; echo 1 >d/read-only/f; ln -s f d/link; mkfifo d/pipe; chmod 555 d/read-only";
        scene.host_sh(&format!("{make}; touch -d 2001-01-01 d d/read-only")).run();
        let list = |top: &str| format!("cd {top}; find . -printf '%p %y %m %T@ %l\\n' | sort");
        let rename = |to: &str| format!("{PYTHON} -c 'import os; os.rename(\"d\", \"{to}\")'");
        scene.sh("b", &rename("full")).status(1).run().says("not empty");
        let moved = scene
            .sh("b", &format!("{}; test \"$(ls -A | xargs)\" = full; {}", rename("full/x/moved"), list("full/x/moved")))
            .run();
        assert_eq!(moved.stdout, scene.host_sh(&list("d")).run().stdout);
    }
}

#[test]
fn as_root_a_host_files_links_stay_together_from_run_to_run() {
    if can_act_as_root("as_root_a_host_files_links_stay_together_from_run_to_run") {
        let scene = Scene::caller();
        scene.host_sh("echo 1 >a; ln a b").run();
        scene.sh("b", "echo 2 >>a").run();
        assert_eq!(scene.sh("b", "cat b").run().stdout, "1\n2\n");
    }
}

#[test]
fn other_peoples_folders_have_their_own_modes_and_still_refuse_the_user() {
    let scene = Scene::user();
    let script = "stat -c '%a %n' / /etc /usr /usr/local /var /etc/skel /etc/passwd; cp -r /etc/skel $0; stat -c %a $0
        for d in / /etc /var /usr/local; do test -w $d || echo closed; (mkdir $d/new; ln -s x $d/new; mv $0 $d) 2>&1 | grep -c denied; done";
    let native = scene.host_sh(script).arg("native").run().stdout;
    for options in [&[][..], &["--record"]] {
        let in_box =
            scene.sh_with("b", &[options, &["--rm"]].concat(), script).args(["copy", "/etc/skel"]).run().stdout;
        assert_eq!(in_box, native);
    }
}

#[test]
fn a_running_box_follows_what_lies_beside_a_mount() {
    let script = r#"mkdir usb; mount -t tmpfs t usb; echo 1 | tee edited >gone; own
        user "$CORDON" run --box b --detach -- sleep 1000
        user sh -c 'sed -i s/1/2/ edited; rm gone; mkdir -p new/deep; echo 3 >new/deep/f'
        box 'until [ "$(cat edited gone new/deep/f 2>/dev/null | xargs)" = "2 3" ]; do sleep 0.1; done; echo 4 >>edited'
        user "$CORDON" stop b; user "$CORDON" commit b; cat edited"#;
    let scene = Scene::user();
    assert_eq!(with_mounts(&scene, &format!("CORDON={}; {script}", scene.binary.display())).stdout, "2\n4\n");
}

#[test]
fn a_script_can_write_beneath_other_peoples_folders_outside_the_project() {
    let scene = Scene::user();
    // These are the caller's: root's, when the tests run as root.
    for directory in ["one/deep", "two/deep"] {
        std::fs::create_dir_all(scene.top.join(directory)).unwrap();
        scene.mkdir(scene.top.join(directory).join("mine"));
    }
    let script = "mkdir ../one/deep/mine/new; echo 2 >$OUT/f; ls ../one/deep/mine $OUT | xargs";
    scene.sh("b", script).env("OUT", scene.top.join("two/deep/mine")).run().shows("new").shows(": f");
    scene.cordon(["commit", "b"]).run().says("2 changes");
}

#[test]
fn a_pin_holds_what_is_mounted_in_it_and_hides_nothing_beside_it() {
    let script = r#"mkdir -p project/usb; mount -t tmpfs t project/usb; echo old | tee project/usb/f >beside; own
        user "$CORDON" create b --pin project; echo new | tee project/usb/f >beside
        box 'cat project/usb/f beside'"#;
    let scene = Scene::user();
    assert_eq!(with_mounts(&scene, &format!("CORDON={}; {script}", scene.binary.display())).stdout, "old\nnew\n");
}
