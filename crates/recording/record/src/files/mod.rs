//! Files, descriptors and sockets.
//!
//! Replay needs none of them: it is given the bytes that each syscall returned. They are followed so that what a
//! program reads can be logged as a reference to stored [`contents`], so that the agent knows which [`descriptors`] it
//! may serve, and so that an investigator can tell afterwards what the run touched.

pub mod contents;
pub mod descriptors;
pub mod inspect;
pub mod io;
pub mod links;
pub mod names;
pub mod open_file;
pub mod outputs;
pub mod probes;
pub mod sockets;
