//! The library, with a page that the test controls.

use std::process::Command;

use crate::{PROJECT, compile, installed, succeed};

#[test]
fn a_reset_at_any_instruction_splits_only_plain_code() {
    let scene = installed();
    let seed = std::env::var("SEED").unwrap_or("1".into());
    let tried = scene.host(compile(&scene, "every_point.c", "-fgnu-tm")).arg(seed).run().stdout;
    assert_eq!(tried.lines().count(), 6);
    for line in tried.lines() {
        let [kind, instructions, wrong] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        assert!(instructions.parse::<u32>().unwrap() > 10, "{tried}");
        assert_eq!(wrong == "0", kind != "plain", "{tried}");
    }
}

#[test]
fn a_transaction_undoes_an_increment_of_every_type() {
    let scene = installed();
    for flags in ["-fgnu-tm -O0", "-fgnu-tm", "-fgnu-tm -static"] {
        assert_eq!(scene.host(compile(&scene, "increments.c", flags)).run().stdout, "1 1 1 1 1 1 1 1\n", "{flags}");
    }
}

#[test]
fn the_shared_and_static_libraries_keep_the_headers_promises() {
    let scene = installed();
    for flags in ["", "-static"] {
        let program = compile(&scene, "promises.c", flags);
        for promise in ["no_calls", "bounded", "forks", "threads", "watch", "no_source"] {
            scene.host(&program).arg(promise).run();
        }
    }
}

#[test]
fn the_examples_in_the_docs_build_and_run() {
    let scene = installed();
    let docs = std::fs::read_to_string(format!("{PROJECT}/docs/reset.md")).unwrap();
    let blocks = |language| docs.split("```").filter_map(move |block| block.strip_prefix(language));
    let mut programs = Vec::new();
    for (number, example) in blocks("c\n").enumerate() {
        programs.push(compile(&scene, scene.write(format!("example{number}.c"), example), "-fgnu-tm"));
    }
    scene.write("rust/src/main.rs", blocks("rust\n").next().unwrap());
    let dependency = format!("cordon-reset = {{ path = '{PROJECT}/crates/reset' }}");
    let manifest = format!("[package]\nname = 'example'\nedition = '2024'\n[dependencies]\n{dependency}\n");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--offline", "--manifest-path"]).arg(scene.write("rust/Cargo.toml", manifest));
    succeed(cargo.arg("--target-dir").arg(scene.path("built")));
    programs.push(scene.path("built/debug/example"));

    assert_eq!(programs.len(), 3);
    for program in programs {
        scene.host(&program).env("CORDON_RESET_PAGE", "page").run().shows("ticket 1");
        assert_eq!(scene.host(&program).env("CORDON_RESET_PAGE", "missing").status(1).run().stdout, "");
    }
}
