//! Lies about files, and about how much was read.

use cordon_testkit::{Scene, UNFAITHFUL, json, until};

use crate::{GUILTY, INNOCENT, caught, confirmed, record, timeline, with_liar};

#[test]
fn an_unlogged_read_is_counted_in_any_thread_or_child_and_before_an_exec() {
    for scene in Scene::everyone().map(with_liar) {
        for then in ["", "thread", "child", "exec"] {
            let [reads] = caught(&scene, &record(&scene, &[], &format!("./liar read 1 {then}")).run(), ["reads"]);
            assert_eq!(reads["seen"].as_u64().unwrap() - reads["logged"].as_u64().unwrap(), 16);
        }
    }
}

#[test]
fn an_unlogged_write_is_shown_even_if_the_file_is_removed_or_emptied() {
    for scene in Scene::everyone().map(with_liar) {
        for then in ["", "remove", "empty"] {
            let run = record(&scene, &[], &format!("./liar write loot {then}")).run();
            let [file, _] = caught(&scene, &run, ["file", "writes"]);
            assert_eq!([&file["seen"], &file["logged"], &file["text"]], [&json!(48), &json!(32), &json!(GUILTY)]);
            assert!(file["path"].as_str().unwrap().starts_with(scene.path("loot").to_str().unwrap()));
        }
    }
}

#[test]
fn a_forgery_that_satisfies_the_kernels_counts_is_shown_by_the_file() {
    for scene in Scene::everyone().map(with_liar) {
        scene.write("large", INNOCENT.repeat(10_000));
        for (lie, offset) in
            [("swap new", 48), ("swap /dev/shm/new", 48), ("cover large", 0), ("cover 3 3>>large", 160_000)]
        {
            let [file] = caught(&scene, &record(&scene, &[], &format!("./liar {lie}")).run(), ["file"]);
            assert_eq!(file["offset"], offset);
            assert!(file["text"].as_str().unwrap().starts_with(GUILTY));
        }
    }
}

#[test]
fn a_replay_must_make_the_bytes_that_the_witnesses_saw() {
    let scene = with_liar(Scene::user());
    for lie in ["twin loot", "twin 1", "map loot"] {
        record(&scene, &[], &format!("./liar {lie}")).run();
        scene.cordon(["verify", "b"]).status(UNFAITHFUL).run().says("other data than they saw");
    }
    scene.cordon(["files", "b.1", "--to", "out"]).status(UNFAITHFUL).run().says("other data than they saw");
    scene.cordon(["replay", "b.2"]).status(UNFAITHFUL).run().says("other data than they saw");
}

#[test]
fn no_name_is_made_and_no_mode_is_changed_unlogged() {
    let scene = with_liar(Scene::user());
    confirmed(&scene, &record(&scene, &[], "./liar names 1").run());
    let paths = timeline(&scene, "b", "write,chmod").into_iter().map(|entry| entry["path"].clone());
    assert_eq!(Vec::from_iter(paths), ["made", "folder", "link", "secret"].map(|name| json!(scene.path(name))));
}

#[test]
fn a_file_that_is_made_or_given_a_mode_unlogged_is_found_out() {
    let scene = with_liar(Scene::user());
    for then in ["", "child", "exec"] {
        let run = record(&scene, &[], &format!("./liar create 1 {then}; rm made")).run();
        let [change, ..] = caught(&scene, &run, ["change", "writes", "file"]);
        assert_eq!((&change["path"], &change["text"]), (&json!(scene.path("made")), &json!(GUILTY)));
    }
    let [change] = caught(&scene, &record(&scene, &[], "./liar chmod loot").run(), ["change"]);
    assert_eq!(change["path"], json!(scene.path("loot")));
}

#[test]
fn the_agent_can_make_only_plain_files_and_change_only_those_that_it_may_write() {
    let scene = with_liar(Scene::user());
    let run = record(&scene, &[], "ln -s . way; ./liar beyond loot; stat -c %a secret loot; ls").run();
    assert_eq!(run.stdout, "644\n600\nliar\nloot\nsecret\nway\n");
    confirmed(&scene, &run);
}

#[test]
fn a_run_that_is_killed_is_judged_all_the_same() {
    let scene = with_liar(Scene::user());
    let mut run = scene.sh_with("b", &["--record"], "exec ./liar swap loot hang").spawn();
    until("it has lied", || run.stdout().contains("done"));
    run.signal(cordon_testkit::Signal::KILL);
    until("the box has stopped", || scene.cordon(["ls", "--json"]).json()["boxes"][0]["state"] == "stopped");
    scene.cordon(["verify", "b"]).status(UNFAITHFUL).run().says("contradict").says("the true secret");
}

#[test]
fn being_killed_in_the_agent_excuses_only_one_call() {
    let scene = with_liar(Scene::user());
    let script =
        "touch loot; ./liar flood loot & until [ $(stat -c %s loot) -gt 99 ]; do sleep 0.01; done; kill -9 $!; wait";
    record(&scene, &[], script).run().says("its witnesses contradict it").says("the kernel counted");
}

#[test]
fn a_programs_own_filter_holds_at_the_agents_instruction() {
    let scene = with_liar(Scene::user());
    confirmed(&scene, &record(&scene, &[], "./liar confine 1").run());
}
