//! Names for the moments of a replay.
//!
//! No counter says how many instructions have run. But replay repeats itself, so a moment is named by the way to it:
//! the entry whose interval it is in, and then so many steps, so many visits to that instruction, and so on. Two ways
//! to one moment cannot be compared, so whoever wants an earlier moment takes a known way apart.

use cordon_replay::debugger::Watch;

/// On to the next time that something happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stride {
    Step,
    Visit(u64),
    Watch(Watch),
}

/// One stride, repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leg {
    pub stride: Stride,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    /// The index of an entry in the slice.
    pub index: usize,
    /// From the start of its interval. None is empty, and no two in a row have one stride.
    legs: Vec<Leg>,
}

impl Position {
    /// The start of an interval.
    pub fn at(index: usize) -> Self {
        Self { index, legs: Vec::new() }
    }

    pub fn is_at_start(&self) -> bool {
        self.legs.is_empty()
    }

    pub(super) fn push(&mut self, stride: Stride, count: u64) {
        match self.legs.last_mut() {
            Some(last) if last.stride == stride => last.count = last.count.saturating_add(count),
            _ if count > 0 => self.legs.push(Leg { stride, count }),
            _ => {}
        }
    }

    pub(super) fn then(&self, stride: Stride, count: u64) -> Self {
        let mut later = self.clone();
        later.push(stride, count);
        later
    }

    /// The position before the last stride, and that stride.
    pub(super) fn stride_back(&self) -> Option<(Self, Stride)> {
        let mut earlier = self.clone();
        let Leg { stride, count } = earlier.legs.pop()?;
        earlier.push(stride, count - 1);
        Some((earlier, stride))
    }

    /// Whether the way to `other` is known to pass here, or ends here.
    pub(super) fn leads_to(&self, other: &Self) -> bool {
        self.index < other.index || self.way_to(other).is_some()
    }

    /// The legs from here to `other`, if that is further on the same way through the same interval.
    pub(super) fn way_to(&self, other: &Self) -> Option<impl Iterator<Item = Leg>> {
        let whole = self.legs.len().saturating_sub(1);
        let rest = other.legs.strip_prefix(&self.legs[..whole]).filter(|_| self.index == other.index)?;
        let (partial, rest) = match self.legs.last() {
            Some(last) => {
                let (next, rest) = rest.split_first().filter(|(next, _)| next.stride == last.stride)?;
                (Some(Leg { count: next.count.checked_sub(last.count)?, ..*next }), rest)
            }
            None => (None, rest),
        };
        Some(partial.filter(|leg| leg.count > 0).into_iter().chain(rest.iter().copied()))
    }

    /// A position about halfway along the way to `other`, unless one stride or the end of the interval is all there is.
    pub(super) fn halfway_to(&self, other: &Self) -> Option<Self> {
        let Some(way) = self.way_to(other) else {
            let index = (self.index + other.index + usize::from(!other.is_at_start())) / 2;
            return (index > self.index).then(|| Self::at(index));
        };
        match &Vec::from_iter(way)[..] {
            [only] => (only.count > 1).then(|| self.then(only.stride, only.count / 2)),
            legs => {
                let mut middle = self.clone();
                for leg in &legs[..legs.len() / 2] {
                    middle.push(leg.stride, leg.count);
                }
                Some(middle)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Stride::{Step, Visit};
    use super::*;

    #[test]
    fn a_way_passes_its_own_parts_and_no_other_way() {
        let (start, far) = (Position::at(3), Position::at(3).then(Visit(7), 10).then(Step, 2));
        for passed in [Position::at(2).then(Step, 99), start.clone(), start.then(Visit(7), 4), far.clone()] {
            assert!(passed.leads_to(&far), "{passed:?}");
        }
        for other in
            [start.then(Step, 1), start.then(Visit(7), 11), start.then(Visit(7), 9).then(Step, 1), Position::at(4)]
        {
            assert!(!other.leads_to(&far), "{other:?}");
        }
    }

    #[test]
    fn halving_ends_one_stride_from_the_goal() {
        let goal = Position::at(900).then(Visit(7), 3).then(Step, 5).then(Visit(8), 1 << 40);
        let halves = Vec::from_iter(std::iter::successors(Some(Position::at(1)), |from| from.halfway_to(&goal)));
        assert!(halves.len() < 60 && halves.is_sorted_by(|one, next| one != next && one.leads_to(next)));
        assert_eq!(goal.stride_back(), Some((halves[halves.len() - 1].clone(), Visit(8))));
    }
}
