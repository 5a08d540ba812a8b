//! A real guest's memory with lies in it, and every walk that there is. The fuzzer uses this too.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::Path;

use cordon_introspect::{Kernel, PAGE, Ram, View};

/// Which read to answer falsely, in what way, and with what.
pub type Lie = (u16, u8, u64);

/// Once it has lied about a word it keeps to that, so its lists can have loops.
struct Liar<'a> {
    truth: &'a dyn Ram,
    lies: HashMap<u64, (u8, u64)>,
    reads: Cell<u64>,
    told: RefCell<Vec<(u64, u64)>>,
    /// The latest words that were read, many of which point to something of the right type.
    seen: RefCell<[u64; 256]>,
}

impl Ram for Liar<'_> {
    fn size(&self) -> u64 {
        self.truth.size()
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.truth.read(address, into)?;
        let (mut word, length) = ([0; 8], into.len().min(8));
        word[..length].copy_from_slice(&into[..length]);
        let (word, count) = (u64::from_le_bytes(word), self.reads.replace(self.reads.get() + 1));
        let (mut told, mut seen) = (self.told.borrow_mut(), self.seen.borrow_mut());
        seen[count as usize % 256] = word;
        told.extend(self.lies.get(&count).map(|&(way, value)| match way % 4 {
            0 => (address, value),
            1 => (address, word ^ 1 << (value % 64)),
            2 => (address, !(value % 256)),
            _ => (address, seen[value as usize % 256]),
        }));
        if let Some((_, lie)) = told.iter().find(|(place, _)| *place == address) {
            into[..length].copy_from_slice(&lie.to_le_bytes()[..length]);
        }
        Some(())
    }
}

/// Of a guest with less than 3 GiB.
pub fn ram_of(dump: &Path) -> Vec<u8> {
    std::fs::read(dump).expect("a dump").split_off(PAGE as usize)
}

/// Returns how many readings failed.
pub fn walk(kernel: &Kernel, truth: &dyn Ram, lies: &[Lie]) -> usize {
    let lies = lies.iter().map(|&(read, way, value)| (read.into(), (way, value))).collect();
    let (reads, told, seen) = (Cell::new(0), RefCell::default(), RefCell::new([0; 256]));
    let liar = Liar { truth, lies, reads, told, seen };
    let parts: [fn(&View) -> Vec<bool>; 3] = [tasks, modules, code];
    let count = |part: fn(&View) -> Vec<bool>| {
        liar.reads.set(0);
        part(&View::new(kernel, &liar)).into_iter().filter(|is_ok| !is_ok).count()
    };
    parts.into_iter().map(count).sum()
}

fn tasks(view: &View) -> Vec<bool> {
    let (processes, threads) = (view.processes(), view.threads());
    let mut outcomes = vec![processes.is_ok(), threads.is_ok(), view.is_changing_tasks().is_ok()];
    for task in threads.into_iter().flatten().filter(|task| task.memory_id() != Ok(None)).take(4) {
        let files = task.files();
        outcomes.extend([files.is_ok(), task.children().is_ok(), task.credentials().is_ok(), task.name().is_ok()]);
        outcomes.extend([task.areas().is_ok(), task.invoked_as().is_ok(), task.user_registers().is_ok()]);
        outcomes.push(task.memory().and_then(|memory| memory.present(0..1 << 47)).is_ok());
        outcomes.extend(files.into_iter().flatten().map(|(_, file)| file.name().is_ok()));
        outcomes.extend(task.program().ok().flatten().map(|program| program.cached(|_, _| ()).is_ok()));
        let _ = task.arguments();
    }
    outcomes
}

fn modules(view: &View) -> Vec<bool> {
    let (listed, others) = (view.modules(), view.modules_by_other_ways());
    let mut outcomes = vec![listed.is_ok(), others.is_ok()];
    for module in listed.into_iter().flatten().take(1) {
        outcomes.extend([module.name().is_ok(), module.serial().is_ok(), module.symbols().is_ok()]);
        outcomes.push(module.sites().is_ok());
    }
    outcomes
}

fn code(view: &View) -> Vec<bool> {
    let [ip, sp] = ["schedule", "init_stack"].map(|name| view.kernel.address(name).expect("a symbol"));
    vec![view.tracers().is_ok(), view.probes().is_ok(), !view.stack(ip, sp, sp).is_empty(), view.sites().is_ok()]
}
