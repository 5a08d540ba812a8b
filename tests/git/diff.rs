//! How `diff` shows a repository, and its patches for git.

use cordon_testkit::Scene;

use crate::{host, repository, with_repository};

#[test]
fn a_repository_reads_as_commits_and_branches() {
    let scene = repository();
    host(&scene, "git branch old");
    let work = r#"git checkout -qb fix; echo x >>a; git commit -qam "$(printf 'Fix \033[2Jit')"; git tag v1; git branch -qD old
        git worktree add -q --detach ../tree; git gc -q; touch .git/hooks/pre-push .git/stash; git config core.pager less"#;
    scene.sh("b", work).run();
    let shown = scene.cordon(["diff", "b"]).run();
    for line in
        ["HEAD: on fix, was on main", "branch fix: created, 1 new commit", r"Fix \x1b[2Jit", "branch old: deleted"]
    {
        shown.shows(line);
    }
    shown
        .shows("tag v1: created")
        .shows("worktrees/tree/HEAD: at ")
        .shows("risk: git hook")
        .shows("risk: git config")
        .shows(".git/stash")
        .shows("work/a\n");
    assert!(!shown.stdout.contains("objects") && !shown.stdout.contains("branch main"), "{}", shown.stdout);
    scene.cordon(["diff", "b", "--all"]).run().shows(".git/objects/pack/pack-");
    assert_eq!(scene.changes("b")[".git/packed-refs"], "added");

    for (damage, why) in
        [("echo junk >.git/packed-refs", "git says"), ("ln -s /usr .git/refs/usr", "a link to elsewhere")]
    {
        scene.sh("b", damage).run();
        scene.cordon(["diff", "b"]).run().shows("its commits cannot be read").shows(why);
    }
}

#[test]
fn a_relative_patch_applies_with_git_wherever_it_is_made() {
    let start = "seq 9 | tee text gone mode kind 'with space' >moved; printf '\\0old' | tee binary >lost; ln -s text link; : >empty";
    let edit = r#"sed -i s/2/two/ text 'with space'; rm gone empty lost kind; chmod +x mode; mv moved there; ln -s text kind
        seq 99 | tr '\n' '\0' | tee binary >fresh; ln -sf mode link; : >blank; mkdir -p sub; printf 'x\r' >sub/f
        echo 1 >"$(printf 'odd\t"\377')"; git add -A"#;
    let look = r"find . -name .git -prune -o ! -type d -printf '%p %y %m %l\n' -type f -exec cksum {} \; | sort";
    for (options, directory) in [("", "."), ("--object-format=sha256", "sub")] {
        let scene = with_repository(Scene::user(), options);
        let place = scene.mkdir(directory);
        scene.host_sh(start).current_dir(&place).run();
        let wanted = scene.sh("b", &format!("touch ~/elsewhere; {edit}; {look}")).current_dir(&place).run().stdout;
        let patch = scene.cordon(["diff", "b", "--patch", "--relative"]).current_dir(&place).run();
        patch.shows("+++ b/text\n");
        scene.host("git").arg("apply").current_dir(&place).stdin(patch.bytes).run();
        assert_eq!(scene.host_sh(look).current_dir(&place).run().stdout, wanted);
    }
}
