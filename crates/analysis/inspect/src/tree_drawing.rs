//! Drawing a tree line by line, from the top down.

/// Beyond this, lines move no further right.
const DEEPEST_DRAWN: usize = 32;

/// A walk through a tree of `T`, which may be of any depth.
pub struct TreeDrawing<T> {
    /// For each level, what is still to come there, the next last.
    levels: Vec<Vec<T>>,
}

impl<T> TreeDrawing<T> {
    pub fn new(mut tops: Vec<T>) -> Self {
        tops.reverse();
        Self { levels: vec![tops] }
    }

    /// Puts `children` beneath the latest item.
    pub fn descend(&mut self, mut children: Vec<T>) {
        children.reverse();
        self.levels.push(children);
    }
}

impl<T> Iterator for TreeDrawing<T> {
    /// The lines to draw before an item, and the item.
    type Item = (String, T);

    fn next(&mut self) -> Option<Self::Item> {
        while self.levels.pop_if(|level| level.is_empty()).is_some() {}
        let item = self.levels.last_mut()?.pop()?;
        let Some((own, above)) = self.levels[1..].split_last() else { return Some((String::new(), item)) };
        let trunks = above.iter().take(DEEPEST_DRAWN).map(|level| if level.is_empty() { "   " } else { "│  " });
        let deeper = if above.len() > DEEPEST_DRAWN { format!("({} deep) ", above.len() + 1) } else { String::new() };
        Some((trunks.chain([&*deeper, if own.is_empty() { "└─ " } else { "├─ " }]).collect(), item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trunk_runs_on_only_while_more_hangs_from_it() {
        let (mut drawing, mut drawn) = (TreeDrawing::new(vec![1]), String::new());
        while let Some((lines, item)) = drawing.next() {
            drawn += &format!("{lines}{item}\n");
            drawing.descend(if item < 4 { vec![2 * item, 2 * item + 1] } else { Vec::new() });
        }
        assert_eq!(drawn, "1\n├─ 2\n│  ├─ 4\n│  └─ 5\n└─ 3\n   ├─ 6\n   └─ 7\n");
    }
}
