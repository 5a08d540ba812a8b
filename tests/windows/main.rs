//! Windows programs, built with mingw and run by the real Wine.

mod isolation;
mod registry;
mod run;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::ops::Deref;

use cordon_testkit::{Cmd, Scene};

/// Prints an archive of a home with a prefix, and with the cache of fonts that Wine makes where the system has none.
/// Links in place of Wine's libraries take it from 700 MB to a few.
const PACK_A_PREFIX: &str = r#"
    wineboot -i >&2
    wineserver -w
    cd ~/.wine
    for library in /usr/lib/x86_64-linux-gnu/wine/x86_64-windows/*; do
        copy=drive_c/windows/system32/${library##*/}
        if [ -f "$copy" ]; then ln -sf "$library" "$copy"; fi
    done
    ln -sf /dev/ttyS0 dosdevices/com1
    tar -c -C ~ --exclude=./.wine/wineserver .
"#;

/// A scene whose user has a Wine prefix.
struct Wine(Scene);

impl Wine {
    fn new(scene: Scene) -> Self {
        scene.host_sh("tar -x --no-same-owner -C ~").stdin(Self::packed_prefix(&scene)).run();
        Self(scene)
    }

    /// Each test is a process of its own. The first makes the prefix, and keeps it with the build for the others.
    fn packed_prefix(scene: &Scene) -> Vec<u8> {
        let version = scene.host("dpkg-query").args(["-W", "-f", "${Version}", "wine"]).run().stdout;
        let path = format!("{}/wine-prefix-{version}.tar", env!("CARGO_TARGET_TMPDIR"));
        let mut kept = File::options().read(true).append(true).create(true).open(path).unwrap();
        kept.lock().unwrap();
        let mut archive = Vec::new();
        if kept.read_to_end(&mut archive).unwrap() == 0 {
            archive = Self(Scene::user()).host_sh(PACK_A_PREFIX).run().bytes;
            kept.write_all(&archive).unwrap();
        }
        archive
    }

    fn user() -> Self {
        Self::new(Scene::user())
    }

    /// Builds `programs/NAME.c` as `NAME.exe`, which like a download may not be executed.
    fn build(&self, name: &str) {
        let source = std::fs::read(format!("{}/tests/windows/programs/{name}.c", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let script = "x86_64-w64-mingw32-gcc -Wall -Werror -xc - -o $0.exe -lws2_32; chmod -x $0.exe";
        self.host_sh(script).arg(name).stdin(source).run();
    }

    fn fit(&self, command: Cmd) -> Cmd {
        command.env("WINEDEBUG", "-all").env("USER", "ada").env("TMPDIR", &self.top)
    }

    fn host_sh(&self, script: &str) -> Cmd {
        self.fit(self.0.host_sh(script))
    }

    /// Runs a script on the host, and waits for its Wine to end.
    fn on_host(&self, script: &str) -> String {
        self.host_sh(&format!("{script}\nwineserver -w")).run().stdout
    }

    fn cordon(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Cmd {
        self.fit(self.0.cordon(args))
    }

    fn sh(&self, name: &str, script: &str) -> Cmd {
        self.fit(self.0.sh(name, script))
    }

    /// Each change of a box, with home as `~`, and words for its verb and warnings.
    fn listed(&self, name: &str) -> BTreeMap<String, String> {
        let changes = self.cordon(["diff", name, "--json"]).json();
        let describe = |change: &cordon_testkit::Value| {
            let path = change["path"].as_str().unwrap().replace(self.home.to_str().unwrap(), "~");
            assert_eq!(change["kind"] == "registry", path.starts_with("HK"));
            let risky = if change["risk"].is_null() { "" } else { " risky" };
            let conflict = if change["conflict"] == true { " conflict" } else { "" };
            (path, format!("{}{risky}{conflict}", change["change"].as_str().unwrap()))
        };
        changes.as_array().unwrap().iter().map(describe).collect()
    }

    #[track_caller]
    fn assert_listed(&self, name: &str, expected: &[(&str, &str)]) {
        assert_eq!(self.listed(name), expected.iter().map(|&(path, words)| (path.into(), words.into())).collect());
    }
}

impl Deref for Wine {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.0
    }
}

impl Drop for Wine {
    fn drop(&mut self) {
        // This finds only the server of the scene's own prefix.
        let _ = self.host_sh("wineserver -k").into_command().output();
    }
}
