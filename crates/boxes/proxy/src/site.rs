//! A host that has keys, with all that the proxy needs to serve it.

use std::sync::Arc;

use rustls::{ClientConfig, ServerConfig};

use crate::key::Key;
use crate::mask::Spellings;

pub struct Site {
    pub host: String,
    pub keys: Vec<Key>,
    /// Of the keys of all hosts, since one server may stand behind several.
    pub spellings: Arc<Spellings>,
    /// TLS toward the box and toward the server. Each connection adds its choice of protocols.
    pub toward_box: ServerConfig,
    pub toward_server: ClientConfig,
    /// Tells the user of something that kept the box from this host.
    pub report: Arc<dyn Fn(String) + Send + Sync>,
}
