//! One named measurement.

use crate::figure::Figure;

pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    /// How many runs give a steady median.
    pub runs: usize,
    pub measure: fn(runs: usize) -> Vec<Figure>,
}
