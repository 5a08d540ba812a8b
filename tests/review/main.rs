//! `diff`, `commit`, `undo`, `wrap` and `--policy`, tried from outside.

mod beside;
mod confined;
mod conflicts;
mod diff;
mod discard;
mod exact;
mod faults;
mod merge;
mod partial;
mod pin;
mod policy;
mod power;
mod random;
mod risk;
mod snapshots;
mod times;
mod undo;
