//! How a recording that is contradicted is marked, and what is done where there can be no witness.

use cordon_testkit::{Scene, UNFAITHFUL};

use crate::{GUILTY, record, timeline, with_liar};

#[test]
fn the_mark_is_in_every_view_and_survives_an_export() {
    let scene = with_liar(Scene::user());
    record(&scene, &[], "./liar swap '<b>\x1b'").run().says(r"<b>\x1b").says("the true secret");
    scene.cordon(["timeline", "b"]).run().says("contradict").shows("CONTRADICTED").shows("the true secret");
    scene.cordon(["report", "b", "-o", "page"]).run();
    let page = scene.read("page");
    assert!(page.contains("<h1>The witnesses contradict this recording") && page.contains("the true secret"));
    assert!(!page.contains("/<b>") && !page.contains('\x1b'));

    scene.cordon(["report", "b"]).run().shows("The witnesses contradict the recording").shows("the true secret");
    let report = scene.cordon(["report", "b", "--json"]).json();
    assert!(report["contradicted"] == true && report["witnesses"][0]["text"] == GUILTY, "{report}");
    scene.cordon(["files", "b", "--to", "out"]).run().says("contradict");

    let mut said = timeline(&scene, "b", "witness");
    for options in [&[][..], &["--compact"]] {
        scene.cordon(["export", "b.1", "./sent"]).args(options).run();
        let name = scene.cordon(["import", "./sent"]).run().stdout;
        scene.cordon(["verify", "./sent"]).status(UNFAITHFUL).run().says("the true secret");
        said.iter_mut().for_each(|entry| entry["recording"] = name.trim().into());
        assert_eq!(timeline(&scene, name.trim(), "witness"), said);
    }
}

#[test]
fn where_the_kernels_counts_cannot_be_used_a_recording_is_strict() {
    let scene = Scene::caller();
    // An ordinary user cannot make a box once part of /proc is covered.
    if !scene.is_root() {
        return;
    }
    scene.write("cmdline", "ima_policy=tcb\n");
    let script = "mount --bind cmdline /proc/cmdline; exec \"$0\" run --box b --record -- date";
    scene
        .host("unshare")
        .args(["--mount", "sh", "-ec", script])
        .arg(&scene.binary)
        .run()
        .says("recording with --strict");
    let catalog = cordon_log::Catalog::in_state_directory(&scene.state);
    assert_eq!(catalog.get(&catalog.find("b").unwrap()).read().unwrap().header().agent, 0);
}
