//! Saying who is behind each flow through a published port, since the program may see another port or family.

use std::net::SocketAddr;
use std::sync::Arc;

use super::Transport;

pub struct Visitor {
    pub transport: Transport,
    pub from: SocketAddr,
    /// The relay's end inside the box, and the port that it leads to.
    pub seen_as: SocketAddr,
    pub port: u16,
}

/// Called on a relay's thread, before any of the visitor's data is passed on. It must not wait.
pub type Greeter = Arc<dyn Fn(Visitor) + Send + Sync>;
