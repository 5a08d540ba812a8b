//! The workload of processes: namespaces with an init, in which commands run.
//!
//! ```text
//!  supervisor                       |  inside the box, confined
//!  Sandbox ─────────────────────────┬── init (pid 1)
//!    Tracer, Attachments,           └──── session leader ── COMMAND     one leader for each command
//!    the copy-up helper             |
//! ```
//!
//! A [`Config`] says what the root and the network are, and what else works on the box from outside.

mod attachment;
mod boot;
mod config;
mod exec;
mod host_view;
mod init;
mod interpreter;
mod kill_switch;
mod pins;
mod prelude;
mod sandbox;
mod session;
mod spawner;
mod tracer;
mod workplaces;

pub use attachment::{Attach, Attachment, BoxRoot, Namespaces};
pub use boot::{BootedSandbox, boot};
pub use config::{Config, HostRoot, Root};
pub use interpreter::Interpreter;
pub use kill_switch::KillSwitch;
pub use pins::take_pins;
pub use prelude::Prelude;
pub use sandbox::Sandbox;
pub use tracer::{PendingCommand, Tracer, Tracing};
