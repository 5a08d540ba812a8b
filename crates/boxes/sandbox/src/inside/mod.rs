//! cordon's own processes inside a box.

mod command;
pub(crate) mod init;
pub(crate) mod leader;
mod prelude;
mod windows;

pub use command::{Launch, Stdio};
pub(crate) use command::{Refusal, Wiring, set_stdio};
pub use prelude::Prelude;
