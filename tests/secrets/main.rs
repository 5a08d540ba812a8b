//! `--secret`. Each test runs in a network namespace of its own, with a server of its own.

mod api;
mod clients;
mod lifetime;
mod masking;
mod requests;
#[expect(dead_code, reason = "the tests of the network use the rest")]
#[path = "../network/world.rs"]
mod world;
