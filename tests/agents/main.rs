//! The tier `agents`: real package managers and coding agents under their profiles. Each test runs in a network namespace
//! of its own, where the real names of registries and APIs lead to a server of the test's.

mod coding_agents;
mod internet;
mod package_managers;
#[expect(dead_code, reason = "the tests of the network use the rest")]
#[path = "../network/world.rs"]
mod world;
