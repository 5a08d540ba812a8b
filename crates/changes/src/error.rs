use std::io;
use std::path::{Path, PathBuf};

use crate::escape;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", escape(path))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("the folders under {} are nested too deeply to review\nremove them from inside the box", escape(.0))]
    TooDeep(PathBuf),

    #[error("the box has too many changes to review\nremove some from inside the box")]
    TooMany,

    #[error("{} changed on the host during the commit, or was opened for writing", escape(.0))]
    Overtaken(PathBuf),

    #[error(
        "the box renamed {} to {}\ncommit the whole of the second, alone or with the first",
        escape(from),
        escape(to)
    )]
    SplitRename { from: PathBuf, to: PathBuf },

    #[error(
        "the box replaced {}, but on the host that is a mount or holds something hidden\ncommit the other paths by name",
        escape(.0)
    )]
    Shelters(PathBuf),

    #[error("{} is in the way of a confined program\nmove it, or commit that program without --confined", escape(.0))]
    InTheWay(PathBuf),

    #[error(
        "the box has since renamed {}, whose files it reads from the host\ncommit or remove the box first",
        escape(.0)
    )]
    RenamedSince(PathBuf),

    #[error("an earlier commit of it is unfinished\nany cordon command finishes it, once the cause is gone")]
    Unfinished,

    #[error("{} is damaged, or from a newer cordon\nupgrade cordon, or remove that file", escape(.0))]
    Damaged(PathBuf),
}

/// Says what was being done, and to which path, when the system refused.
pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}
