//! What the guard leaves to report.

mod culprit;
pub mod report;
mod text;
