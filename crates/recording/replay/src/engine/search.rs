//! Telling whether a task has reached a landmark, and learning from the times that it has not.

use cordon_log::schema::{Event, Landmark, Point};
use cordon_monitor::arch::trampoline::{MOST_LANES, MOST_PAGES};
use cordon_monitor::landmark::{self, Difference};
use cordon_tracee::Lane;
use cordon_tracee::Register::Rip;

/// The landmark that an event's interval leads to, if it leads to one.
pub fn landmark_of(event: &Event) -> Option<&Landmark> {
    match &event.point {
        Some(Point::Landmark(landmark)) => Some(landmark),
        _ => None,
    }
}

pub fn address_of(landmark: &Landmark) -> u64 {
    landmark::registers(landmark)[Rip]
}

/// What the misses on the way to one landmark have shown. A driver keeps it until that event is complete.
#[derive(Clone, Debug, Default)]
pub struct LandmarkSearch {
    /// Pages that differed when all else matched, with the checksums that they should have. The newest is first, since
    /// whatever got past the others has just been seen to differ there.
    pages: Vec<(u64, u32)>,
    lanes: Vec<Lane>,
    nearest: Option<Difference>,
}

impl LandmarkSearch {
    /// The pages that are worth checking in the process, so that the same miss does not cost another stop.
    pub fn pages(&self) -> &[(u64, u32)] {
        &self.pages
    }

    /// The same, for words of the vector registers.
    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    /// Returns whether [`Self::pages`] or [`Self::lanes`] has changed.
    pub fn note_miss(&mut self, difference: Difference) -> bool {
        match difference {
            Difference::Registers => false,
            Difference::VectorRegisters(lane) => {
                self.nearest.get_or_insert(difference);
                lane.is_some_and(|lane| put_first(&mut self.lanes, lane, MOST_LANES))
            }
            Difference::Page { address, checksum } => {
                self.nearest = Some(difference);
                put_first(&mut self.pages, (address, checksum), MOST_PAGES)
            }
        }
    }

    /// The end of a divergence's message. It is empty unless the event has a landmark.
    pub fn nearest_miss(&self, event: &Event) -> String {
        let Some(address) = landmark_of(event).map(address_of) else { return String::new() };
        let what = match self.nearest {
            None | Some(Difference::Registers) => {
                return format!("; it never came to {address:#x} with the recorded registers");
            }
            Some(Difference::VectorRegisters(_)) => "the vector registers".into(),
            Some(Difference::Page { address, .. }) => format!("the page at {address:#x}"),
        };
        format!("; at its nearest to the state recorded at {address:#x}, {what} differed")
    }
}

/// Adds an item to a list of at most `most`, and returns whether it is new there.
fn put_first<T: PartialEq>(list: &mut Vec<T>, item: T, most: usize) -> bool {
    let is_new = !list.contains(&item);
    if is_new {
        list.insert(0, item);
        list.truncate(most);
    }
    is_new
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(number: u64) -> Difference {
        Difference::Page { address: number << 12, checksum: 9 }
    }

    #[test]
    fn the_newest_pages_are_kept_once_each() {
        let mut search = LandmarkSearch::default();
        assert!(!search.note_miss(Difference::VectorRegisters(None)));
        assert!((0..40).all(|number| search.note_miss(page(number))));
        assert!(!search.note_miss(page(39)));
        assert_eq!((search.pages().len(), search.pages()[0]), (MOST_PAGES, (39 << 12, 9)));
    }

    #[test]
    fn a_miss_by_one_page_is_nearer_than_a_later_one_by_registers() {
        let event = Event { point: Some(Point::Landmark(Box::default())), ..Event::default() };
        let mut search = LandmarkSearch::default();
        assert!(search.nearest_miss(&event).contains("never came"));
        search.note_miss(page(5));
        search.note_miss(Difference::Registers);
        assert!(search.nearest_miss(&event).ends_with("the page at 0x5000 differed"));
        assert_eq!(search.nearest_miss(&Event::default()), "");
    }
}
