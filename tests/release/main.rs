//! What a release promises: its packages, its manual, its interface, and that what it stored stays readable.

mod architecture;
mod combinations;
mod interface;
mod manual;
mod package;
mod stored;

use std::path::{Path, PathBuf};

use cordon_testkit::Scene;

fn project(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Copies a file of the project's, which may be closed to the scene's user, to `name`.
fn bring(scene: &Scene, path: impl AsRef<Path>, name: &str) {
    scene.write(name, std::fs::read(project(path)).unwrap());
}
