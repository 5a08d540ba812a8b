//! What the proxy for keys costs a client of an API.

use cordon_testkit::Scene;

use crate::figure::{Figure, Series, alternate};
use crate::row::Row;

pub const ROWS: &[Row] =
    &[Row { name: "secret", about: "what --secret adds to a request and an event", runs: 5, measure }];

/// Runs its arguments in a network of their own, which has the server.
const WITH_SERVER: &str = r#"PATH=$PATH:/usr/sbin; ip link set lo up; ip address add 203.0.113.1 dev lo
    echo 203.0.113.1 api.test >hosts; mount --bind hosts /etc/hosts
    rm -f ready; mkfifo ready; python3 api.py serve >ready & trap "kill $!" EXIT; read -r _ <ready
    setpriv --ambient-caps=-all --inh-caps=-all "$@""#;

fn measure(runs: usize) -> Vec<Figure> {
    let scene = &Scene::user();
    scene.write("api.py", include_str!("../programs/api.py"));
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api.test";
    scene.host_sh(&format!("{make} -addext subjectAltName=DNS:api.test -keyout api.key -out api.crt")).run();
    let sample = |options: &[&str], column: usize| {
        let unshare = scene.host("unshare").args(["--map-current-user", "--keep-caps", "--net", "--mount"]);
        let cordon =
            unshare.args(["sh", "-ec", WITH_SERVER, "sh"]).arg(&scene.binary).args(["run", "--rm"]).args(options);
        let call = cordon.args(["--", "python3", "api.py", "call"]).env("SSL_CERT_FILE", scene.path("api.crt"));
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
