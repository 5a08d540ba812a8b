//! `-p`, `--net` and `--allow`. Each test runs in a network namespace of its own, with servers of its own.

mod clients;
mod guarded;
mod names;
mod outbound;
mod published;
mod recorded;
mod world;
