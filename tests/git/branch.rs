//! `commit --branch`.

use cordon_testkit::{Cmd, OWN_ERROR, Scene};

use crate::{host, repository, with_repository};

fn branch(scene: &Scene, name: &str) -> Cmd {
    scene.cordon(["commit", "b", "--branch", name])
}

/// The subjects of a branch's commits that main lacks, and how its files differ from where it left main.
fn work_on(scene: &Scene, name: &str) -> String {
    host(
        scene,
        &format!("git fsck --no-dangling; git log --format=%s main..{name}; git diff --name-status main...{name}"),
    )
}

#[test]
fn a_running_boxs_work_arrives_beside_the_users_and_nothing_of_it_runs() {
    for scene in Scene::everyone().map(|scene| with_repository(scene, "")) {
        scene.cordon(["run", "--box", "b", "--detach", "--", "sleep", "999"]).run();
        let work = r#"sed -i 1s/.*/agent/ a; echo made >brief; git add .; git commit -qm agent; git gc -q; rm brief
            printf '#!/bin/sh\ntouch ~/ran\n' >run; chmod +x run; ln -s /etc/passwd link; echo 1 >"$(printf ':odd\n\377')"
            for hook in reference-transaction post-index-change; do cp run .git/hooks/$hook; done
            git config core.fsmonitor ./run; git config filter.x.clean ./run; echo '* filter=x' >.git/info/attributes"#;
        scene.sh("b", work).run();
        host(
            &scene,
            "sed -i 20s/.*/mine/ a; git commit -qam mine; git checkout -qb other; echo draft | tee -a b >notes",
        );
        branch(&scene, "work").arg("--dry-run").run().says("would make");
        branch(&scene, "work").run().says("1 new commit, and one more of 4 uncommitted files");
        let files = "A\t\":odd\\n\\377\"\nM\ta\nA\tlink\nA\trun\n";
        assert_eq!(work_on(&scene, "work"), format!("Uncommitted work of box b\nagent\n{files}"));
        let after = host(
            &scene,
            "git status --short; git merge -q --no-edit work >/dev/null; sed -n '1p;20p' a; ls ~; test -x run -a -L link",
        );
        assert_eq!(after, " M b\n?? notes\nagent\nmine\n");
        branch(&scene, "work").status(OWN_ERROR).run().says("already");
        branch(&scene, "other").arg("--force").status(OWN_ERROR).run();
    }
}

#[test]
fn what_is_ignored_hidden_or_another_repositorys_stays_off_the_branch() {
    let scene = repository();
    let start = "mkdir keys; echo sesame | tee keys/one secret >.env; echo '*.log' >.gitignore; git add keys secret .gitignore
        git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib; git -c protocol.file.allow=always submodule -q add ../lib
        git commit -qm more; mkdir -p ~/.config/git; echo '*.swp' >~/.config/git/ignore";
    host(&scene, start);
    let work =
        "echo more | tee -a secret .env a x.log y.swp forced.log lib/f >/dev/null; rm -r keys; git add -f forced.log
        git init -q nested; touch nested/f; git -C lib add f; git -C lib commit -qm $0";
    for (name, pin) in [("live", &[][..]), ("pinned", &["--pin", "."])] {
        scene.sh_with("b", &[&["--hide", "keys", "--hide", "secret"], pin].concat(), work).arg(name).run();
        branch(&scene, name).run().says("secret, since").says("lib, since it is a submodule").says("nested, since");
        assert_eq!(work_on(&scene, name), "Uncommitted work of box b\nM\ta\nA\tforced.log\n");
        branch(&scene, name).current_dir(scene.path("lib")).run().says("1 new commit;");
        scene.cordon(["rm", "b"]).run();
    }
    scene.sh("b", "git add -A; git commit -qm all").run();
    branch(&scene, "all").run().says(".env, which was hidden");
}

#[test]
fn uncommitted_work_never_undoes_what_the_host_has_committed_since() {
    let scene = repository();
    scene.sh("b", "sed -i 1s/.*/agent/ a").run();
    host(&scene, "sed -i 1s/.*/mine/ a; git commit -qam mine");
    branch(&scene, "earlier").run();
    assert_eq!(host(&scene, "git log --format=%s earlier"), "Uncommitted work of box b\nfirst\n");

    scene.sh("b", "touch c; git add c; git commit -qm agent").run();
    branch(&scene, "clash").status(OWN_ERROR).run().says("would undo");
    scene.sh("b", "seq 20 | sed 9s/.*/agent/ >a").run();
    branch(&scene, "merged").run();
    assert_eq!(host(&scene, "git show merged:a | sed -n '1p;9p'"), "mine\nagent\n");
}

#[test]
fn a_pinned_linked_worktree_keeps_its_branch_while_the_user_leaves_and_prunes_it() {
    let scene = with_repository(Scene::user(), "--object-format=sha256");
    host(&scene, "git worktree add -q ../tree -b topic; cd ../tree; touch c; git add c; git commit -qm topic");
    let tree = scene.top.join("tree");
    scene.cordon(["create", "b", "--pin", "."]).current_dir(&tree).run();
    host(
        &scene,
        "git -C ../tree checkout -qb next main; git branch -qD topic; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    let work = "git branch --show-current; echo 1 >>b; git commit -qam agent; rm c";
    scene.sh("b", work).current_dir(&tree).run().shows("topic");
    branch(&scene, "work").current_dir(&tree).run();
    assert_eq!(work_on(&scene, "work"), "Uncommitted work of box b\nagent\ntopic\nM\tb\n");
}

#[test]
fn shallow_sparse_and_unborn_repositories_get_branches_too() {
    let scene = repository();
    host(
        &scene,
        "mkdir d; touch d/f; git add d; git commit -qm second; git clone -q --depth 1 file://$PWD ../shallow; git init -q ../unborn",
    );
    let work = "cd ../shallow; git sparse-checkout set none; echo 1 >>b; git commit -qam agent; echo 2 >>a; cd ../unborn; touch f";
    scene.sh("b", work).run();
    let shown = [
        ("shallow", "Uncommitted work of box b\nagent\nsecond\na\nb\nd/f\n"),
        ("unborn", "Uncommitted work of box b\nf\n"),
    ];
    for (directory, shown) in shown {
        branch(&scene, "work").current_dir(scene.top.join(directory)).run();
        let look = format!("cd ../{directory}; git fsck; git log --format=%s work; git ls-tree -r --name-only work");
        assert_eq!(host(&scene, &look), shown);
    }
}

#[test]
fn a_file_that_git_would_filter_is_taken_only_as_the_box_has_staged_it() {
    let scene = repository();
    host(
        &scene,
        "git config filter.seal.clean 'tr a-z n-za-m'; echo '*.key filter=seal' >.gitattributes; git add .; git commit -qm rules",
    );
    scene.sh("b", "echo plain >a.key").run();
    branch(&scene, "work").status(OWN_ERROR).run().says("through a filter");
    scene.sh("b", "git add -A").run();
    branch(&scene, "work").run();
    assert_eq!(host(&scene, "git show work:a.key"), "cynva\n");
}

#[test]
fn forged_and_unsafe_history_is_refused_and_leaves_no_trace() {
    let scene = repository();
    host(&scene, "git init -q ~/private; echo sesame | git -C ~/private hash-object -w --stdin >../id");
    let commit = "git update-ref HEAD $(git commit-tree -p HEAD -m m $(git mktree --missing))";
    let attempts = [
        format!(r"printf '40000 tree %s\t.git\n' $(git rev-parse HEAD^{{tree}}) | {commit}"),
        format!(
            r"printf '100644 blob %s\tloot\n' $(cat ../id) | {commit}; echo ~/private/.git/objects >.git/objects/info/alternates"
        ),
        r"echo 1 >f; git add f; git commit -qm m; place() { git rev-parse $1 | sed 's,..,.git/objects/&/,'; }
            cp -f $(place HEAD:b) $(place HEAD:f)"
            .into(),
    ];
    let before = host(&scene, "find .git | sort");
    for attempt in attempts {
        scene.sh_with("b", &["--hide", "~/private"], &attempt).run();
        branch(&scene, "work").status(OWN_ERROR).run();
        scene.cordon(["rm", "b"]).run();
    }
    assert_eq!(host(&scene, "find .git | sort"), before);
}
