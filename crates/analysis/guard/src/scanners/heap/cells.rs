//! Large objects. Only the last page of each has canary, and any other misuse faults.

use std::ops::Range;

use cordon_abi::PAGE;
use cordon_abi::heap::{Cell, Layout, ORDERS, SMALLEST_CELL, word};
use cordon_tracee::Result;

use super::pages::Pages;
use super::view::{View, an_object, overwritten};
use crate::{Allocation, Finding};

fn count(view: &View, order: usize) -> u64 {
    view.words[word::CELLS + order].min(Layout::most_cells(order))
}

pub fn audit<P: Pages>(view: &View, subject: &mut P) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for order in (0..ORDERS).filter(|order| count(view, *order) > 0) {
        let (start, size) = (view.layout.cell(order, 0), SMALLEST_CELL << order);
        let zone = start..view.layout.cell(order, count(view, order));
        let runs = subject.written_in_cells(zone.clone())?;
        let Some((first, last)) = runs.first().zip(runs.last()) else { continue };
        let (first, last) = ((first.start - start) / size, (last.end - 1 - start) / size);
        let table = |subject: &P| subject.read::<u64>(view.layout.cells(order) + 8 * first, last - first + 1);
        let cell_at = |table: &[u64], address: u64| Cell::unpack(table[((address - start) / size - first) as usize]);
        let object_at = |address: u64| address - (address - start) % size;
        let tails_in = |table: &[u64], runs: &[Range<u64>]| {
            let tail = |object: u64| {
                let cell = Some(cell_at(table, object)).filter(|cell| cell.is_live && cell.size < size)?;
                Some((object + cell.size) & !(PAGE - 1))
            };
            let pages = runs.iter().flat_map(|run| {
                (object_at(run.start)..run.end)
                    .step_by(size as usize)
                    .filter_map(tail)
                    .filter(|page| run.contains(page))
            });
            Vec::from_iter(pages.map(|page| page..page + PAGE))
        };
        let tails = tails_in(&table(subject)?, &runs);
        subject.dismiss(zone, &tails)?;
        // The table is read again, since an object may have been resized before its page was cleared.
        let table = table(subject)?;
        subject.read_each(tails_in(&table, &tails), |page, words| {
            let (cell, object) = (cell_at(&table, page), object_at(page));
            let (end, canary) = (object + cell.size, &words[(cell.size % PAGE / 8) as usize..]);
            if !view.canary.fills(canary, end % 8)
                && let Some(address) = view.first_wrong(canary, end)
            {
                let finding = overwritten(view.allocation(subject, object, cell.size, cell.site), true, address);
                findings.push(Finding {
                    pages: page..page + PAGE,
                    damage: view.damage(address, page + PAGE),
                    ..finding
                });
            }
        })?;
    }
    Ok(findings)
}

/// The object that a cell has or last had, and whether it is live.
pub fn object_at(view: &View, subject: &impl Pages, order: usize, index: u64) -> Result<Option<(Allocation, bool)>> {
    if index >= count(view, order) {
        return Ok(None);
    }
    let cell = Cell::unpack(subject.read(view.layout.cells(order) + 8 * index, 1)?[0]);
    let object = view.allocation(subject, view.layout.cell(order, index), cell.size, cell.site);
    Ok((cell.is_live || cell.is_freed).then_some((object, cell.is_live)))
}

/// A fault within a live object is the program's own doing, by `mprotect`.
pub fn explain_fault(
    view: &View,
    subject: &impl Pages,
    order: usize,
    index: u64,
    address: u64,
) -> Result<Option<Finding>> {
    let Some((object, is_live)) = object_at(view, subject, order, index)? else { return Ok(None) };
    let (what, offset) = (an_object(object.size), address - object.address);
    let summary = match is_live {
        true if offset < Cell::mapped(object.size) => return Ok(None),
        true => format!("overflow of {what}: byte {offset} was reached"),
        false => format!("use after free: byte {offset} of {what} was reached"),
    };
    Ok(Some(Finding { object: Some(object), ..Finding::new(summary) }))
}
