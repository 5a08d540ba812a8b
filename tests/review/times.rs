//! After a commit or an undo, make rebuilds what it must and no more.

use std::os::unix::fs::MetadataExt;

use cordon_testkit::Scene;

fn project() -> Scene {
    let scene = Scene::user();
    scene.write("Makefile", "program: a.o b.o\n\tcc -o $@ $^\n");
    scene.write("a.c", "int b(); int main() { return 1 + b(); }\n");
    scene.write("b.c", "int b() { return 10; }\n");
    scene
}

fn result(scene: &Scene) -> i32 {
    scene.host_sh("make -s; ./program").any_status().run().status
}

#[test]
fn what_the_host_built_meanwhile_is_rebuilt_and_again_after_an_undo() {
    let scene = project();
    scene.sh("b", "sed -i s/10/20/ b.c").run();
    assert_eq!(result(&scene), 11);
    scene.cordon(["commit", "b"]).run();
    assert_eq!(result(&scene), 21);
    scene.cordon(["undo"]).run();
    assert_eq!(result(&scene), 11);
    scene.cordon(["commit", "b"]).run();
    assert_eq!(result(&scene), 21);
}

#[test]
fn what_the_box_built_stays_up_to_date_and_a_time_set_on_purpose_is_kept() {
    let scene = project();
    scene.sh("b", "sed -i s/10/20/ b.c; make -s; touch -d @1000 past; touch -d @4000000000 future").run();
    scene.cordon(["commit", "b"]).run();
    scene.host("make").arg("-q").run();
    assert_eq!(["past", "future"].map(|name| scene.path(name).metadata().unwrap().mtime()), [1000, 4_000_000_000]);
}

#[test]
fn what_the_box_built_is_rebuilt_if_the_host_has_edited_its_source() {
    let scene = project();
    scene.sh("b", "make -s").run();
    scene.host_sh("sed -i s/10/20/ b.c").run();
    scene.cordon(["commit", "b"]).run();
    assert_eq!(result(&scene), 21);
}
