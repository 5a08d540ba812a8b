//! The first line of a message is the cause; a second line is the remedy.

use std::io::{self, ErrorKind};

use super::Publish;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot publish {port}: {cause}\n{}", remedy(cause))]
    Publish { port: Publish, cause: io::Error },
    #[error("outbound network needs the program passt\ninstall it, as with `apt install passt`")]
    NoPasst,
    #[error("passt did not start: {0}\ncheck that the host has a network, or run without --net and --allow")]
    Passt(String),
    #[error("cannot {action}: {cause}")]
    Io { action: &'static str, cause: io::Error },
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::AddrInUse => "choose another host port, or another host address, as in -p 127.0.0.2:8080:80",
        ErrorKind::PermissionDenied => {
            "only root may use so low a port on the host: choose one from 1024, as in -p 8080:80"
        }
        _ => "choose an address that this host has",
    }
}

pub(super) trait Context<T> {
    fn cannot(self, action: &'static str) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn cannot(self, action: &'static str) -> Result<T> {
        self.map_err(|cause| Error::Io { action, cause })
    }
}
