//! What a box has tried to reach, and was kept from.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Refusal {
    /// A name as the box spelt it, which must be escaped before it is shown, or else an address.
    pub host: String,
    /// A question to the name server has none, and nor has a ping.
    pub port: Option<u16>,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    NotAllowed,
    Closed,
    OwnAddress,
    /// The address is open for the sake of a name, and the box gave none that could be read.
    Nameless,
}

impl Refusal {
    /// Refuses `peer`, which goes by `name` if it has one.
    pub(super) fn of(peer: SocketAddr, name: Option<String>, reason: Reason) -> Self {
        Self {
            host: name.unwrap_or_else(|| peer.ip().to_string()),
            port: Some(peer.port()).filter(|it| *it != 0),
            reason,
        }
    }

    /// `HOST[:PORT]`, which is not escaped.
    pub fn place(&self) -> String {
        match (self.port, self.host.parse()) {
            (Some(port), Ok(address)) => SocketAddr::new(address, port).to_string(),
            (Some(port), Err(_)) => format!("{}:{port}", self.host),
            (None, _) => self.host.clone(),
        }
    }
}
