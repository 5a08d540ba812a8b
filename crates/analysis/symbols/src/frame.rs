use std::fmt;

use serde::{Deserialize, Serialize};

/// A place in a program. Its text comes from the program's files, so escape it before it reaches a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// The path of the program or library, or [`Frame::NO_MODULE`].
    pub module: String,
    /// The address in the module's own terms, as `objdump` and `addr2line` have it. In a caller, the return address.
    pub offset: u64,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Frame {
    /// The module of code that comes from no file. Its offsets are whole addresses.
    pub const NO_MODULE: &str = "[anonymous]";

    pub(crate) fn bare(module: &str, offset: u64) -> Self {
        Self { module: module.into(), offset, function: None, file: None, line: None }
    }
}

/// `function at file:line`, or as much of that as is known and then `module+offset`.
impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(function) = &self.function {
            write!(formatter, "{function} at ")?;
        }
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(formatter, "{file}:{line}"),
            _ => write!(formatter, "{}+{:#x}", self.module, self.offset),
        }
    }
}
