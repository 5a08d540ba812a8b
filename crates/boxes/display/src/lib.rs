//! A box's own X server: starting it, showing it on a desktop, and taking pictures of it.
//!
//! ```text
//!                 box                 |  supervisor  |  host
//!  program <--> Xvfb --> frame file --+--> viewer ---+--> a window on the desktop
//!                ^--------------------+-- keys, mouse <--'
//! ```
//!
//! The server is one of the box's processes: confined, recorded and guarded like the rest, and as hostile. Only pixels
//! leave it. A recording therefore holds the screen as it holds any mapped file.

mod frame;
mod input;
mod server;
mod viewer;
mod window;

pub use frame::{Frame, NoFrame};
pub use server::{FRAME_FILE, prelude};
pub use viewer::Viewer;
pub use window::{NoWindow, Window};
