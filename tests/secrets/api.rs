//! A user with a key, and a server for it.

use cordon_testkit::{Background, Cmd, Scene, until};

use crate::world::{far_away, in_world};

pub const KEY: &str = "sk-live/Zq81+xT0vbN4mK7wLp2RdY6hJc3=";
pub const PLACEHOLDER: &str = "cordon-secret-KEY-placeholder";

/// Defines `call`, which is curl with the box's variable as its credential.
const PRELUDE: &str = r#"call() { curl -sSm60 -H "Authorization: Bearer $KEY" "$@"; }"#;

pub struct Api {
    pub scene: Scene,
    server: Background,
}

pub fn with_api(body: impl FnOnce(&Api)) {
    in_world(|_| body(&Api::start(Scene::user())));
}

impl Api {
    pub fn start(scene: Scene) -> Self {
        let names = "subjectAltName=DNS:one.test,DNS:www.one.test,DNS:six.test,DNS:static.test";
        let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        scene.host_sh(&format!("{make} -subj /CN=api -addext {names} -keyout api.key -out api.crt")).run();
        scene.host_sh(&format!("{make} -subj /CN=other -keyout /dev/null -out other.crt")).run();
        // Not as the scene's user, who may not have low ports.
        let caller = Scene::caller();
        let node = caller.host("node").current_dir(&scene.work).args(["-e", include_str!("server.js")]);
        let server = far_away(|| node.spawn());
        until("the server is up", || server.stdout().contains("ready"));
        Self { scene, server }
    }

    /// cordon, for a user who has no key.
    pub fn keyless(&self, args: &[&str]) -> Cmd {
        self.scene.cordon(args).env("SSL_CERT_FILE", self.scene.path("api.crt"))
    }

    /// Runs a script in the box `name`, for a user who has no key.
    pub fn keyless_sh(&self, name: &str, options: &[&str], script: &str) -> Cmd {
        self.keyless(&["run", "--box", name]).args(options).args(["--", "sh", "-ec", &format!("{PRELUDE}\n{script}")])
    }

    /// Runs a script in the box `name`, whose key is for one.test.
    pub fn sh(&self, name: &str, options: &[&str], script: &str) -> Cmd {
        self.keyless_sh(name, &[&["--secret", "KEY@one.test"], options].concat(), script).env("KEY", KEY)
    }

    /// Waits until the server has had `count` requests. Each is `VERSION HOST CREDENTIALS`.
    #[track_caller]
    pub fn requests(&self, count: usize) -> Vec<String> {
        until("the server has logged the requests", || self.server.stdout().lines().count() > count);
        self.server.stdout().lines().skip(1).map(String::from).collect()
    }

    /// Fails if the key is in any file of the state directory, as it stands.
    #[track_caller]
    pub fn check_nothing_stored(&self) {
        let search = r#"find "$CORDON_HOME" -name work -prune -o -type f -exec grep -lF "$0" {} + || :"#;
        assert_eq!(self.scene.host_sh(search).arg(KEY).run().stdout, "");
    }
}
