//! What a box costs a Windows program.

use cordon_testkit::Scene;

use crate::figure::{Figure, alternate, seconds};
use crate::row::Row;

pub const ROWS: &[Row] =
    &[Row { name: "wine", about: "Windows programs in a box, against Wine on the host", runs: 7, measure }];

fn measure(runs: usize) -> Vec<Figure> {
    let scene = Scene::user();
    let sh = |script: &str| scene.host_sh(script).env("WINEDEBUG", "-all").env("TMPDIR", &scene.top);
    scene.write("files.c", include_str!("../programs/files.c"));
    sh("x86_64-w64-mingw32-gcc -O2 files.c -o files.exe; wineboot -i; wineserver -w").run();
    // A box has stopped its Wine and saved its registry by the time that it returns. The host's is let off that.
    let figure = |name: &str, command: &str| {
        let timed = |script: String, tidy| {
            let time = seconds(sh(&format!("{script} >/dev/null 2>&1")));
            sh(tidy).run();
            time
        };
        let boxed = || timed(format!("../cordon run --box b -- {command}"), "../cordon rm b");
        let native = || timed(command.into(), "wineserver -k || true; wineserver -w");
        Figure {
            name: name.into(),
            unit: "s",
            series: alternate(runs, &[("box", &boxed), ("host", &native)]),
            limit: Some(1.1),
        }
    };
    let cold = [figure("Wine's start-up", "wine cmd /c exit"), figure("files and registry", "wine files.exe")];

    sh("exec >/dev/null 2>&1; wineserver -p; wine cmd /c exit").run();
    sh("../cordon run -d --box warm -- sh -c 'wineserver -p; exec sleep 9999'").run();
    let figure = |name: &str, times: u32, command: &str| {
        let repeated = format!("sh -c 'for i in $(seq {times}); do {command}; done' >/dev/null 2>&1");
        let each = |script: &str| seconds(sh(script)) / f64::from(times);
        let boxed = || each(&format!("../cordon run --box warm -- {repeated}"));
        let series = alternate(runs, &[("box", &boxed), ("host", &|| each(&repeated))]);
        Figure { name: format!("{name}, with Wine running"), unit: "s", series, limit: Some(1.1) }
    };
    let warm =
        [figure("a program's start-up", 20, "wine cmd /c exit"), figure("files and registry", 1, "wine files.exe")];
    sh("wineserver -k").run();
    warm.into_iter().chain(cold).collect()
}
