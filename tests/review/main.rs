//! `diff`, `commit`, `wrap` and `--policy`, tried from outside.

mod confined;
mod conflicts;
mod diff;
mod exact;
mod faults;
mod partial;
mod policy;
mod random;
mod risk;
mod tree;
