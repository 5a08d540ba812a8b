//! A plain commit of a box that has worked in a repository.

use cordon_testkit::{OWN_ERROR, Scene};

use crate::{host, repository, with_repository};

#[test]
fn only_what_is_staged_in_an_index_can_conflict() {
    let scene = repository();
    let refresh = "touch -d 2020-01-01 b; git status";
    scene.sh("looked", "touch -d 2021-01-01 a; git status").run();
    scene.sh("staged", "touch c; git add c").run();
    scene.sh("b", "echo x >>a; git commit -qam agent").run();
    host(&scene, refresh);
    scene.cordon(["commit", "b"]).run();
    assert_eq!(host(&scene, "git fsck; git status --short; git log -1 --format=%s"), "agent\n");
    assert!(!scene.changes("looked").contains_key(".git/index"));
    scene.cordon(["commit", "staged"]).status(OWN_ERROR).run().says("index changed on the host").says("--branch");
}

#[test]
fn no_part_of_a_repository_is_committed_without_what_it_needs() {
    for scene in Scene::everyone().map(|scene| with_repository(scene, "")) {
        scene.sh("b", "echo x >>a; git commit -qam agent; git worktree add -q tree; git init -q new").run();
        for part in [".git/refs", ".git/index", "tree", "new/.git/HEAD"] {
            scene.cordon(["commit", "b", part]).status(OWN_ERROR).run().says("might be left broken");
        }
        scene.cordon(["commit", "b", ".git/objects"]).run();
        scene.cordon(["commit", "b"]).run();
        assert_eq!(host(&scene, "git fsck; git -C new fsck; git -C tree log -1 --format=%s"), "agent\n");
    }
}

#[test]
fn not_even_force_commits_a_gc_that_the_host_has_overtaken_or_a_forged_object() {
    let scene = repository();
    host(&scene, "echo loose | git hash-object -w --stdin; touch .gitmodules; git add .; git commit -qm modules");
    scene.sh("gc", "git gc -q --prune=now").run();
    scene.sh("forged", &format!("mkdir -p .git/objects/00; echo junk >.git/objects/00/{}", "0".repeat(37) + "1")).run();
    host(&scene, "echo loose >c; git add c; git commit -qm mine");
    for name in ["gc", "forged"] {
        scene.cordon(["commit", name, "--force"]).status(OWN_ERROR).run().says("might be left broken");
    }
    scene.sh("b", "echo x >>a; git commit -qam agent; git gc -q").run();
    scene.cordon(["commit", "b"]).run();
    assert_eq!(host(&scene, "git fsck; git log -1 --format=%s"), "agent\n");
}
