//! Running commands in a guest.

use cordon_testkit::Scene;

#[test]
fn streams_and_status_are_carried_faithfully() {
    for scene in Scene::everyone() {
        scene.machine("m").run();
        let bytes = Vec::from_iter((0..3_000_000u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 13) as u8));
        let done = scene.sh("m", "cat; echo complaint >&2; exit 7").stdin(bytes.clone()).status(7).run();
        assert!(done.bytes == bytes);
        assert_eq!(done.stderr, "complaint\n");
    }
}
