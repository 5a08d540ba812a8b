//! Each scanner, and the search for the culprit.

use cordon_testkit::{ALARM, OWN_ERROR, Scene, Value};

use crate::{LINUX_6_1, LINUX_6_12, alarms, assert_has, caught, evidence, guarded, policy, with_machine};

fn functions(alarm: &Value) -> Vec<&str> {
    let stack = alarm["culprit"]["stack"].as_array().unwrap_or_else(|| panic!("no culprit: {}", alarm["missing"]));
    stack.iter().filter_map(|frame| frame["function"].as_str()).collect()
}

/// What one of Volatility's plugins prints of a dump.
fn volatility(scene: &Scene, alarm: &Value, dump: &str, plugin: &str) -> String {
    let (vol, dump) = (scene.host(scene.cache().join("volatility/bin/vol")), evidence(alarm, dump));
    vol.args(["--quiet", "--offline", "-s"]).arg(dump.parent().unwrap()).arg("-f").arg(dump).arg(plugin).run().stdout
}

#[test]
fn a_changed_call_table_is_traced_to_its_function() {
    let scene = with_machine(LINUX_6_1);
    let alarm = caught(&scene, &["--record"], "/opt/prank.sh call");
    assert_eq!((&alarm["scanner"], &alarm["machine"]["check"]), (&"kernel".into(), &"tables".into()));
    assert_has(&alarm["summary"], "entry 184 of the system-call table");
    assert_has(&alarm["summary"], "to no_such_call [prank]");
    let stack = functions(&alarm);
    assert!(stack[0] == "change_call_table" && stack.contains(&"do_init_module"), "{stack:?}");
    scene.cordon(["report", "m"]).run().shows("in /usr/bin/kmod, pid").shows("#0 change_call_table in prank+0x");
}

#[test]
fn a_hidden_process_is_traced_and_replayed_though_the_logs_are_wiped() {
    let scene = with_machine(LINUX_6_12);
    // With so long an epoch, the guest gets as far as its output.
    let script = "/opt/prank.sh process; dmesg --clear; rm -rf /var/log/*; sync; echo wiped $(dmesg)";
    assert_eq!(guarded(&scene, &["--record", "--epoch", "1h"], script).status(ALARM).run().stdout, "");
    let alarm = &alarms(&scene, "m")[0];
    assert_has(&alarm["summary"], "is hidden from the task list");
    assert_eq!((functions(alarm)[0], &alarm["withheld"][0]["text"]), ("unlink_process", &"wiped\\n".into()));
    assert_eq!(scene.cordon(["replay", "m"]).run().stdout, "wiped\n");

    let tasks = volatility(&scene, alarm, "culprit.dump", "linux.pslist");
    assert!(tasks.contains("\tinsmod\t") && !tasks.contains(&format!("\t{0}\t{0}\t", alarm["pid"])), "{tasks}");
    let has_module = |dump| volatility(&scene, alarm, dump, "linux.lsmod").contains("prank");
    assert_eq!(["clean.dump", "alarm.dump"].map(has_module), [false, true]);
}

#[test]
fn an_overflow_is_traced_from_an_export_and_across_segments() {
    let scene = with_machine(LINUX_6_12);
    let options = ["--record", "--epoch", "1h", "--checkpoint-every", "1s"];
    assert_eq!(guarded(&scene, &options, "sleep 2; /opt/misuse overflow").status(ALARM).run().stdout, "");
    scene.cordon(["export", "m.1", "sent"]).run();
    let alarm = &alarms(&scene, "./sent")[0];
    assert_eq!(
        (&alarm["object"]["size"], &alarm["object"]["allocated_at"][0]["function"]),
        (&40.into(), &"make".into())
    );
    assert_eq!(functions(alarm)[..2], ["spoil", "main"]);
    assert_ne!(alarm["machine"]["clean"]["segment"], alarm["machine"]["culprit"]["segment"]);
}

#[test]
fn each_mark_on_either_kernel_is_found() {
    for scene in [LINUX_6_1, LINUX_6_12].map(with_machine) {
        for (act, summary) in [
            ("interrupt", "entry 224 of the interrupt table"),
            ("text", "code was changed at __"),
            ("module", "\"prank\" is hidden from the module list"),
        ] {
            assert_has(&caught(&scene, &[], &format!("/opt/prank.sh {act}"))["summary"], summary);
        }
    }
}

#[test]
fn a_module_is_found_even_if_it_has_gone_again() {
    let scene = with_machine(LINUX_6_12);
    let other = policy(&scene, "allow_modules = ['other']");
    assert_has(&caught(&scene, &other, "/opt/prank.sh nothing")["summary"], "\"prank\" was loaded");
    scene.cordon(["rm", "m"]).run();
    scene.machine("m").args(["--kernel", "vmlinuz", "--copy", "opt:/opt"]).run();
    assert_has(&caught(&scene, &["--epoch", "1h"], "/opt/prank.sh nothing; rmmod prank")["summary"], "has gone again");
}

#[test]
fn a_damaged_heap_is_found_however_its_process_goes_on_or_ends() {
    let scene = with_machine(LINUX_6_12);
    for (harm, summary) in [
        ("in-child", "overflow"),
        ("before-exec", "overflow"),
        ("before-crash", "overflow"),
        ("overflow 262137", "overflow"),
        ("after-free", "after free"),
        ("double-free", "double free"),
    ] {
        assert_has(&caught(&scene, &[], &format!("/opt/misuse {harm} >/dev/null"))["summary"], summary);
    }
}

#[test]
fn the_policy_is_enforced_or_refused() {
    let scene = Scene::user();
    scene.machine("m").run();
    let rules = policy(&scene, "forbid_programs = ['miner']\nforbid_output = ['swordfish']");
    let alarm = caught(&scene, &rules, "cp /bin/sleep /tmp/miner; /tmp/miner 600");
    assert_eq!((&alarm["scanner"], &alarm["program"]), (&"program".into(), &"/tmp/miner".into()));
    assert_eq!(caught(&scene, &[], "echo swordfish")["scanner"], "output");

    let by_hash = format!("forbid_programs = ['sha256:{}']", "0".repeat(64));
    for (rules, cause) in [(&*by_hash, "cannot be forbidden by hash"), ("yara = ['policy.toml']", "YARA")] {
        guarded(&scene, &policy(&scene, rules), "true").status(OWN_ERROR).run().says(cause);
    }
}
