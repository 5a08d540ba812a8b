//! The command line: parses, wires the crates together, prints.

fn main() {}
