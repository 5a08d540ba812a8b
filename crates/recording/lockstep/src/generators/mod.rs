//! Random generators that run inside the program, and whose output is an input like the kernel's.
//!
//! A generator that stirs addresses into its state gives each variant other bytes, and no comparison of what comes of
//! those could tell them from a leak. But any bytes will do for its caller. So each variant runs its own generator,
//! in a wrapper that then brings the bytes to a rendezvous, where the followers get the leader's. Nothing is compared
//! less strictly for this, and no address is made alike.

mod entries;
mod wrapping;

pub use self::wrapping::{Generators, output};
