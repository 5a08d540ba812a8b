//! The tables of system calls and of interrupts, which never change once the kernel has booted.

use std::ops::Range;

use cordon_guard::{Finding, Trigger};
use cordon_introspect::{Result, View};

use super::check::{Check, Rules, Suspicion, difference};
use crate::names;

const IDT_ENTRY: usize = 16;
const INTERRUPTS: u64 = 256 * IDT_ENTRY as u64;
/// The processor reads the interrupt table through a second mapping, at the start of `cpu_entry_area`.
const CPU_ENTRY_AREA: u64 = 0xffff_fe00_0000_0000;

struct Tables(Vec<Table>);

struct Table {
    name: &'static str,
    address: u64,
    entry_size: usize,
    expected: Vec<u8>,
}

pub fn start(view: &View, _: &Rules) -> Result<Box<dyn Check>> {
    let table = |name, range: Range<u64>, entry_size| {
        Ok(Table { name, address: range.start, entry_size, expected: view.space.bytes(range)? })
    };
    let interrupts = |start: u64| table("interrupt table", start..start.saturating_add(INTERRUPTS), IDT_ENTRY);
    let calls = ["sys_call_table", "ia32_sys_call_table", "x32_sys_call_table"].into_iter();
    let calls = calls.flat_map(|name| view.kernel.extent(name)).map(|range| table("system-call table", range, 8));
    let interrupts = [interrupts(view.kernel.address("idt_table")?), interrupts(CPU_ENTRY_AREA)];
    Ok(Box::new(Tables(calls.chain(interrupts).collect::<Result<_>>()?)))
}

impl Check for Tables {
    fn audit(&mut self, view: &View, _: Trigger) -> Result<Vec<Suspicion>> {
        let mut suspicions = Vec::new();
        for Table { name, address, entry_size, expected } in &self.0 {
            let found = view.space.bytes(*address..address + expected.len() as u64)?;
            let Some(damage) = difference(*address, expected, &found) else { continue };
            let index = (damage.0 - address) as usize / entry_size;
            let leads_to = |table: &[u8]| names::in_kernel(view, handler(table.chunks(*entry_size).nth(index)));
            let summary =
                format!("entry {index} of the {name} was changed from {} to {}", leads_to(expected), leads_to(&found));
            suspicions.push(Finding { damage: Some(damage), ..Finding::new(summary) }.into());
        }
        Ok(suspicions)
    }
}

fn handler(entry: Option<&[u8]>) -> u64 {
    match entry {
        Some(&[a, b, _, _, _, _, c, d, e, f, g, h, _, _, _, _] | &[a, b, c, d, e, f, g, h]) => {
            u64::from_le_bytes([a, b, c, d, e, f, g, h])
        }
        _ => 0,
    }
}
