//! Going back and forth in a recording: the culprit search, and a server for gdb.
//!
//! Both stand on a timeline, which gives every instruction of a replay a name and can go to any that it has named.

pub mod culprit;
mod error;
mod evidence;
pub mod gdb;
mod timeline;

pub use self::error::{Error, Result};
