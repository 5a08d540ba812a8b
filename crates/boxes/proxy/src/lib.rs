//! The HTTPS proxy that adds keys to a box's requests, and masks them in the replies.
//!
//! ```text
//!  box --TLS, with a placeholder--> gate --> proxy --TLS, with the key--> the key's host
//!      <--------- masked -----------      <--      <---------------------
//! ```
//!
//! The proxy is a process of its own that can open no file and no socket. It is handed each connection of the box's
//! together with one to the server, and the two live and end together.

mod authority;
mod body;
mod connection;
mod exchange;
mod goaway;
mod inflate;
mod key;
mod mask;
mod process;
mod reply;
mod request;
mod site;
mod trust;
mod verifier;
mod websocket;

pub use key::Key;
pub use process::Proxy;
pub use trust::Trust;
