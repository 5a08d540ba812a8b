//! The network of a box. Each test that needs one runs in a network namespace of its own, with servers of its own.

mod clients;
mod guarded;
mod host;
mod names;
mod outbound;
mod published;
mod recorded;
mod refusals;
mod world;
