//! An HTTPS server under public names, in a network of the benchmark's own.

use cordon_testkit::{Cmd, Scene};

const WITH_SERVER: &str = r#"PATH=$PATH:/usr/sbin; ip link set lo up; ip address add 203.0.113.1 dev lo
    mount --bind hosts /etc/hosts
    rm -f ready; mkfifo ready; python3 server.py serve >ready & trap "kill $!" EXIT; read -r _ <ready
    setpriv --ambient-caps=-all --inh-caps=-all "$@""#;

/// `server` is a Python program. Given `serve`, it must listen with `site.crt` and `site.key`, and then print a line.
pub fn prepare(scene: &Scene, server: &str, names: &[&str]) {
    scene.write("server.py", server);
    scene.write("hosts", format!("203.0.113.1 {}\n", names.join(" ")));
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site";
    let names = names.join(",DNS:");
    scene.host_sh(&format!("{make} -addext subjectAltName=DNS:{names} -keyout site.key -out site.crt")).run();
}

/// Runs the arguments that are added to it, beside the server and trusting it.
pub fn beside(scene: &Scene) -> Cmd {
    let unshare = scene.host("unshare").args(["--map-current-user", "--keep-caps", "--net", "--mount"]);
    let trust = |command: Cmd, name| command.env(name, scene.path("site.crt"));
    ["SSL_CERT_FILE", "PIP_CERT", "npm_config_cafile"]
        .into_iter()
        .fold(unshare.args(["sh", "-ec", WITH_SERVER, "sh"]), trust)
}
