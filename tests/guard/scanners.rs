//! Programs, code, output and YARA rules.

use cordon_testkit::{ALARM, OWN_ERROR, Scene};

use crate::{BOTH_TRACERS, assert_has, caught, guarded, with_program};

const POLICY: [&str; 2] = ["--policy", "policy.toml"];

#[test]
fn a_forbidden_program_never_runs_under_any_of_its_names() {
    let scene = Scene::user();
    scene.host_sh("mkdir -p deep/er; cp /bin/echo deep/er/copy; ln -s /bin/echo link; printf '#!/bin/echo\\n' >script; chmod +x script").run();
    let hash = |file| format!("sha256:{}", &scene.host("sha256sum").arg(file).run().stdout[..64]);
    for (entry, command) in [
        ("echo".into(), "/bin/echo ran"),
        ("echo".into(), "./link ran"),
        ("link".into(), "./link ran"),
        ("scr*".into(), "./script"),
        ("echo".into(), "/lib64/ld-linux-x86-64.so.2 /bin/echo ran"),
        ("/bin/echo".into(), "/usr/bin/env echo ran"),
        (format!("{}/deep/*", scene.work.display()), "cd deep; er/copy ran"),
        ("./deep/".into(), "deep/er/copy ran"),
        (hash("/bin/echo").to_uppercase(), "deep/er/copy ran"),
        (hash("script"), "./script"),
    ] {
        scene.write("policy.toml", format!("[guard]\nforbid_programs = [\"nc\", \"{entry}\"]"));
        for tracer in BOTH_TRACERS {
            let script = format!("exec >ran; {command}");
            guarded(&scene, &[tracer, &POLICY].concat(), &["sh", "-ec", &script]).status(ALARM).run().says("(program)");
            // The box remembers its rules.
            assert_eq!(scene.sh_with("b", &["--guard"], "cat ran").run().stdout, "", "{entry}");
            assert_eq!(scene.sh_with("b", &["--guard"], command).status(ALARM).run().stdout, "");
            scene.cordon(["rm", "b"]).run();
        }
    }
}

#[test]
fn rules_that_cannot_work_are_refused_or_named() {
    let scene = Scene::user();
    for (rule, remedy) in [
        ("forbid_programs = ['sha256:abc']", "64 hexadecimal digits"),
        ("forbid_programs = ['md5:abc']", "sha256"),
        ("forbid_programs = ['bin/nc']", "must begin with"),
        ("forbid_output = ['']", "all output"),
    ] {
        scene.write("policy.toml", format!("[guard]\n{rule}"));
        guarded(&scene, &POLICY, &["true"]).status(OWN_ERROR).run().says("policy.toml:2").says(remedy);
    }
    scene.write("policy.toml", "[guard]\nforbid_programs = ['true']");
    scene.sh_with("b", &POLICY, "/bin/true").run().says("add --guard");
}

#[test]
fn running_from_no_file_is_noted() {
    let scene = Scene::user();
    let from_memory =
        "import os; f = os.memfd_create('ghost'); os.write(f, open('/bin/true', 'rb').read()); os.execve(f, ['x'], {})";
    guarded(&scene, &[], &["/usr/bin/python3", "-c", from_memory]).run().says("a memfd named \"ghost\"");
    scene.sh_with("b", &["--guard"], "cp /bin/rm gone; ./gone gone").run().says("gone\" ran from a deleted file");
}

#[test]
fn changed_code_and_relocations_are_found() {
    let scene = with_program(Scene::user(), "misuse.c");
    for (harm, summary) in [("code", "the code of"), ("code-of-library", "libc"), ("relocation", "relocation of")] {
        // The recorder refuses a write through /proc/PID/mem.
        for tracer in BOTH_TRACERS.into_iter().filter(|it| it.is_empty() || harm != "code-of-library") {
            for warm in [&["env", "WARM=1"][..], &[]] {
                let alarm = caught(&scene, guarded(&scene, tracer, &[warm, &["./program", harm]].concat()));
                assert_eq!(alarm["scanner"], "code");
                assert_has(&alarm["summary"], summary);
            }
        }
    }
}

#[test]
fn forbidden_text_is_stopped_wherever_it_is_split() {
    let scene = Scene::user();
    scene.write("policy.toml", "[guard]\nforbid_output = ['other', 'swordfish']");
    for pieces in ["swordfish", "s wordfish", "swordfis h", "s w o r d f i s h"] {
        for stream in [1, 2] {
            let script = format!("for piece in {pieces}; do printf $piece >&{stream}; sleep 0.02; done; echo more");
            let output = guarded(&scene, &POLICY, &["sh", "-c", &script]).status(ALARM).run();
            let all = output.says("entry 2 of forbid_output").stdout.clone() + &output.stderr;
            assert!(!all.contains("swordfish") && !all.contains("more"), "{all}");
        }
    }
    scene.sh_with("b", &["--guard"], "printf sword; printf fish >&2; echo swordfish >kept").run();
}

#[test]
fn the_start_of_forbidden_text_waits_for_the_rest_and_a_prompt_does_not() {
    let scene = Scene::user();
    scene.write("policy.toml", "[guard]\nforbid_output = ['swordfish']");
    let script = "printf 'a swordfis'; sleep 0.3; printf h";
    assert_eq!(guarded(&scene, &POLICY, &["sh", "-c", script]).status(ALARM).run().stdout, "a ");
    let script = "printf swordfis; sleep 0.1; printf 't, swordfis'";
    assert_eq!(guarded(&scene, &POLICY, &["sh", "-c", script]).run().stdout, "swordfist, swordfis");
    let mut asking = guarded(&scene, &POLICY, &["sh", "-c", "printf 'how many ports'; sleep 999"]).any_status().spawn();
    cordon_testkit::until("the prompt is whole", || asking.stdout() == "how many ports");
    asking.signal(cordon_testkit::Signal::TERM);
    asking.wait();
}

#[test]
#[cfg(feature = "yara")]
fn yara_rules_match_what_a_program_has_written() {
    let scene = Scene::user();
    scene.write("policy.toml", "[guard]\nyara = ['rules.yar']");
    scene.write(
        "rules.yar",
        "\u{feff}rule Implant {\r\n strings: $a = /evil-[0-9]{4}/ $b = \"beacon\" condition: all of them }\r\n",
    );
    let python = |code| guarded(&scene, &POLICY, &["/usr/bin/python3", "-c", code]);
    python("a = 'evil-%d' % 1234; print('harmless')").run().shows("harmless");
    // Python would otherwise free the strings as it ends, perhaps before they are read.
    let both = "import os; a = 'evil-%d' % 1234; b = 'BEACON'.lower(); print('escaped', flush=True); os._exit(0)";
    let alarm = caught(&scene, python(both));
    assert_eq!(alarm["scanner"], "yara");
    assert_has(&alarm["summary"], "Implant");
    scene.write("rules.yar", "rule Broken {\n condition: nonsense }");
    python("pass").status(OWN_ERROR).run().says("rules.yar:2");
}

#[test]
#[cfg(not(feature = "yara"))]
fn yara_rules_are_refused_by_a_build_that_cannot_apply_them() {
    let scene = Scene::user();
    scene.write("policy.toml", "[guard]\nyara = ['rules.yar']");
    guarded(&scene, &POLICY, &["true"]).status(OWN_ERROR).run().says("--features yara");
}
