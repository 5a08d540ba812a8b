//! A user, and a server that stands in for the public hosts.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cordon_testkit::{Background, Cmd, Scene, Value, until};

use crate::world::{far_away, in_world};

const HOSTS: [&str; 12] = [
    "api.anthropic.com",
    "api.openai.com",
    "deb.debian.org",
    "files.pythonhosted.org",
    "generativelanguage.googleapis.com",
    "index.crates.io",
    "loot.example.net",
    "proxy.golang.org",
    "pypi.org",
    "registry.npmjs.org",
    "repo.maven.apache.org",
    "static.crates.io",
];

pub struct Internet {
    pub scene: Scene,
    /// Where the server keeps its files, which is no part of the project.
    pub root: PathBuf,
    server: Background,
}

pub fn with_internet(scene: fn() -> Scene, body: impl FnOnce(&Internet)) {
    in_world(|_| body(&Internet::start(scene())));
}

/// A program that `scripts/test agents` has installed. The scene's user may not be able to reach the cache, so all that
/// was installed is mounted in the scene.
pub fn installed(scene: &Scene, program: &str) -> PathBuf {
    let cache = std::env::var_os("CORDON_CACHE").expect("run this by `scripts/test agents`");
    let place = scene.mkdir(scene.top.join("installed"));
    rustix::mount::mount_bind(PathBuf::from(cache).join("agents"), &place).unwrap();
    place.join(program)
}

impl Internet {
    fn start(scene: Scene) -> Self {
        // In this namespace, that is a file of the test's.
        std::fs::write("/etc/hosts", format!("127.0.0.1 localhost\n203.0.113.10 {}\n", HOSTS.join(" "))).unwrap();
        let (root, names) = (scene.mkdir(scene.top.join("server")), HOSTS.map(|host| format!("DNS:{host}")).join(","));
        let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let certify = format!(
            "{make} -subj /CN=authority -addext keyUsage=keyCertSign -keyout ca.key -out ca.crt
            {make} -subj /CN=site -CA ca.crt -CAkey ca.key -keyout site.key -out site.crt \
                -addext subjectAltName={names} -addext basicConstraints=CA:false"
        );
        scene.host_sh(&certify).current_dir(&root).run();
        // Not as the scene's user, who may not have low ports.
        let caller = Scene::caller();
        let python = caller.host("/usr/bin/python3").current_dir(&root).args(["-Ic", include_str!("server.py")]);
        let server = far_away(|| python.spawn());
        until("the server is up", || server.stdout().contains("ready"));
        Self { scene, root, server }
    }

    /// Runs a script on the host, in the folder whose `HOST/PATH` the server gives out.
    pub fn publish(&self, script: &str) {
        self.scene.host_sh(script).current_dir(self.scene.mkdir(self.root.join("sites"))).run();
    }

    /// Runs a command in the box `b`.
    pub fn run(&self, options: &[&str], argv: &[impl AsRef<OsStr>]) -> Cmd {
        self.trusting(self.scene.cordon(["run", "--box", "b"]).args(options).arg("--").args(argv))
    }

    /// Has a command trust the server's authority.
    pub fn trusting(&self, command: Cmd) -> Cmd {
        let trust = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "npm_config_cafile", "PIP_CERT", "CARGO_HTTP_CAINFO"];
        trust.iter().fold(command, |command, name| command.env(name, self.root.join("ca.crt")))
    }

    /// Each is `METHOD HOST PATH CREDENTIAL`.
    pub fn requests(&self) -> Vec<String> {
        self.server.stdout().lines().skip(1).map(String::from).collect()
    }

    pub fn summary(&self) -> Value {
        self.scene.cordon(["report", "b", "--json"]).json()["summary"].take()
    }

    /// The box's changes that are not in any of these files or folders, which are the project's unless absolute.
    pub fn changes_besides(&self, expected: &[&str]) -> Vec<String> {
        let listed = self.scene.cordon(["diff", "b", "--json"]).json();
        let paths = listed.as_array().unwrap().iter().map(|change| change["path"].as_str().unwrap());
        let is_expected = |path: &str| expected.iter().any(|it| Path::new(path).starts_with(self.scene.path(it)));
        paths.filter(|path| !is_expected(path)).map(String::from).collect()
    }
}

impl Drop for Internet {
    fn drop(&mut self) {
        // The scene removes all that is in it. This fails if nothing was mounted.
        let _ = rustix::mount::unmount(self.scene.top.join("installed"), rustix::mount::UnmountFlags::DETACH);
    }
}
