//! Terminal and network at the edge of a box.

pub mod hold;
pub mod net;
pub mod stdio;
