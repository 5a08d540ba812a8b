//! What every part of cordon shares: errors, exit statuses, its own log, durable files, sizes and escaping.

mod cancellation;
mod diagnostic;
pub mod draft;
pub mod durable;
mod escape;
pub mod logging;
mod note;
pub mod os_text;
mod size;
pub mod status;

pub use cancellation::Cancellation;
pub use diagnostic::{Context, Diagnostic, ErrorKind, Result};
pub use escape::{escape, escape_line, shell_word};
pub use logging::OrLog;
pub use note::Note;
pub use size::Size;
