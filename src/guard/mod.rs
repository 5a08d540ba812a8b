//! What the guard leaves to report.

pub mod report;
mod summary;
mod text;
