//! Every combination of the options that change how a command is run.

use cordon_testkit::{Scene, is_thorough, until};

const OPTIONS: [&str; 6] = ["--record", "--guard", "--variants=2", "--net", "--root", "--detach"];

#[test]
fn they_all_work_together() {
    let scene = Scene::user();
    // Those with an even number of options have every combination of any five.
    for chosen in (0..1_u32 << OPTIONS.len()).filter(|chosen| is_thorough() || chosen.count_ones() % 2 == 0) {
        let options = (0..).zip(OPTIONS).filter(|(bit, _)| chosen >> bit & 1 == 1).map(|(_, option)| option);
        let (options, name) = (Vec::from_iter(options), format!("b{chosen}"));
        let has = |option| options.contains(&option);
        let mut printed = scene.sh_with(&name, &options, "id -u | tee made").run().stdout;
        if has("--detach") {
            let is_stopped = |it: &cordon_testkit::Value| it["state"] == "stopped";
            until("it ends", || is_stopped(&scene.cordon(["ls", "--json"]).json()["boxes"][0]));
            printed = scene.cordon(["logs", &name]).run().stdout;
        }
        let uid = format!("{}\n", if has("--root") { 0 } else { scene.uid });
        assert!(printed.starts_with(&uid), "{options:?}: {printed}");
        assert_eq!(Vec::from_iter(scene.changes(&name).into_values()), ["added"], "{options:?}");
        if has("--record") {
            assert_eq!(scene.cordon(["replay", &name]).run().stdout, uid, "{options:?}");
        }
        scene.cordon(["rm", &name]).run();
    }
}
