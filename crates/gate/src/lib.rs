//! Terminal and network at the edge of a box.

pub mod net;
pub mod stdio;
