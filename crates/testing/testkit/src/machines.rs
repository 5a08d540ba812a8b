//! What a scene needs for machines. The default guest takes a minute to build, so all scenes share the caller's.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::getuid;

use crate::{Cmd, Scene};

const BUILDING: Duration = Duration::from_secs(900);

impl Scene {
    /// `cordon create NAME --machine`, to which more options can be added.
    pub fn machine(&self, name: &str) -> Cmd {
        if !self.cache().exists() && self.uid != getuid().as_raw() {
            // This user has no subordinate ids to build the guest with.
            let caller = Self::caller();
            caller.machine("first").run();
            let script = r#"cp -a "$1"/debian-*/ "$2" && chown -R "$3" "$2""#;
            let copy = caller.host_sh(script).arg("sh").args([caller.cache(), self.mkdir(self.cache())]);
            copy.arg(format!("{}:{}", self.uid, self.gid)).run();
        }
        self.cordon(["create", name, "--machine"]).timeout(BUILDING)
    }

    /// `$CORDON_CACHE`. The caller's is by default in cargo's target folder.
    pub fn cache(&self) -> PathBuf {
        if self.uid != getuid().as_raw() {
            return self.top.join("cache");
        }
        std::env::var_os("CORDON_CACHE").map(PathBuf::from).unwrap_or_else(|| {
            let program = std::env::current_exe().expect("the path of this program");
            let target = program.ancestors().find(|folder| folder.join("CACHEDIR.TAG").exists());
            target.unwrap_or(&self.top).join("cache")
        })
    }

    pub(crate) fn machine_variables(&self) -> impl Iterator<Item = (&'static str, OsString)> {
        let inherited = ["CORDON_QEMU", "CORDON_MIRROR", "http_proxy", "https_proxy"].into_iter();
        let inherited = inherited.filter_map(|name| Some((name, std::env::var_os(name)?)));
        inherited.chain([("CORDON_CACHE", self.cache().into())])
    }
}
