//! How things are counted and named for the user.

use cordon_changes::{Kind, Verb};
use indicatif::HumanCount;

pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{} {}", HumanCount(number as u64), if number == 1 { one } else { many })
}

pub fn verb_name(verb: Verb) -> &'static str {
    match verb {
        Verb::Added => "added",
        Verb::Modified => "modified",
        Verb::Deleted => "deleted",
    }
}

pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::File => "file",
        Kind::Dir => "dir",
        Kind::Symlink => "symlink",
        Kind::Fifo => "fifo",
        Kind::Socket => "socket",
        Kind::Device => "device",
    }
}
