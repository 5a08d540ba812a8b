//! A box's work in git repositories, tried from outside with the real git.

mod branch;
mod commit;
mod diff;

use cordon_testkit::Scene;

/// Makes the working directory a repository, with the 20 lines of `a` and the one of `b` on main.
fn with_repository(scene: Scene, options: &str) -> Scene {
    scene.write(scene.home.join(".gitconfig"), "[user]\nname = t\nemail = t@example.invalid\n");
    host(&scene, &format!("git init -qb main {options}; seq 20 >a; echo b >b; git add .; git commit -qm first"));
    scene
}

fn repository() -> Scene {
    with_repository(Scene::user(), "")
}

#[track_caller]
fn host(scene: &Scene, script: &str) -> String {
    scene.host_sh(script).run().stdout
}
