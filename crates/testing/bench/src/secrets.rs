//! What the proxy for keys costs a client of an API.

use cordon_testkit::Scene;

use crate::figure::{Figure, Series, alternate};
use crate::row::Row;
use crate::site;

pub const ROWS: &[Row] =
    &[Row { name: "secret", about: "what --secret adds to a request and an event", runs: 5, measure }];

fn measure(runs: usize) -> Vec<Figure> {
    let scene = &Scene::user();
    site::prepare(scene, include_str!("../programs/api.py"), &["api.test"]);
    let sample = |options: &[&str], column: usize| {
        let cordon = site::beside(scene).arg(&scene.binary).args(["run", "--rm"]).args(options);
        let call = cordon.args(["--", "python3", "server.py", "call"]);
        let printed = call.env("KEY", "sk-0a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P").run().stdout;
        printed.split_whitespace().nth(column).and_then(|it| it.parse().ok()).expect("a time")
    };
    let figure = |(column, name)| {
        let through = || sample(&["--secret", "KEY@api.test"], column);
        let direct = || sample(&["--allow", "api.test", "--env", "KEY"], column);
        let both = alternate(runs, &[("secret", &through), ("box", &direct)]);
        let added = both[0].samples.iter().zip(&both[1].samples).map(|(through, direct)| through - direct).collect();
        let series = vec![Series { name: "secret", samples: added }];
        Figure { name: format!("secret: {name}"), unit: "ms more", series, limit: Some(2.0) }
    };
    ["a request on an open connection", "a streamed event"].into_iter().enumerate().map(figure).collect()
}
