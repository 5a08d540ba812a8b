//! Standard input, output and error, relayed between the caller and a box.
//!
//! A box never gets the caller's descriptors: given a host file, a program can reopen it for writing through
//! `/proc/self/fd`, and given a terminal, it can go on reading it for ever. Streams that are terminals become one pty
//! of the box's own, and the rest become pipes.

mod detach;
mod error;
mod escape_filter;
mod feed;
mod held;
mod input;
mod observer;
mod offer;
mod output;
mod passed;
mod peek;
mod pty;
mod relay;
mod terminal;
mod viewer;
mod withdraw;

pub use self::detach::{DetachKeys, Typed};
pub use self::error::InputError;
pub use self::escape_filter::EscapeFilter;
pub use self::held::{HeldOutput, Watch};
pub use self::observer::Observer;
pub use self::passed::{NamedDescriptor, named_descriptors};
pub use self::peek::Peekable;
pub use self::pty::{Pty, Tap};
pub use self::relay::{BoxEnds, Losses, Relay, has_terminal};
pub use self::viewer::{Viewer, terminal_size};
