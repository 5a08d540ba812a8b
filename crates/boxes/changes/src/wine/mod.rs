//! Wine's prefixes: their registry is reviewed value by value, and what Wine does by itself is left out.

mod registry;
mod server;

use std::path::Path;

pub use self::registry::RegistryChange;
pub(crate) use self::registry::{Bases, HiveFile, Registries, is_hive};
pub use self::server::PrefixLock;
use crate::change::Change;
use crate::meta::Kind;

/// Whether Wine made a change only because a box is not the host: it has no serial or parallel port, and needs a server
/// of its own.
pub(crate) fn is_wines_own(change: &Change) -> bool {
    let is_numbered = |path: &Path, stem| {
        let number = path.file_name().and_then(|name| name.to_str()?.strip_prefix(stem));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let is_port = change.latest().meta.kind == Kind::Symlink
        && change.path.parent().is_some_and(|directory| directory.ends_with("dosdevices"))
        && ["com", "lpt"].into_iter().any(|stem| is_numbered(&change.path, stem))
        && change.host.iter().chain(&change.boxed).all(|it| it.target().is_ok_and(|to| to.starts_with("/dev")));
    let is_for_servers = |path: &Path| path.parent() == Some(Path::new("/tmp")) && is_numbered(path, ".wine-");
    is_port || change.path.starts_with("/tmp") && change.path.ancestors().any(is_for_servers)
}
