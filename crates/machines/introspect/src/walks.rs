//! The kernel's containers.

use std::ops::RangeInclusive;

use crate::object::Object;
use crate::{Error, Result};

/// A machine has too little memory for more of anything than this.
const MOST: usize = 1 << 18;

/// Counts the steps of one walk.
struct Steps(usize, &'static str);

impl Steps {
    fn take(&mut self) -> Result<()> {
        self.0 += 1;
        if self.0 <= MOST { Ok(()) } else { Err(Error::Endless(self.1)) }
    }
}

/// Whether an entry of an xarray or a maple tree is one of its own nodes. Lower values so marked are signals.
fn is_node(entry: u64) -> bool {
    entry & 3 == 2 && entry > 4096
}

impl<'a> Object<'a> {
    /// Of a `list_head` or an `hlist_head`: each `record` that is linked to it by its `member`.
    pub fn list(self, record: &str, member: &str) -> Result<Vec<Self>> {
        let (mut steps, mut entries) = (Steps(0, "a list"), Vec::new());
        let offset = self.view.object(record, 0)?.at(member)?.address;
        let mut link = self.view.space.word(self.address)?;
        while link != self.address && link != 0 {
            steps.take()?;
            entries.push(self.view.object(record, link.wrapping_sub(offset))?);
            link = self.view.space.word(link)?;
        }
        Ok(entries)
    }

    /// Returns the nodes of an `rb_root`, in no order.
    pub fn tree(self) -> Result<Vec<Self>> {
        let (mut steps, mut nodes) = (Steps(0, "a tree"), Vec::from_iter(self.follow("rb_node")?));
        while let Some(node) = nodes.get(steps.0).copied() {
            steps.take()?;
            nodes.extend([node.follow("rb_left")?, node.follow("rb_right")?].into_iter().flatten());
        }
        Ok(nodes)
    }

    /// Of an `xarray`: the pointers in it, with their indices, in no order.
    pub fn xarray(self) -> Result<Vec<(u64, u64)>> {
        let (mut steps, mut pointers) = (Steps(0, "an xarray"), Vec::new());
        let mut open = vec![(0, self.number("xa_head")?)];
        while let Some((index, entry)) = open.pop() {
            steps.take()?;
            if is_node(entry) {
                let node = self.view.object("xa_node", entry - 2)?;
                let shift = node.number("shift")? % 64;
                let slots = (0..).zip(node.at("slots")?.words()?).filter(|(_, entry)| *entry != 0);
                open.extend(slots.map(|(slot, entry): (u64, _)| (index | slot << shift, entry)));
            } else if entry & 3 == 0 && entry != 0 {
                pointers.push((index, entry));
            }
        }
        Ok(pointers)
    }

    /// Returns the pointers in a `maple_tree`, in order.
    pub fn maple_tree(self) -> Result<Vec<u64>> {
        const LEAF: u64 = 1;
        const WITH_GAPS: u64 = 3;
        let (mut steps, mut pointers, root) = (Steps(0, "a maple tree"), Vec::new(), self.number("ma_root")?);
        let mut open: Vec<(u64, RangeInclusive<u64>, bool)> = vec![(root, 0..=u64::MAX, is_node(root))];
        while let Some((entry, range, is_node)) = open.pop() {
            steps.take()?;
            if !is_node {
                pointers.extend(Some(entry).filter(|entry| entry & 3 == 0));
                continue;
            }
            let kind = entry >> 3 & 0xf;
            let node = self
                .view
                .object(if kind == WITH_GAPS { "maple_arange_64" } else { "maple_range_64" }, entry & !0xff)?;
            let ends = node.at("pivot")?.words()?.into_iter().chain([*range.end()]);
            let (mut start, mut children) = (*range.start(), Vec::new());
            for (slot, end) in node.at("slot")?.words()?.into_iter().zip(ends) {
                if end < start {
                    break;
                }
                children.extend((slot != 0).then_some((slot, start..=end, kind != LEAF)));
                if end >= *range.end() {
                    break;
                }
                start = end + 1;
            }
            open.extend(children.into_iter().rev());
        }
        Ok(pointers.into_iter().filter(|pointer| *pointer != 0).collect())
    }

    /// Reads an array of pointers or longs.
    pub fn words(self) -> Result<Vec<u64>> {
        let bytes = self.view.space.bytes(self.address..self.address.saturating_add(self.size().min(crate::PAGE)))?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }
}
