//! Wine's registry files: reading, comparing, merging and exporting them. Nothing here touches the file system.
//!
//! A [`Hive`] is one file. Wine rewrites all of it to change anything, so what a box did is known only by comparing its
//! hive with the one that it began from: [`edits`] does that, and [`Hive::apply`] brings an [`Edit`] to the host's.
//!
//! A box's hive is hostile. Its bytes never reach the host: only the values that were parsed, listed and chosen do.

mod churn;
mod edit;
mod export;
mod hive;
mod name;
mod parse;
mod print;
mod risk;
mod selector;
#[cfg(test)]
mod tests;

pub use edit::{Edit, Item, edits};
pub use export::Export;
pub use hive::{Hive, Root, Time, Value};
pub use parse::{HEADER, Unreadable};
pub use selector::Selector;
