//! Testimony on its way to the log.

use cordon_log::schema::{Subject, Testimony, Witnessed};

use crate::doubt::Doubt;

/// Of each kind. A program can cause any number, and the rest are only counted.
const MOST_LOGGED: u64 = 256;
/// How much of what a witness saw is quoted.
pub(crate) const EXCERPT: usize = 512;

#[derive(Debug, Default)]
pub struct Findings {
    new: Vec<Testimony>,
    pub totals: Witnessed,
}

impl Findings {
    /// Adds a testimony, which with no `doubt` contradicts the log.
    pub fn add(&mut self, subject: Subject, doubt: Option<Doubt>, mut testimony: Testimony) {
        let count = if doubt.is_some() { &mut self.totals.doubts } else { &mut self.totals.contradictions };
        *count += 1;
        if *count <= MOST_LOGGED {
            testimony.excerpt.truncate(EXCERPT);
            let doubt = doubt.map_or("", Doubt::reason).into();
            self.new.push(Testimony { subject: subject.into(), doubt, ..testimony });
        }
    }

    /// Takes those that have been added since the last time.
    pub fn take(&mut self) -> Vec<Testimony> {
        std::mem::take(&mut self.new)
    }
}
